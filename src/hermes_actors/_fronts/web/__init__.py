"""The fronts on the network: one listener, with `/mcp` and `/ws` behind it."""

from .front import WebFront
from .guard import Guard, check_anonymous
from .listener import bind, server_context

__all__ = ["Guard", "WebFront", "bind", "check_anonymous", "server_context"]
