"""The fronts on the network: one listener, with `/mcp` and `/ws` behind it."""

from ..._http.server import bind, server_context
from .front import WebFront
from .guard import Guard, check_agents, check_token

__all__ = ["Guard", "WebFront", "bind", "check_agents", "check_token", "server_context"]
