"""Whether the answer to a request has reached whoever made it, as far as that can be known."""

import math
from collections.abc import Callable
from enum import Enum, auto

import trio

# A sign that an answer went unread counts for so long. A later reset is more likely a firewall's,
# and a later cancellation that of a client which cancels what it has long had.
UNREAD_SECONDS = 5


class Fate(Enum):
    AWAITED = auto()
    # It is written to a connection that will be reset if its client closes it without reading.
    WRITTEN = auto()
    ARRIVED = auto()
    LOST = auto()


def never() -> bool:
    return False


class Receipt:
    """Its fate only moves down that list, and only `retract` moves it on from `ARRIVED`."""

    __slots__ = ("_written_at", "fate", "is_in_doubt", "on_change")

    def __init__(self) -> None:
        self.fate = Fate.AWAITED
        # Whether there is a sign that the caller has gone, which will soon be settled.
        self.is_in_doubt: Callable[[], bool] = never
        self.on_change: Callable[[], None] | None = None
        self._written_at = math.inf

    @property
    def is_lost(self) -> bool:
        return self.fate is Fate.LOST

    @property
    def is_beyond_doubt(self) -> bool:
        return trio.current_time() > self._written_at + UNREAD_SECONDS

    def note_written(self) -> None:
        self._become(Fate.WRITTEN)

    def arrive(self) -> None:
        self._become(Fate.ARRIVED)

    def lose(self) -> None:
        self._become(Fate.LOST)

    def retract(self) -> None:
        """A cancellation has crossed the answer, which its client will therefore throw away."""
        if self.fate is Fate.ARRIVED and not self.is_beyond_doubt:
            self.fate = Fate.WRITTEN
        self.lose()

    def _become(self, fate: Fate) -> None:
        if self.fate in (Fate.AWAITED, Fate.WRITTEN) and fate is not self.fate:
            self._written_at = min(self._written_at, trio.current_time())
            self.fate, self.is_in_doubt = fate, never
            if self.on_change is not None:
                self.on_change()
