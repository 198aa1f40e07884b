"""Faults to order: a misbehaving MCP server, and helpers that kill, freeze and count processes."""

from ._faulty import FaultyServer
from ._journal import JournalEntry
from ._processes import descendants, freeze, is_running, kill, wait_gone
from ._remote import RemoteServer

__all__ = [
    "FaultyServer",
    "JournalEntry",
    "RemoteServer",
    "descendants",
    "freeze",
    "is_running",
    "kill",
    "wait_gone",
]
