"""What goes back on one POST to `/mcp`: plain JSON if that will do, and else a stream."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from ..._errors import RpcError
from ..._http.server import QUIET_SECONDS, Exchange
from ..._protocol import jsonrpc
from ..._protocol.codec import Json, as_object, encode
from ..._protocol.outbox import Outbox
from ..._protocol.peer import Peer
from ..._protocol.requests import Request

_EVENTS, _JSON = "text/event-stream", "application/json"


class Reply(Outbox):
    """The messages about one POST. If it takes none but the response, they go to the `session`.

    `statuses` are those of HTTP for some codes of errors.
    """

    def __init__(
        self, exchange: Exchange, session: Peer | None, statuses: Mapping[int, int]
    ) -> None:
        super().__init__()
        # The response, and the code of its error if it is one.
        self._body = b""
        self._code: Any = None
        self._is_streaming = False
        self.is_in_doubt = exchange.is_in_doubt
        self._exchange, self._session, self._statuses = exchange, session, statuses
        self._answered: trio.Event | None = None
        # Once the answer has been begun in a task of its own, this is the event of its end.
        self._delivered: trio.Event | None = None

    def send(self, message: Json | list[Json], request: Request | None = None) -> None:
        if not self.closed and self._exchange.accepts(_EVENTS):
            self._begin_early()
            super().send(message, request)
        elif self._session is not None:
            self._session.channel.send(message, request)

    def respond(self, response: Json | list[Json] | None) -> None:
        if self._is_streaming and response is not None:
            super().send(response)
        elif response is not None and not self.closed:
            self._body = self.set_aside(response)
            self._code = as_object(as_object(response).get("error")).get("code")
        self.close()
        if self._answered is not None:
            self._answered.set()

    async def wait_answered(self) -> None:
        if not self.closed:
            self._answered = trio.Event()
            await self._answered.wait()

    async def deliver_after(self, work: Callable[[], Awaitable[None]]) -> None:
        """`work` returns once there is a response. If that is slow, the answer is begun sooner."""
        exchange = self._exchange
        exchange.timer.set(self._begin_early, QUIET_SECONDS)
        try:
            await work()
            exchange.timer.clear(self._begin_early)
            if self._delivered is not None:
                await self._delivered.wait()
            elif self._body:
                await exchange.respond(self._statuses.get(self._code, 200), self._body, _JSON)
            else:
                await exchange.respond(202)
            if self.leaving:
                await exchange.confirm(self)
        finally:
            exchange.timer.clear(self._begin_early)
            self.lose_receipts()
            self._body = b""  # It may be large, and a held call keeps this alive.
            self.close()

    def _begin_early(self) -> None:
        if self._delivered is None and not self.closed:
            self._is_streaming, self._delivered = self._exchange.accepts(_EVENTS), trio.Event()
            self._exchange.nursery.start_soon(self._deliver_slowly, self._delivered)

    async def _deliver_slowly(self, delivered: trio.Event) -> None:
        if self._is_streaming:
            await self._exchange.stream(self)
        else:
            await self._exchange.respond_when_ready(self._wait_for_response)
        delivered.set()

    async def _wait_for_response(self) -> bytes:
        await self.wait_for_messages()
        if self._body:
            return self._body
        # A body that has been begun as JSON must end as JSON.
        cancelled = RpcError(jsonrpc.INTERNAL_ERROR, "The request was cancelled")
        return encode(jsonrpc.error_response(None, cancelled))
