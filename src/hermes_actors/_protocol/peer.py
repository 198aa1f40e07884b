"""One end of a JSON-RPC conversation, in either role and on any transport.

Receiving never waits. Responses and notifications are dealt with on the spot, which keeps a
call's progress ahead of its result; each request gets a task. So a reader can never be stuck
behind an answer that only it could read.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import trio
from attrs import define, field

from .._errors import RpcError
from .codec import Json, as_object
from .jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    RequestId,
    error_response,
    internal_error,
    is_id,
    notification,
    read_error,
    result_response,
)
from .receipts import Receipt
from .requests import BadAnswer, Channel, ConnectionLost, Request

logger = logging.getLogger(__name__)

# The first may not be cancelled. The others are not worth upsetting a fragile server for.
_NEVER_CANCELLED = frozenset({"initialize", "server/discover", "ping", "tools/list"})
_LISTEN = "subscriptions/listen"
# A server need not answer a request that was cancelled, so only the latest are remembered.
_MAX_GIVEN_UP = 256
# A cancellation can cross the answers to so many of the latest writes.
_MAX_ANSWERED = 64

Respond = Callable[[Json | list[Json] | None], None]


@define
class Incoming:
    """A request from the other side."""

    id: RequestId
    method: str
    params: Json
    # Where messages about this request go. On HTTP, each request has its own.
    channel: Channel
    # The request of ours that led to this one, if the transport can tell.
    cause: Request | None
    respond: Respond
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    is_open: bool = True
    # That of its response, if anyone cares whether that arrives.
    receipt: Receipt | None = None
    # Called if it ends with no response, as when it is cancelled.
    on_unanswered: Callable[[], None] | None = None

    def send(self, message: Json) -> None:
        """Say something about this request, unless it is too late for that."""
        if self.is_open:
            self.channel.send(message)


class Handler(Protocol):
    async def on_request(self, request: Incoming) -> Json:
        """Return the result, or raise `RpcError`."""

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None: ...

    def on_invalid(self, message: object) -> bool:
        """Return whether something that is not JSON-RPC deserves an error in reply."""


class Peer:
    """With no `nursery`, whoever gives it a message must then call `serve_here`."""

    def __init__(self, handler: Handler, channel: Channel, nursery: trio.Nursery | None) -> None:
        self.channel = channel
        self.heard_at = trio.current_time()
        self.close_reason: str | None = None
        # Whether it has answered request 7 as "7" or null. We forgive that, but not all do.
        self.has_changed_an_id = False
        # The answer to the requests that we cut off, if the connection can outlive this peer.
        self.cut_off: RpcError | None = None
        self._handler = handler
        self._nursery = nursery
        self._ids = itertools.count(1)
        self._pending: dict[int, Request] = {}
        self._given_up: dict[object, Callable[[Json | Exception], None]] = {}
        self._serving: dict[RequestId, Incoming] = {}
        self._answered: dict[RequestId, Receipt] = {}
        self._arrivals: deque[Incoming] = deque()
        self._served = trio.lowlevel.ParkingLot()

    async def request(self, method: str, params: Json | None = None) -> Json:
        return await self.perform(Request(method, params))

    async def perform(self, request: Request, channel: Channel | None = None) -> Json:
        """Send `request` and return its result. Cancelling this cancels it at the other side.

        Raises:
            RpcError: if that is the answer.
            WireError: if there is no answer.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.close_reason is not None:
            raise ConnectionLost(self.close_reason)
        channel = self.channel if channel is None else channel
        message = notification(request.method, request.params)
        request.id = message["id"] = next(self._ids)
        channel.send(message, request)
        self._pending[request.id] = request
        try:
            return await request.wait()
        finally:
            del self._pending[request.id]
            withdrawn = request.settled or channel.withdraw(request)
            if not withdrawn and request.method not in _NEVER_CANCELLED:
                channel.send(notification("notifications/cancelled", {"requestId": request.id}))
            if not withdrawn and request.on_late is not None:
                self._given_up[request.id] = request.on_late
                if len(self._given_up) > _MAX_GIVEN_UP:
                    del self._given_up[next(iter(self._given_up))]

    def notify(self, method: str, params: Json | None = None) -> None:
        self.channel.send(notification(method, params))

    def pending(self, request_id: object) -> Request | None:
        return self._pending.get(_number_in(request_id))

    def receive(
        self,
        message: Any,
        *,
        channel: Channel | None = None,
        cause: Request | None = None,
        respond: Respond | None = None,
    ) -> None:
        """Take one decoded message. `respond` is called exactly once, with its response if any."""
        self.heard_at = trio.current_time()
        channel = self.channel if channel is None else channel
        respond = respond or self._respond
        fields = as_object(message)
        method, params = fields.get("method"), fields.get("params")
        if isinstance(method, str) and "id" not in fields:
            self._on_notification(method, as_object(params), cause)
            respond(None)
        elif isinstance(method, str) and is_id(fields["id"]):
            incoming = Incoming(fields["id"], method, as_object(params), channel, cause, respond)
            self._accept(incoming, params)
        elif (
            "method" not in fields and "id" in fields and ("result" in fields or "error" in fields)
        ):
            self._on_response(fields)
            respond(None)
        elif isinstance(message, list) and message and all(isinstance(m, dict) for m in message):
            collect = _collector(len(message), respond)
            for member in message:
                self.receive(member, channel=channel, cause=cause, respond=collect)
        elif self._handler.on_invalid(message):
            error = RpcError(INVALID_REQUEST, "Invalid request: this is not a JSON-RPC message")
            respond(error_response(fields["id"] if is_id(fields.get("id")) else None, error))
        else:
            respond(None)

    def close(self, reason: str) -> None:
        """Fail every request of ours, and cancel every request of theirs."""
        if self.close_reason is not None:
            return
        self.close_reason = reason
        for request in self._pending.values():
            self.channel.withdraw(request)
            request.settle(ConnectionLost(reason))
        for incoming in self._serving.values():
            incoming.scope.cancel()

    def forget_handler(self) -> None:
        """For a peer that has served its last request, and would else be left to the collector."""
        del self._handler

    async def serve_here(self) -> None:
        """Serve what has come in this task, which spares a lone request one of its own."""
        while self._arrivals:
            await self._serve_next()

    async def wait_served(self) -> None:
        """Wait until every request of theirs has been answered."""
        while self._serving:
            await self._served.park()

    def _respond(self, response: Json | list[Json] | None) -> None:
        if response is not None:
            self.channel.send(response)

    def _on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        if method != "notifications/cancelled":
            try:
                self._handler.on_notification(method, params, cause)
            except Exception:  # This is the reader's task, on which every other request depends.
                logger.exception("Failed to take in %r", method)
        elif is_id(params.get("requestId")):
            if incoming := self._serving.get(params["requestId"]):
                incoming.scope.cancel()
            elif receipt := self._answered.pop(params["requestId"], None):
                receipt.retract()
            elif (ours := self.pending(params["requestId"])) and ours.method == _LISTEN:
                ours.settle({})  # This is one way for a modern server to end a subscription.

    def _on_response(self, message: Json) -> None:
        request = self.pending(message["id"])
        self.has_changed_an_id |= type(message["id"]) is not int
        if message["id"] is None and len(self._pending) == 1:
            # A server that cannot parse the probe cannot name it either.
            request = next(
                (r for r in self._pending.values() if r.method == "server/discover"), None
            )
        if request is not None:
            request.settle(_answer_in(message))
        elif on_late := self._given_up.pop(_number_in(message["id"]), None):
            on_late(_answer_in(message))

    def _accept(self, incoming: Incoming, params: object) -> None:
        if self.close_reason is not None:
            incoming.respond(None)
        elif incoming.id in self._serving:
            error = RpcError(INVALID_REQUEST, "Invalid request: this id is already in flight")
            incoming.respond(error_response(incoming.id, error))
        elif params is not None and not isinstance(params, dict):
            error = RpcError(INVALID_PARAMS, "Invalid params: they must be an object")
            incoming.respond(error_response(incoming.id, error))
        else:
            self._answered.pop(incoming.id, None)
            self._serving[incoming.id] = incoming
            self._arrivals.append(incoming)
            if self._nursery is not None:
                self._nursery.start_soon(self._serve_next)

    async def _serve_next(self) -> None:
        # Trio starts tasks in any order. Taking from a queue starts requests in theirs.
        incoming = self._arrivals.popleft()
        response = None
        try:
            with incoming.scope:
                response = result_response(incoming.id, await self._handler.on_request(incoming))
        except RpcError as error:
            response = error_response(incoming.id, error)
        except Exception:  # A bug that one request runs into must cost only that request.
            logger.exception("Failed to serve %r", incoming.method)
            response = error_response(incoming.id, internal_error())
        finally:
            del self._serving[incoming.id]
            incoming.is_open = False
            if incoming.on_unanswered and (response is None or incoming.scope.cancel_called):
                incoming.on_unanswered()
            elif incoming.receipt is not None:
                self._answered[incoming.id] = incoming.receipt
                if len(self._answered) > _MAX_ANSWERED:
                    del self._answered[next(iter(self._answered))]
            is_awaited = self.close_reason is not None or not incoming.scope.cancel_called
            if self.cut_off is not None and is_awaited:
                incoming.respond(response or error_response(incoming.id, self.cut_off))
            else:
                incoming.respond(None if incoming.scope.cancel_called else response)
            if self._served:
                self._served.unpark_all()


def _number_in(request_id: object) -> Any:
    if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) < 20:
        return int(request_id)  # Some servers echo a number as a string.
    return request_id if isinstance(request_id, int | float) else None


def _answer_in(response: Json) -> Json | Exception:
    if response.get("error") is not None:
        return read_error(response["error"])
    if isinstance(result := response.get("result"), dict) or result is None:
        return result or {}
    return BadAnswer(f"its result is a {type(result).__name__}, not an object")


def _collector(count: int, respond: Respond) -> Respond:
    """Gather the responses to a batch, which protocol 2025-03-26 allows, into one."""
    responses: list[Any] = []

    def collect(response: Json | list[Json] | None) -> None:
        responses.append(response)
        if len(responses) == count:
            respond([each for each in responses if each is not None] or None)

    return collect
