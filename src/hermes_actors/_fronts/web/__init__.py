"""The fronts on the network: one listener, with `/mcp` and `/ws` behind it."""

from .front import WebFront
from .guard import Guard, check_agents, check_token
from .listener import bind, server_context

__all__ = ["Guard", "WebFront", "bind", "check_agents", "check_token", "server_context"]
