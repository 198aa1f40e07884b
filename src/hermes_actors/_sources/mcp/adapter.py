"""What differs between the kinds of entry that are MCP servers to us."""

from collections.abc import Awaitable, Mapping

from attrs import evolve

from ..._calls.call import Call
from ..._calls.destination import Attempt, Send
from ..._calls.outcome import Outcome
from ..._catalog.definitions import OfferedTool
from ..._config.models import Server
from .session import Transport
from .transports import TRANSPORTS


class Adapter:
    """The behaviour of a plain server. Plugins, attached agents and Hermes each override a part."""

    def transport(self, server: Server) -> Transport:
        return TRANSPORTS[server.transport]

    async def prepare(self, server: Server, *, is_changed: bool) -> bool:
        """As `Source.prepare`. The entry `is_changed` if that alone would restart the server."""
        return False

    def want_fresh_code(self) -> None:
        """The owner has restarted the source, perhaps after an edit."""

    def describe(self, server: Server, listed: list[object]) -> list[object]:
        """Complete the definitions that the server has listed, before they are screened."""
        return listed

    def adapt(self, tool: OfferedTool) -> OfferedTool:
        """Adjust a tool to its kind of source. A server mends slips in arguments by itself."""
        return evolve(tool, reader="server")

    def withheld(self, listed: list[object]) -> Mapping[str, str]:
        """The tools that the server has not listed but that the owner may look for, and why."""
        return {}

    def send(self, send: Send, call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        return send(call, attempt)
