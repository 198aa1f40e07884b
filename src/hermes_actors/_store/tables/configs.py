"""The numbered versions of the replicas' configuration, each as it was typed."""

import time

from attrs import asdict, evolve, field, frozen

from ..._errors import ConfigError, NoConfiguration
from ..engines.connection import Connection
from . import audit

_KEPT_VERSIONS = 1000


@frozen(kw_only=True)
class Pushed:
    """One version of the configuration."""

    version: int
    # The file's name, whose ending can tell its format.
    name: str
    text: str = field(repr=False)
    pushed_by: str
    pushed_at: float = field(factory=time.time)
    # The version that a rollback has copied.
    restores: int | None = None


def push(db: Connection, name: str, text: str, by: str) -> tuple[Pushed, bool]:
    """Return the version that has this text now, and whether it is a new one."""
    with db.transaction("configs"):
        number = newest(db)
        if number and (current := find(db)).text == text:
            return current, False
        return _add(db, Pushed(version=number + 1, name=name, text=text, pushed_by=by)), True


def roll_back(db: Connection, version: int | None, by: str) -> Pushed:
    """Push an older version again: by default the one before, and so on at each rollback."""
    with db.transaction("configs"):
        current = find(db)
        if version is None and not (version := (current.restores or current.version) - 1):
            raise ConfigError("there is no earlier version to roll back to")
        copy = evolve(find(db, version), pushed_by=by, pushed_at=time.time(), restores=version)
        return _add(db, evolve(copy, version=current.version + 1))


def newest(db: Connection) -> int:
    """Return the newest version's number, or 0 if there is none."""
    return int(db.rows("SELECT max(version) AS version FROM configs")[0]["version"] or 0)


def find(db: Connection, version: int | None = None) -> Pushed:
    rows = db.rows("SELECT * FROM configs WHERE version = ?", version or newest(db))
    if rows:
        return Pushed(**rows[0])
    if version is None:
        raise NoConfiguration(
            "the store has no configuration. Run `config push FILE`, or name one with --config"
        )
    raise ConfigError(f"the store has no version {version}; `config history` lists them")


def history(db: Connection) -> list[Pushed]:
    """Return the versions, oldest first and without their texts."""
    columns = "version, name, '' AS text, pushed_by, pushed_at, restores"
    return [Pushed(**row) for row in db.rows(f"SELECT {columns} FROM configs ORDER BY version")]


def _add(db: Connection, pushed: Pushed) -> Pushed:
    db.execute("INSERT INTO configs VALUES (?, ?, ?, ?, ?, ?)", *asdict(pushed).values())
    db.execute("DELETE FROM configs WHERE version <= ?", pushed.version - _KEPT_VERSIONS)
    how = f"as a copy of version {pushed.restores}" if pushed.restores else f"from {pushed.name}"
    told = f"Version {pushed.version} was pushed by {pushed.pushed_by}, {how}."
    audit.note(db, audit.Event("configuration", told))
    return pushed
