"""What needs attention, and the figures of the calls over time."""

import math
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from attrs import define, evolve, field

from ..._calls.destination import NEEDS_LOGIN
from ..._gateway.core import Core
from ..._protocol.codec import Json
from ..._store.engines.connection import Connection, Row
from ..._store.tables import approvals, browsing, calls, pins, replicas, runs
from ..._store.tables.approvals import Pending
from ..control import gaps_of, store_error
from . import states
from .approvals import waiting_for
from .history import GATEWAY, UNKNOWN
from .tree import parts_by_source
from .visit import Visit, unless_the_store_fails

Span = Literal["hour", "day", "week", "month"]

# For each span, the seconds that a point of a chart stands for, and how many points there are.
_STEPS = {"hour": (60, 60), "day": (1800, 48), "week": (3 * 3600, 56), "month": (12 * 3600, 60)}
# From 0.1 ms to 7,000 s. A latency is given as the first of these that it is within.
_BOUNDS = [digit * 10.0**power for power in range(-4, 4) for digit in (1, 1.5, 2, 3, 5, 7)]


async def pulse(visit: Visit) -> Json:
    """A store that cannot be read is reported and not raised, since other views still work."""
    core, count = visit.core, 0
    trouble = await store_error(core) or core.store.home_error()
    with unless_the_store_fails():
        count = len(await waiting_for(visit))
    if trouble and not visit.is_owners:
        trouble = "the gateway cannot use its store. Tell its owner"
    return {"name": visit.name, "is_owner": visit.is_owners, "waiting": count, "trouble": trouble}


# What needs attention


async def attention(visit: Visit) -> Json:
    """Each item has one action: a `link` within the page, a `route` to follow or a `command`."""
    core, others, stored = visit.core, list[Json](), [_unchecked()]
    if not (trouble := await store_error(core)):
        with unless_the_store_fails():
            others = await core.store.reader.run(replicas.trees) if core.presence else []
            stored = await visit.history.run(lambda db: list(_in_the_store(db)))
    others = [tree for tree in others if tree["gateway"] != core.store.lease.id]
    items = [
        *_of_the_gateway(core, trouble),
        *_of_sources(core, others),
        *_of_replicas(others),
        *stored,
    ]
    return {"items": sorted(items, key=lambda item: item["tone"] != "bad")}


def _item(tone: str, title: str, cause: str, label: str, **action: object) -> Json:
    return {"tone": tone, "title": title, "cause": cause, "label": label, **action}


def _unchecked() -> Json:
    cause = "The store has not said which decisions wait, or which tools or writes are in doubt."
    return _item("wary", "More may need attention", cause, "Run", command="hermes-actors status")


def _of_the_gateway(core: Core, store_trouble: str | None) -> Iterator[Json]:
    if trouble := store_trouble or core.store.home_error():
        title = "The gateway cannot keep its state"
        yield _item("bad", title, trouble, "Run", command="hermes-actors check")
    if core.sources.refusal:
        yield _of_a_refusal("The gateway", *core.sources.refusal)
    gaps = gaps_of(core)
    if gaps["dropped"] or gaps["unrecorded"]:
        cause = (
            f"Since it started, it has dropped {gaps['dropped']:,} records, and sent "
            f"{gaps['unrecorded']:,} writes whose records could not be stored first."
        )
        yield _item("wary", "The history has gaps", cause, "Run", command="hermes-actors check")
    for address in sorted(core.calls.breakers.open_now()):
        cause = "It gave no answer several times in a row, so its breaker is open."
        link = {"view": "calls", "search": address, "outcome": "failed"}
        yield _item("wary", f"Calls to {address} are refused", cause, "See its failures", link=link)


def _of_sources(core: Core, others: list[Json]) -> Iterator[Json]:
    for name, parts in sorted(parts_by_source(core, others).items()):
        # That one person has yet to log in is no concern of the owner's.
        broken = [it for it in parts if states.is_broken(it["state"]) and not _is_personal(it)]
        if not broken:
            continue
        part = states.worst(broken)
        places = [place for it in broken for place in it["projects"] or [it.get("host")] if place]
        is_partial = places and len(broken) < len(parts)
        where = f" ({', '.join(sorted(set(places)))})" if is_partial else ""
        title = f"{name}: {part['words'].lower()}{where}"
        cause, tone = (part["problem"] or "").partition(". In a terminal, run")[0], part["tone"]
        if part["state"] == "refused":
            command = f"hermes-actors check {shlex.quote(name)}"
            yield _item(tone, title, cause, "Run", command=command)
        elif part["state"] == NEEDS_LOGIN:
            yield _item(tone, title, cause, "Log in", route="login", name=name)
        elif tone == "bad":
            yield _item(tone, title, cause, "Restart", route="restart", name=name)
        else:
            yield _item(tone, title, cause, "Read its log", link={"view": "tree", "source": name})


