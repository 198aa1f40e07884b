"""One timer for all the deadlines of a server's connections.

Each request sets and clears several, of which hardly any is ever reached. To move the deadline of a
cancel scope costs about ten times as much as to note a time here.
"""

import math
from collections.abc import Callable

import trio

# The alarms are all looked through at once, so that is done at most this often.
_GAP_SECONDS = 0.05


class Timer:
    """An alarm is a function that does not raise. It rings once, while `run` runs."""

    def __init__(self) -> None:
        self._alarms: dict[Callable[[], object], float] = {}
        self._next_look = math.inf
        self._sleep = trio.CancelScope()

    def set(self, alarm: Callable[[], object], seconds: float) -> None:
        """This takes the place of any time that it had."""
        due_at = self._alarms[alarm] = trio.current_time() + seconds
        if due_at < self._next_look:
            self._next_look = self._sleep.deadline = due_at

    def clear(self, alarm: Callable[[], object]) -> None:
        self._alarms.pop(alarm, None)

    async def run(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._next_look) as self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            for alarm in [alarm for alarm, due_at in self._alarms.items() if due_at <= now]:
                del self._alarms[alarm]
                alarm()
            self._next_look = max(min(self._alarms.values(), default=math.inf), now + _GAP_SECONDS)
