"""Faults to order: a misbehaving MCP server, and helpers that kill, freeze and count processes."""

from ._faulty import FaultyServer
from ._processes import descendants, freeze, is_running, kill, wait_gone

__all__ = ["FaultyServer", "descendants", "freeze", "is_running", "kill", "wait_gone"]
