"""What a query may ask of a database. Its SQL marks each value with `?`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

from ..._errors import GatewayError

Row = dict[str, Any]
# A gateway that is "missing" has lost the store just now, and may be about to come back.
Standing = Literal["present", "missing", "gone"]


class StoreError(GatewayError):
    """The store cannot be read or written now."""


class NewerSchema(StoreError):
    """What is stored is in a later release's format, and so is left alone."""

    def __init__(self, place: object) -> None:
        super().__init__(f"{place} was written by a newer hermes-actors; upgrade this one")


class Damaged(StoreError):
    """The file is corrupt. Other queries may still succeed."""


class Connection(ABC):
    """An open database of either kind. Every method blocks, and raises `StoreError`."""

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def execute(self, sql: str, *values: object) -> int:
        """Return how many rows it changed."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "DO NOTHING") -> int:
        """Return how many rows it added or changed. Their text must be `storable`."""

    @abstractmethod
    def transaction(self, subject: str) -> AbstractContextManager[None]:
        """Transactions on one subject take turns."""

    @abstractmethod
    def among(self, column: str, values: Collection[str]) -> tuple[str, str]:
        """Return a condition that `column` is one of `values`, and the value for its one `?`."""

    @abstractmethod
    def matching(self, column: str, glob: str) -> tuple[str, str]:
        """Return a condition that `column` fits `glob`, and the value for its one `?`."""

    @abstractmethod
    def before_dot(self, column: str) -> str:
        """Return an expression for a column's text through its first dot, or "" if it has none."""

    @abstractmethod
    def floor(self, number: str) -> str:
        """Return an expression for the whole part of a number that is not negative."""

    @abstractmethod
    def standing(self, gateway: str) -> Standing: ...

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def where(self, globs: Mapping[str, Sequence[str]]) -> tuple[list[str], list[object]]:
        """Return a condition for each column, which one of its globs must meet, and the values."""
        conditions: list[str] = []
        values: list[object] = []
        for column, choices in globs.items():
            tests = [
                self.matching(column, it) if set(it) & set("*?[") else (f"{column} = ?", it)
                for it in choices
            ]
            conditions.append(f"({' OR '.join(test for test, _ in tests)})")
            values += [value for _, value in tests]
        return conditions, values

    def checkpoint(self) -> None:  # noqa: B027 (A server sees to this itself.)
        """Take what has been committed to the disk, so that no later commit has to."""

    def probe(self) -> None:
        """Raise unless the store can be read now. This is quick, and changes nothing."""
        self.rows("SELECT 1 FROM grants LIMIT 1")

    def verify(self) -> None:
        """Raise unless the store is whole and can be written. This may read all of it."""
        with self.transaction("verify"):
            self.execute("DELETE FROM grants WHERE FALSE")

    def loss(self) -> str | None:
        """Say so if what this connection opened is no longer the store. This never raises."""
        return None


def storable(value: Any) -> Any:
    """PostgreSQL refuses a NUL in text, and both refuse half a surrogate pair."""
    if not isinstance(value, str):
        return value
    text = value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return text.replace("\0", "\\x00")
