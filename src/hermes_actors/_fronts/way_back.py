"""The way from a running call back to its client."""

from .._calls.client import Question
from .._protocol import eras
from .._protocol.codec import Json
from .._protocol.jsonrpc import is_id, notification
from .._protocol.outbox import Outbox
from .._protocol.peer import Incoming, Peer
from .._protocol.receipts import Receipt, never
from .._protocol.requests import Request


class WayBack:
    """How a call reaches its client while it runs."""

    __slots__ = ("_receipt", "log_level", "peer", "request")

    def __init__(self, peer: Peer, request: Incoming, log_level: str | None) -> None:
        self.peer, self.log_level = peer, log_level
        # The latest of its requests, since a modern client makes one for each round of input.
        self.request = request
        self._receipt: Receipt | None = None

    @property
    def progress_token(self) -> object:
        meta = self.request.params.get("_meta")
        token = meta.get("progressToken") if isinstance(meta, dict) else None
        return token if is_id(token) else None

    def on_progress(self, params: Json) -> None:
        if (token := self.progress_token) is None:
            return
        request = self.request
        # A legacy task's progress goes on after its request has been answered.
        is_late = not request.is_open and "task" in request.params
        is_late = is_late and not eras.is_modern(request.method, request.params)
        message = notification("notifications/progress", {**params, "progressToken": token})
        (self.peer.channel if is_late else request).send(message)

    def on_log(self, params: Json) -> None:
        if eras.is_loud_enough(params, self.log_level):
            self.request.send(notification("notifications/message", params))

    async def ask(self, question: Question) -> Json:
        """Only a legacy client can be asked in this way."""
        return await self.peer.perform(
            Request(question.method, question.params), self.request.channel
        )

    def is_gone(self) -> bool:
        """A legacy session on HTTP outlives the connection on which the answer would go."""
        is_hung_up = isinstance(channel := self.request.channel, Outbox) and channel.closed
        return is_hung_up or self.peer.close_reason is not None

    def receipt(self) -> Receipt:
        """That of the call's answer. It is made at first need, since a read has none."""
        if self._receipt is None:
            self._receipt = Receipt()
            self.follow(self.request)
        return self._receipt

    def follow(self, request: Incoming) -> None:
        """The call's answer is now the response to this request."""
        self.request, receipt = request, self._receipt
        outbox, request_id, scope = request.channel, request.id, request.scope
        if receipt is None or not request.is_open or not isinstance(outbox, Outbox):
            return

        def on_unanswered() -> None:
            outbox.receipts.pop(request_id, None)
            receipt.lose()

        request.receipt, request.on_unanswered = receipt, on_unanswered
        receipt.is_in_doubt = lambda: scope.cancel_called or outbox.is_in_doubt()
        outbox.expect(request_id, receipt)

    def put_off(self) -> None:
        """The latest response only asks for input, so the answer is still to come."""
        if self._receipt is not None and isinstance(outbox := self.request.channel, Outbox):
            outbox.receipts.pop(self.request.id, None)
            self._receipt.is_in_doubt, self.request.receipt = never, None

    def give_up(self) -> None:
        """The client has not come back for the answer."""
        if self._receipt is not None:
            self._receipt.lose()