def _is_personal(part: Json) -> bool:
    return part["state"] == NEEDS_LOGIN and part.get("agent") not in (None, "owner")


def _of_replicas(others: list[Json]) -> Iterator[Json]:
    for tree in others:
        if tree["config_error"]:
            who = f"Replica {tree['gateway']} on {tree['host']}"
            yield _of_a_refusal(who, tree["refused_version"], tree["config_error"])


def _of_a_refusal(who: str, version: int | None, why: str) -> Json:
    what = "its changed file" if version is None else f"version {version}"
    command = "hermes-actors reload" if version is None else "hermes-actors config history"
    return _item("bad", f"{who} refuses {what}", why, "Run", command=command)


def _in_the_store(db: Connection) -> Iterator[Json]:
    if waiting := approvals.waiting(db, with_details=False):
        title = _several(len(waiting), "decision waits", "decisions wait") + " for you"
        yield _item("wary", title, _first_of(waiting), "Decide", link={"view": "approvals"})
    if doubts := runs.writes_in_doubt(db):
        title = (
            _several(len(doubts), "write", "writes") + " of the last day may or may not have run"
        )
        cause = f"The latest was to {doubts[0]['tool']}. {doubts[0]['error']}"
        link = {"view": "calls", "outcome": "outcome_unknown", "call": doubts[0]["request_id"]}
        yield _item("wary", title, cause, "Look", link=link)
    changed = defaultdict[str, list[pins.Pin]](list)
    for pin in pins.changed(db):
        changed[pin.source].append(pin)
    for source, (first, *rest) in sorted(changed.items()):
        title = f"{source} has changed {first.tool}" + f" and {len(rest):,} more" * bool(rest)
        cause = "It is pinned, so that is held back." if first.enforced else "It is not pinned."
        link = {"view": "tools", "tool": first.tool}
        yield _item("bad" if first.enforced else "wary", title, cause, "Review", link=link)


def _several(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _first_of(waiting: list[Pending]) -> str:
    first = min(waiting, key=lambda it: it.expires_at)
    wish = "wants to call" if first.kind == "call" else "is asked for input by"
    return f"{first.agent} {wish} {first.what}."


# Figures


@define
class _Sum:
    calls: int = 0
    failures: int = 0
    tokens: int = 0
    bins: Counter[int] = field(factory=Counter)

    def add(self, row: Row) -> None:
        self.calls += (count := int(row["calls"]))
        self.failures += int(row["failures"])
        self.tokens += int(row["tokens"])
        self.bins[row["bin"]] += count

    def to_json(self) -> Json:
        counts = {"calls": self.calls, "failures": self.failures, "tokens": self.tokens}
        return counts | {"p50": self._within(0.5), "p95": self._within(0.95)}

    def _within(self, share: float) -> float | None:
        left = math.ceil(share * self.calls)
        for number in sorted(self.bins):
            if (left := left - self.bins[number]) <= 0:
                return _BOUNDS[min(number, len(_BOUNDS) - 1)]
        return None


async def figures(visit: Visit, *, span: Span = "day", source: str = "", tool: str = "") -> Json:
    """The totals of each source, and over time those of all, or of one `source` or `tool`."""
    step, count = _STEPS[span]
    since = (time.time() // step + 1 - count) * step
    wanted = calls.Wanted(since=since, until=since + step * count)
    wanted = evolve(wanted, among={"tool": [tool]}) if tool else wanted
    rows = await visit.history.run(browsing.sums, wanted, step, _BOUNDS)
    total, points = _Sum(), [_Sum() for _ in range(count)]
    totals = defaultdict[str, _Sum](_Sum)
    trends = defaultdict[str, list[int]](lambda: [0] * count)
    for row in rows:
        name = UNKNOWN if row["source"] is None else row["source"][:-1] or GATEWAY
        bucket = min(row["bucket"], count - 1)
        totals[name].add(row)
        trends[name][bucket] += int(row["calls"])
        if source in ("", name):
            total.add(row)
            points[bucket].add(row)
    return {
        "since": since,
        "step": step,
        "total": total.to_json(),
        "points": [point.to_json() for point in points],
        "sources": [{"name": k, "trend": trends[k], **totals[k].to_json()} for k in sorted(totals)],
    }
