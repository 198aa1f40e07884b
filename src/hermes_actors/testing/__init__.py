"""Faults to order: in a server of ours, in front of a server of yours, and to any process."""

from ._faulty import FaultyServer
from ._injector import Fault, FaultInjector
from ._processes import descendants, freeze, is_running, kill, wait_gone

__all__ = [
    "Fault",
    "FaultInjector",
    "FaultyServer",
    "descendants",
    "freeze",
    "is_running",
    "kill",
    "wait_gone",
]
