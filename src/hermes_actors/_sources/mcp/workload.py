"""The calls that one session is carrying, and whose call caused a server's message.

A legacy server's request or log message does not say which call it belongs to. On Streamable HTTP
the stream that it came on may; otherwise we go by the calls in flight, and name nobody unless that
is certain.
"""

import itertools
import math

import trio

from ..._calls.call import Call
from ..._protocol.requests import Request


class Workload:
    """What a server has been asked to do, and when. Each call in flight has a token."""

    def __init__(self, *, one_agent: bool) -> None:
        self.calls: dict[int, Call] = {}
        # When the latest call ended.
        self.used_at = trio.current_time()
        # When the first call was sent since the server last said anything.
        self.called_at = -math.inf
        # Until then, the server may still be at work on an attempt that was given up.
        self.abandoned_until = -math.inf
        self._one_agent = one_agent
        self._tokens = itertools.count(1)
        self._idle = trio.lowlevel.ParkingLot()
        self._agents: set[str] = set()
        # For each agent, the last deadline of the calls that it gave up.
        self._abandoned_by: dict[str, float] = {}

    def begin(self, call: Call, heard_at: float) -> int:
        if self.called_at <= heard_at:
            self.called_at = trio.current_time()
        self.calls[token := next(self._tokens)] = call
        self._agents.add(call.record.agent)
        return token

    def end(self, token: int, *, is_abandoned: bool) -> None:
        call, self.used_at = self.calls.pop(token), trio.current_time()
        if is_abandoned:
            self.abandoned_until = max(self.abandoned_until, call.clock.expires_at)
            until = self._abandoned_by.get(call.record.agent, -math.inf)
            self._abandoned_by[call.record.agent] = max(until, call.clock.deadline)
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
        calls = list(self.calls.values())
        if len({self._client_of(call) for call in calls}) != 1:
            return []
        agent, now = calls[0].record.agent, trio.current_time()
        if any(other != agent and until > now for other, until in self._abandoned_by.items()):
            return []
        return calls

    def may_hear(self, agent: str) -> bool:
        """Is it safe to show `agent` a message of no known cause? Not if it could be another's."""
        return self._agents <= {agent}

    def _client_of(self, call: Call) -> str | None:
        # The requests of a stateless client have nothing in common but their agent.
        return None if self._one_agent and call.caller.is_stateless else call.caller.session_id
