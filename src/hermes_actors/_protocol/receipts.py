"""Whether the answer to a request has reached whoever made it, as far as that can be known."""

from collections.abc import Callable
from enum import Enum, auto


class Fate(Enum):
    AWAITED = auto()
    # It is written to a connection that will be reset if its client closes it without reading.
    WRITTEN = auto()
    ARRIVED = auto()
    LOST = auto()


def never() -> bool:
    return False


class Receipt:
    """Its fate only moves down that list, and the last two are final."""

    __slots__ = ("fate", "is_in_doubt", "on_change")

    def __init__(self) -> None:
        self.fate = Fate.AWAITED
        # Whether there is a sign that the caller has gone, which will soon be settled.
        self.is_in_doubt: Callable[[], bool] = never
        self.on_change: Callable[[], None] | None = None

    @property
    def is_lost(self) -> bool:
        return self.fate is Fate.LOST

    def note_written(self) -> None:
        self._become(Fate.WRITTEN)

    def arrive(self) -> None:
        self._become(Fate.ARRIVED)

    def lose(self) -> None:
        self._become(Fate.LOST)

    def _become(self, fate: Fate) -> None:
        if self.fate in (Fate.AWAITED, Fate.WRITTEN) and fate is not self.fate:
            self.fate, self.is_in_doubt = fate, never
            if self.on_change is not None:
                self.on_change()
