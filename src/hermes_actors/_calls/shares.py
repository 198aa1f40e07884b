"""Each agent's share of the gateway's limits, and of its time."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable

import trio
from msgspec import Raw

from .._config.live import LiveConfig
from .._config.models import OWNER
from .._errors import Overloaded
from .._platform.limits import file_limit
from .._protocol.codec import Json
from .._shares import Share

logger = logging.getLogger(__name__)

# Smaller arguments are bounded by the number of calls.
_COUNTED_BYTES = 16 * 1024
_LEAST_STRANGERS = 256
_LEAST_BYTES = 512 * 1024 * 1024
# An agent's refusals at one limit are logged again after so long without any.
_QUIET_SECONDS = 60
# For so long after an agent's last request, the others take turns with it.
_COMPANY_SECONDS = 600
# What a refusal, and each byte of a request, adds to the wait for an agent's next turn.
_REFUSAL_SECONDS, _LARGE_SECONDS, _BYTE_SECONDS = 0.005, 1, 2e-8
_LONGEST_WAIT_SECONDS = 2
# About what a quick call takes from end to end.
_HEAD_START_SECONDS = 0.003
_THINGS = {
    "max_calls_in_flight": "calls in flight",
    "max_bytes_in_flight": "bytes in flight",
    "max_connections": "connections",
    "max_sessions": "sessions",
    "max_tasks": "tasks",
    "max_scripts": "scripts",
    "max_instances": "instances",
}


def counted_bytes(params: Json) -> int:
    """What a call's arguments take of its agent's share of bytes."""
    size = len(arguments) if type(arguments := params.get("arguments")) is Raw else 0
    return size if size >= _COUNTED_BYTES else 0


class Shares:
    """Tasks and instances are counted by their owners, which report their refusals here."""

    def __init__(self, live: LiveConfig) -> None:
        self._live = live
        self.calls = self._share("max_calls_in_flight")
        self.sessions, self.listeners = self._share("max_sessions"), self._share("max_sessions")
        self.scripts = self._share("max_scripts")
        self.bytes = self._share("max_bytes_in_flight", self._max_bytes)
        self.connections = self._share("max_connections", self._max_connections)
        # By the key of a limit, and the agent.
        self.refusals = Counter[tuple[str, str]]()
        # It is given the same two for each refusal that is logged.
        self.on_refusal: Callable[[str, str], None] = lambda key, agent: None
        self._refused_at: dict[tuple[str, str], float] = {}
        self._descriptors = file_limit()
        self._turns: defaultdict[str, trio.StrictFIFOLock] = defaultdict(trio.StrictFIFOLock)
        # The agents whose next turn has been put off, each with its time.
        self._waits: dict[str, float] = {}
        self._light, self._light_until = "", -math.inf
        # The latest agent to make a request, and when the latest one by any other was made.
        self._latest, self._latest_at, self._others_at = "", -math.inf, -math.inf

    def refuse(self, key: str, agent: str, limit: int | None = None) -> Overloaded:
        """Count a refusal, and return its error."""
        limit = limit or getattr(self._live.config.settings.limits, key)
        self.note_refusal(key, agent)
        if agent == OWNER.name:
            why = f"The gateway already has its {limit:,} {_THINGS[key]}"
        else:
            why = f"This agent already has its share of the gateway's {limit:,} {_THINGS[key]}"
        return Overloaded(f"{why} (limits.{key}). Try again later.")

    def note_refusal(self, key: str, agent: str) -> None:
        now, before = trio.current_time(), self._refused_at.get((key, agent), -math.inf)
        self._refused_at[key, agent] = now
        self.refusals[key, agent] += 1
        # What is refused for its size may have been read whole.
        self._put_off(agent, _LARGE_SECONDS if key == "max_bytes_in_flight" else _REFUSAL_SECONDS)
        if now > before + _QUIET_SECONDS:
            logger.warning("%s is refused at %s. `/metrics` counts further refusals", agent, key)
            self.on_refusal(key, agent)

    def max_sockets(self) -> int:
        """This includes strangers, and those that wait to be refused, who would only come back.

        Half of the descriptors stay free for servers, their logs and the store.
        """
        return min(2 * self._max_connections() + _LEAST_STRANGERS, self._descriptors // 2)

    def must_take_turn(self, agent: str) -> bool:
        """Note a request from the network. One that is alone and within bounds never waits."""
        now = trio.current_time()
        if agent != self._latest:
            self._latest, self._others_at = agent, self._latest_at
        self._latest_at = now
        has_company = now < self._others_at + _COMPANY_SECONDS
        return agent != OWNER.name and (has_company or agent in self._waits)

    async def take_turn(self, agent: str, size: int) -> None:
        """An agent begins one request in each round of the event loop, however many it has sent.

        One that has to queue for that also gives way to those that do not.
        """
        is_heavy = self._turns[agent].locked() or agent in self._waits
        async with self._turns[agent]:
            if agent in self._waits:
                await trio.sleep_until(self._waits.pop(agent))
            if is_heavy:
                await self.give_way(agent)
            else:
                self._light, self._light_until = agent, trio.current_time() + _HEAD_START_SECONDS
            if size * _BYTE_SECONDS >= _REFUSAL_SECONDS:
                self._put_off(agent, size * _BYTE_SECONDS)

    async def give_way(self, agent: str = "") -> None:
        """Let another agent's request that has just begun have the processor for a moment."""
        if agent != self._light and trio.current_time() < self._light_until:
            await trio.sleep_until(self._light_until)

    def _put_off(self, agent: str, seconds: float) -> None:
        now = trio.current_time()
        due = max(now, self._waits.get(agent, now)) + seconds
        self._waits[agent] = min(due, now + _LONGEST_WAIT_SECONDS)

    def _share(self, key: str, limit: Callable[[], int] | None = None) -> Share:
        limit = limit or (lambda: getattr(self._live.config.settings.limits, key))
        return Share(limit, lambda agent: self.refuse(key, agent, limit()), OWNER.name)

    def _max_bytes(self) -> int:
        settings = self._live.config.settings
        usual = max(_LEAST_BYTES, 4 * settings.max_message_bytes)
        return settings.limits.max_bytes_in_flight or usual

    def _max_connections(self) -> int:
        return min(self._live.config.settings.limits.max_connections, self._descriptors // 3)
