"""The fronts on the network: one listener, with `/mcp` and `/ws` behind it."""

from .front import WebFront
from .guard import Guard
from .listener import bind, server_context

__all__ = ["Guard", "WebFront", "bind", "server_context"]
