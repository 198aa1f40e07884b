"""Which sources have shown an agent a URI, so that any replica can read it. Only a hash is kept."""

import hashlib
import time
from collections.abc import Iterable

from ..engines.connection import Connection
from .pruning import keep_newest

_KEPT_LINKS = 100_000


def note(db: Connection, agent: str, source: str, uris: Iterable[str]) -> None:
    common = {"source": source, "noted_at": time.time()}
    db.insert("links", [{"digest": _digest(agent, uri), **common} for uri in uris])


def sources_of(db: Connection, agent: str, uri: str) -> set[str]:
    rows = db.rows("SELECT source FROM links WHERE digest = ?", _digest(agent, uri))
    return {row["source"] for row in rows}


def prune(db: Connection) -> None:
    keep_newest(db, "links", "noted_at", _KEPT_LINKS)


def _digest(agent: str, uri: str) -> str:
    return hashlib.sha256(ascii((agent, uri)).encode()).hexdigest()
