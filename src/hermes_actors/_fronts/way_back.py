"""The way from a running call back to its client."""

from .._calls.client import Question
from .._protocol import eras
from .._protocol.codec import Json
from .._protocol.jsonrpc import is_id, notification
from .._protocol.outbox import Outbox
from .._protocol.peer import Incoming, Peer
from .._protocol.requests import Request


class WayBack:
    """How a call reaches its client while it runs."""

    __slots__ = ("log_level", "peer", "request")

    def __init__(self, peer: Peer, request: Incoming, log_level: str | None) -> None:
        self.peer, self.log_level = peer, log_level
        # The latest of its requests, since a modern client makes one for each round of input.
        self.request = request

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
