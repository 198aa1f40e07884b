"""The bridge's events. The source owns them, so they outlive the actors that add to them."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import trio
from attrs import evolve, frozen

from ..._protocol.codec import Json
from .conversations import Conversation

_KEPT = 1000


@frozen
class Event:
    fields: Json
    conversation: Conversation | None = None
    # That of the held call which it tells of.
    subject: Json | None = None


class EventLog:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=_KEPT)
        self._cursor = 0
        self._waiters = trio.lowlevel.ParkingLot()
        self.is_closed = False

    def add(self, event: Event) -> None:
        self._cursor += 1
        self._events.append(evolve(event, fields={"cursor": self._cursor, **event.fields}))
        self._waiters.unpark_all()

    def close(self) -> None:
        """End every wait, now and from now on."""
        self.is_closed = True
        self._waiters.unpark_all()

    def missed(self, after: int) -> int:
        """How many events after this cursor are no longer kept."""
        return max(0, self._cursor - len(self._events) - after)

    def hides_events(self, after: int) -> bool:
        """A cursor of an earlier process can lie beyond all of this one's."""
        return 0 < self._cursor < after

    def after(self, cursor: int, wanted: Callable[[Event], bool]) -> Iterator[Json]:
        newer = islice(reversed(self._events), max(0, self._cursor - cursor))
        return (event.fields for event in reversed(list(newer)) if wanted(event))

    async def wait(
        self, cursor: int, wanted: Callable[[Event], bool], seconds: float
    ) -> tuple[Json | None, int]:
        """Return the first such event, if one comes, and how many went by unseen."""
        missed = 0
        with trio.move_on_after(seconds):
            while True:
                missed += self.missed(cursor)
                if (found := next(self.after(cursor, wanted), None)) or self.is_closed:
                    return found, missed
                cursor = max(cursor, self._cursor)
                await self._waiters.park()
        return None, missed
