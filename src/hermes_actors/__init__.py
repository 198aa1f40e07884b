"""A supervised MCP tool gateway on an actor runtime for Trio.

async with open_gateway(load_config("gateway.yaml")) as gateway:
    result = await gateway.call("files.read_file", {"path": "todo.md"})
"""

import importlib
from typing import TYPE_CHECKING

from ._errors import (
    ApprovalDenied,
    AttachRefused,
    BrokenCircuit,
    CallError,
    CallTimeout,
    ConfigError,
    Denied,
    GatewayError,
    LoginFailed,
    NeedsLogin,
    OutcomeUnknown,
    Overloaded,
    RateLimited,
    Repeated,
    RpcError,
    StateReset,
    TooLarge,
    ToolChanged,
    Unavailable,
    UnknownTool,
    ValidationError,
)
from ._version import __version__

if TYPE_CHECKING:
    from ._calls.destination import SourceStatus
    from ._calls.steps.approval import ApprovalRequest
    from ._config.loading import load_config
    from ._fronts.providing import provide_tools
    from ._program.embedding import Gateway, open_gateway
    from ._protocol.content import ToolResult, shorten_call_id
    from ._sources.oauth.login import LoginRequest
    from ._toolbox.middleware import Middleware, Proceed, ToolCall
    from ._toolbox.tool import HermesTool, ToolContext
else:

    def __getattr__(name):
        # Imported at first use, so that `--help` and `hermes_actors.actors` do not pay for them.
        modules = {
            "ApprovalRequest": "._calls.steps.approval",
            "Gateway": "._program.embedding",
            "HermesTool": "._toolbox.tool",
            "LoginRequest": "._sources.oauth.login",
            "Middleware": "._toolbox.middleware",
            "Proceed": "._toolbox.middleware",
            "ToolCall": "._toolbox.middleware",
            "SourceStatus": "._calls.destination",
            "ToolContext": "._toolbox.tool",
            "ToolResult": "._protocol.content",
            "load_config": "._config.loading",
            "open_gateway": "._program.embedding",
            "provide_tools": "._fronts.providing",
            "shorten_call_id": "._protocol.content",
        }
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name], __name__), name)

    def __dir__():
        return list(__all__)


__all__ = [
    "ApprovalDenied",
    "ApprovalRequest",
    "AttachRefused",
    "BrokenCircuit",
    "CallError",
    "CallTimeout",
    "ConfigError",
    "Denied",
    "Gateway",
    "GatewayError",
    "HermesTool",
    "LoginFailed",
    "LoginRequest",
    "Middleware",
    "NeedsLogin",
    "OutcomeUnknown",
    "Overloaded",
    "Proceed",
    "RateLimited",
    "Repeated",
    "RpcError",
    "SourceStatus",
    "StateReset",
    "TooLarge",
    "ToolCall",
    "ToolChanged",
    "ToolContext",
    "ToolResult",
    "Unavailable",
    "UnknownTool",
    "ValidationError",
    "__version__",
    "load_config",
    "open_gateway",
    "provide_tools",
    "shorten_call_id",
]
