"""Whose call caused a legacy server's request or log message.

The message does not say. On Streamable HTTP the stream that it came on may; otherwise we go by
the calls in flight, and name nobody unless that is certain.
"""

import math

import trio

from ..._catalog.calls import Call
from ..._protocol.requests import Request


class Attribution:
    def __init__(self, *, one_agent: bool) -> None:
        self.calls: dict[int, Call] = {}
        self._one_agent = one_agent
        self._agents: set[str] = set()
        # For each agent, until when the server may be at work on a call that it gave up.
        self._abandoned_until: dict[str, float] = {}

    def begin(self, token: int, call: Call) -> None:
        self.calls[token] = call
        self._agents.add(call.caller.agent.name)

    def end(self, token: int, *, abandoned: bool) -> None:
        call = self.calls.pop(token)
        if abandoned:
            agent = call.caller.agent.name
            until = self._abandoned_until.get(agent, -math.inf)
            self._abandoned_until[agent] = max(until, call.deadline)

    def suspects(self, cause: Request | None) -> list[Call]:
        """The calls that may be the cause, oldest first, if they are all of one client."""
        if cause is not None:
            return [cause.context] if cause.context and not cause.settled else []
        calls = list(self.calls.values())
        if len({self._client_of(call) for call in calls}) != 1:
            return []
        agent, now = calls[0].caller.agent.name, trio.current_time()
        if any(other != agent and until > now for other, until in self._abandoned_until.items()):
            return []
        return calls

    def may_hear(self, agent: str) -> bool:
        """Is it safe to show `agent` a message of no known cause? Not if it could be another's."""
        return self._agents <= {agent}

    def _client_of(self, call: Call) -> str | None:
        # The requests of a stateless client have nothing in common but their agent.
        return None if self._one_agent and call.caller.is_stateless else call.caller.session_id
