"""From a home's SQLite file and login files to PostgreSQL. What is there already stays."""

from collections.abc import Iterator

from attrs import define

from .engines.connection import Connection, Row
from .engines.database import Database
from .logins import Logins

# Approvals are not copied, since they end with their gateway. Vectors can be made again.
TABLES = (
    "calls",
    "audit",
    "writes",
    "grants",
    "tasks",
    "pins",
    "listings",
    "agents",
    "tokens",
    "rates",
    "results",
    "scripts",
)

_BATCH_ROWS = 1000
_BATCH_CHARACTERS = 8 * 1024 * 1024


@define
class Count:
    """How many rows or logins were copied, and how many the target had already."""

    copied: int = 0
    there_already: int = 0


def copy_table(source: Connection, table: str, target: Database) -> Count:
    count = Count()
    for batch in _batches(source, table):
        copied = target.run_blocking(_insert, table, batch)
        count.copied += copied
        count.there_already += len(batch) - copied
    return count


async def move_logins(source: Logins, target: Logins) -> Count:
    """Logins are moved and not copied, since a refresh token in two places is spent twice."""
    count = Count()
    for key in await source.keys():
        old, new = source.at(key), target.at(key)
        async with old.locked(), new.locked():
            ours, theirs = await old.read(), await new.read()
            is_dead = key.endswith(".json") and (theirs.get("refusal") or not theirs.get("tokens"))
            if theirs and theirs != ours and not is_dead:
                count.there_already += key.endswith(".json")
            elif ours:
                await new.write(ours)
                await old.delete()
                count.copied += key.endswith(".json")
    return count


def _insert(db: Connection, table: str, rows: list[Row]) -> int:
    return db.insert(table, rows)


def _batches(db: Connection, table: str) -> Iterator[list[Row]]:
    """A task's result can be large, so rows are read one by one."""
    batch: list[Row] = []
    size = 0
    for key in db.rows(f"SELECT rowid AS number FROM {table}"):
        for row in db.rows(f"SELECT * FROM {table} WHERE rowid = ?", key["number"]):
            batch.append(row)
            size += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
