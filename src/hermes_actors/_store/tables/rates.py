"""Each agent's recent calls under each rate, so that all the gateways of a store count together.

A window is a list of slots, each of which holds the calls of up to a sixtieth of the period. A slot
counts until a whole period after its last call, so no span ever has more calls than the rate.
"""

import json
import time
from collections.abc import Sequence

from msgspec import Struct

from ..._config.models import Rate
from ..engines.connection import Connection

_SLOTS = 60

# The times of its first and its last call, and how many it has.
Slot = tuple[float, float, int]
Windows = dict[str, list[Slot]]


class Quota(Struct, frozen=True):
    """A rate as it binds one agent. `source` says where it was set."""

    key: str
    rate: Rate
    source: str


class Take(Struct, eq=False):
    """A call that asks to be counted. The store sets the rest."""

    quotas: Sequence[Quota]
    full: tuple[Quota, float] | None = None
    windows: Windows = {}


def fullest(windows: Windows, quotas: Sequence[Quota], now: float) -> tuple[Quota, float] | None:
    """Return the quota that keeps a call waiting longest, and for how long, if any does."""
    full = None
    for quota in quotas:
        room = quota.rate.count
        for _, last, count in reversed(windows.get(quota.key, ())):
            if (room := room - count) <= 0:
                if (wait := last + quota.rate.seconds - now) > (full[1] if full else 0):
                    full = quota, wait
                break
    return full


def add_call(windows: Windows, quotas: Sequence[Quota], now: float) -> None:
    for key, seconds in {it.key: it.rate.seconds for it in quotas}.items():
        slots = [slot for slot in windows.get(key, ()) if slot[1] + seconds > now]
        is_open = slots and now < slots[-1][0] + seconds / _SLOTS
        first, last, count = slots.pop() if is_open else (now, now, 0)
        windows[key] = [*slots, (first, max(last, now), count + 1)]


def count(db: Connection, takes: Sequence[Take]) -> None:
    """Count each call for which all its quotas have room. This needs a transaction."""
    periods = {quota.key: quota.rate.seconds for take in takes for quota in take.quotas}
    (is_among, among), now = db.among("key", periods), time.time()
    rows = db.rows(f"SELECT key, slots FROM rates WHERE {is_among}", among)
    windows: Windows = {row["key"]: json.loads(row["slots"]) for row in rows}
    for take in takes:
        take.full, take.windows = fullest(windows, take.quotas, now), windows
        if take.full is None:
            add_call(windows, take.quotas, now)
    db.insert(
        "rates",
        [
            {"key": key, "slots": json.dumps(slots), "expires_at": now + periods[key]}
            for key, slots in windows.items()
        ],
        "(key) DO UPDATE SET slots = excluded.slots, expires_at = excluded.expires_at",
    )


def prune(db: Connection) -> None:
    with db.transaction("writes"):
        db.execute("DELETE FROM rates WHERE expires_at < ?", time.time())
