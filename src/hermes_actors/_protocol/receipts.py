"""Whether the answer to a request has reached whoever made it, as far as that can be known."""

from collections.abc import Callable


class Receipt:
    """An answer counts as arrived once it is written. It can still prove lost after that."""

    __slots__ = ("has_arrived", "is_in_doubt", "is_lost", "on_change")

    def __init__(self) -> None:
        self.has_arrived = self.is_lost = False
        # Whether there is a sign that the caller has gone, which will soon be settled.
        self.is_in_doubt: Callable[[], bool] = bool
        self.on_change: Callable[[], None] | None = None

    def arrive(self) -> None:
        if not (self.has_arrived or self.is_lost):
            self.has_arrived = True
            self._tell()

    def lose(self) -> None:
        if not self.is_lost:
            self.has_arrived, self.is_lost = False, True
            self._tell()

    def _tell(self) -> None:
        self.is_in_doubt = bool
        if self.on_change is not None:
            self.on_change()
