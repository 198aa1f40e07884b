"""The way back to the client that sent a message. Each transport has its own kind."""

from collections.abc import Callable

from .protocol import INVALID_PARAMS, Json, RpcError


class Link:
    headers: dict[str, str] | None = None
    """Those of the HTTP request or the WebSocket handshake, with names in lower case."""
    session_id: str | None = None
    end_stream: Callable[[], None] | None = None
    """Its entry in `Server.streams`, if replies travel on such a stream."""

    def send(self, message: Json) -> None:
        raise NotImplementedError

    def cut(self, response: Json) -> None:
        """Send half of the response, and hang up."""
        raise RpcError(INVALID_PARAMS, "This transport has no connection to cut")

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        """Answer with an HTTP status in place of a message."""
        raise RpcError(INVALID_PARAMS, "This transport has no HTTP status for a call")
