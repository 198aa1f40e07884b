"""The calls that one session is carrying, and whose call caused a server's message.

A legacy server's request or log message does not say which call it belongs to. On Streamable HTTP
the stream that it came on may; otherwise we go by the calls in flight, and name nobody unless that
is certain. Once two clients have used a session it never is, since work can outlast its call.
"""

import itertools
import math

import trio

from ..._calls.call import Call
from ..._protocol.requests import Request


class Workload:
    """What a server has been asked to do, and when. Each call in flight has a token."""

    def __init__(self) -> None:
        self.calls: dict[int, Call] = {}
        # The calls that the server has made tasks of, by its own ids.
        self.tasks: dict[str, Call] = {}
        # When the latest call ended.
        self.used_at = trio.current_time()
        # When the first call was sent since the server last said anything.
        self.called_at = -math.inf
        # Until then, the server may still be at work on an attempt that was given up.
        self.abandoned_until = -math.inf
        self._tokens = itertools.count(1)
        self._idle = trio.lowlevel.ParkingLot()
        # The first two clients that have used it. A list is no use, and starts no work.
        self._clients: set[str] = set()

    def begin(self, call: Call, heard_at: float, token: int = 0) -> int:
        if self.called_at <= heard_at:
            self.called_at = trio.current_time()
        self.calls[token := token or next(self._tokens)] = call
        if len(self._clients) < 2 and not call.method.endswith("/list"):
            self._clients.add(call.caller.client.id)
        return token

    def end(self, token: int, *, is_abandoned: bool) -> None:
        call, self.used_at = self.calls.pop(token), trio.current_time()
        if is_abandoned:
            self.abandoned_until = max(self.abandoned_until, call.clock.expires_at)
        if self._idle and not self.calls:
            self._idle.unpark_all()

    def note_alive(self) -> None:
        """The server has answered a probe, so it is not stuck in work that was given up."""
        if not self.calls:
            self.abandoned_until = -math.inf

    async def wait_idle(self) -> None:
        while self.calls:
            await self._idle.park()

    def find(self, token: object) -> Call | None:
        """Look a call up by the progress token that a server has sent back."""
        text = str(token) if isinstance(token, int | str) else ""
        return self.calls.get(int(text)) if text.isdecimal() and len(text) < 20 else None

    def suspects(self, cause: Request | None) -> list[Call]:
        """The calls that may be the cause, oldest first, if they are all of one client."""
        if cause is not None:
            return [cause.context] if cause.context and not cause.settled else []
        calls = [call for call in self.calls.values() if not call.method.endswith("/list")]
        # The requests of a stateless client have nothing in common but the client.
        talks = {None if call.caller.is_stateless else call.caller.session_id for call in calls}
        return calls if len(talks) == len(self._clients) == 1 else []

    def may_hear(self, client: str) -> bool:
        """Is it safe to show a client a message of no known cause? Not if it could be another's."""
        return self._clients <= {client}
