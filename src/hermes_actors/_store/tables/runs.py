"""The gateways that have begun, and have not ended cleanly.

A row's `cut_off` is null while its gateway is thought to live. After that it counts the writes
that the end has cut off, until the next gateway to start has told of them.
"""

import math
import time
from itertools import islice
from typing import Any

from ..engines.connection import Connection
from . import audit, calls

_NEWS_SECONDS = 24 * 3600
_MAX_NEWS = 1000


def begin(db: Connection, gateway: str) -> None:
    db.insert("runs", [{"gateway": gateway, "cut_off": None}])


def end(db: Connection, gateway: str) -> None:
    db.execute("DELETE FROM runs WHERE gateway = ?", gateway)


def close_the_dead(db: Connection, own: str = "") -> bool:
    """End the records that dead gateways have left. Return whether another may be dying."""
    begun = {row["gateway"] for row in db.rows("SELECT gateway FROM runs WHERE cut_off IS NULL")}
    standings = {it: db.standing(it) for it in (begun | calls.gateways_at_work(db)) - {own}}
    for gateway in (it for it, standing in standings.items() if standing == "gone"):
        with db.transaction("runs"):
            # It may have ended cleanly since, or have been closed by another.
            was_open = db.execute("DELETE FROM runs WHERE gateway = ? AND cut_off IS NULL", gateway)
            if (writes := calls.cut_off(db, gateway)) or was_open:
                audit.note(db, audit.Event("unclean_end", _told(gateway, writes), count=writes))
            if writes:
                db.insert("runs", [{"gateway": gateway, "cut_off": writes}])
    return "missing" in standings.values()


def take_news(db: Connection) -> list[str]:
    """Return the unclean ends that no start has reported yet, and forget them."""
    query = "SELECT * FROM runs WHERE cut_off IS NOT NULL"
    return [
        _told(row["gateway"], row["cut_off"])
        for row in db.rows(query)
        if db.execute("DELETE FROM runs WHERE gateway = ?", row["gateway"])
    ]


def recent_losses(db: Connection) -> list[str]:
    """Tell of the last day's writes in doubt, and of the unclean ends that have cut off any."""
    since = time.time() - _NEWS_SECONDS
    found = audit.latest(db, _MAX_NEWS, {"kind": ["unclean_end"]}, since, math.inf)
    news = [event.detail for event in reversed(found) if event.count]
    if not (writes := len(writes_in_doubt(db))):
        return news
    total = f"{writes:,} write{'s' * (writes > 1)} of the last day may or may not have run"
    return [f"{total}. Run: hermes-actors calls --since 24h --outcome outcome_unknown", *news]


def writes_in_doubt(db: Connection) -> list[dict[str, Any]]:
    """Return the records of the last day's writes whose outcome is unknown, newest first."""
    wanted = calls.Wanted(globs={"outcome": ["outcome_unknown"]}, since=time.time() - _NEWS_SECONDS)
    # A record of version 1 does not say, so it may be a write's.
    writes = (it for it in calls.newest_first(db, wanted) if it["is_write"] is not False)
    return list(islice(writes, _MAX_NEWS))


def _told(gateway: str, writes: int) -> str:
    text = f"Gateway {gateway} ended uncleanly"
    if not writes:
        return f"{text}, with no write under way."
    return (
        f"{text}, and left the outcome of {writes} write{'s' * (writes > 1)} unknown. "
        f"Run: hermes-actors calls --gateway {gateway} --outcome outcome_unknown"
    )
