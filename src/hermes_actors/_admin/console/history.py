"""All of the history of calls, a session or a script step by step, and the audit trail."""

import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import get_args

import trio
from attrs import asdict, evolve

from ..._errors import GatewayError
from ..._observe.redaction import REDACTED
from ..._observe.stories import OUTCOMES, stored_text_of, story_of, whether_it_ran
from ..._observe.terminal import printable
from ..._protocol.codec import Json
from ..._store.engines.connection import Connection
from ..._store.tables import approvals, audit, browsing
from ..._store.tables.browsing import END, START, Position
from ..._store.tables.calls import CUT_OFF, RUNNING, SOUND, Wanted
from .spellings import Search, names_of
from .tools import every_tool
from .visit import Visit

PAGE = 50
# These stand in the place of a source, for the gateway's own tools and for names that no tool has.
GATEWAY, UNKNOWN = "(gateway)", "(unknown)"

_FLUSH_SECONDS = 0.3
_MAX_CALLERS = 1000
# Each link is a client with an id of its own, and people know only its host's name.
_LINKS_ID = re.compile(r" [0-9a-f]{8}\Z")
_IN_A_ROW = ("request_id", "tool", "method", "agent", "client", "project", "count")


async def calls(
    visit: Visit,
    *,
    search: str = "",
    outcome: str = "",
    agent: str = "",
    client: str = "",
    project: str = "",
    source: str = "",
    session: str = "",
    script: str = "",
    since: float = -math.inf,
    until: float = math.inf,
    top: str = "",
    chosen: str = "",
) -> Json:
    """A page of calls, newest first from the position `top`. A session or a script is in order."""
    with trio.move_on_after(_FLUSH_SECONDS):
        await visit.core.calls.journal.wait_written()
    exact = {"agent": agent, "project": project, "session_id": session[:100], "script": script}
    globs = {"client": [_as_glob(client), f"{_as_glob(client)} ????????"]} if client else {}
    wanted = Wanted(
        globs=globs,
        among={column: [value] for column, value in exact.items() if value},
        since=since,
        until=until,
    )
    names = defaultdict[str, list[str]](list)
    for tool in every_tool(visit.core).values() if search else ():
        names[tool.address] += names_of(tool, visit.core.config)

    def query(db: Connection) -> Json:
        held = {it.request_id: it.id for it in approvals.waiting(db, with_details=False)}
        found = _of_source(db, _with_outcome(wanted, outcome, held), source)
        found = _searched(db, found, search.strip(), names)
        place = browsing.position_of(db, chosen)
        if session or script:
            places, page = _replay(db, found, place)
            place = next((it for it in places if it.request_id == page["current"]), None)
        else:
            places, page = _newest_first(db, found, _position(top))
            place = places[0] if place is None and found.id_prefix and len(places) == 1 else place
        details = [_details(it, held) for it in browsing.records(db, [place] if place else [])]
        return page | {
            "total": browsing.count(db, found),
            "calls": [_row(record, held) for record in browsing.records(db, places)],
            "chosen": details[0] if details else None,
        }

    return await visit.history.run(query)


async def callers(visit: Visit) -> Json:
    """What the filters offer."""
    rows = await visit.history.run(browsing.distinct, "agent", "client", "project")
    found = {
        "agent": {row["agent"] for row in rows},
        "client": {_LINKS_ID.sub("", row["client"]) for row in rows},
        "project": {row["project"] for row in rows},
        "outcome": set(OUTCOMES) - {RUNNING},
    }
    return {column: sorted(values - {""})[:_MAX_CALLERS] for column, values in found.items()}


async def audit_trail(visit: Visit, *, kind: str = "", until: float = math.inf) -> Json:
    globs = {"kind": [_as_glob(kind)]} if kind else {}
    with trio.move_on_after(_FLUSH_SECONDS):
        await visit.core.calls.journal.wait_written()
    events = await visit.history.run(audit.latest, PAGE + 1, globs, -math.inf, until)
    return {
        "events": [asdict(it) | {"detail": printable(it.detail)} for it in events[::-1][:PAGE]],
        "kinds": get_args(audit.Kind),
        "older": math.nextafter(events[0].at, math.inf) if len(events) > PAGE else None,
    }


def _with_outcome(wanted: Wanted, outcome: str, held: dict[str, str]) -> Wanted:
    if outcome in ("", "failed"):
        return evolve(wanted, has_failed=outcome == "failed")
    if outcome == "held":
        return _narrowed(wanted, "request_id", list(held))
    return _narrowed(wanted, "outcome", [outcome])


def _of_source(db: Connection, wanted: Wanted, source: str) -> Wanted:
    if source == UNKNOWN:
        return _narrowed(wanted, "outcome", ["unknown_tool"])
    if source == GATEWAY:
        rows = browsing.distinct(db, "tool", "outcome")
        known = {row["tool"] for row in rows if row["outcome"] != "unknown_tool"}
        return _narrowed(wanted, "tool", [it for it in known if "." not in it])
    globs = {"tool": [f"{_as_glob(source)}.*"]} if source else {}
    return evolve(wanted, globs={**wanted.globs, **globs})


def _searched(db: Connection, wanted: Wanted, text: str, names: dict[str, list[str]]) -> Wanted:
    """The text is a tool's name if any has it, and else the id of a call or a session."""
    if not text:
        return wanted
    search, called = Search(text), (row["tool"] for row in browsing.distinct(db, "tool"))
    if tools := [it for it in called if search.fits(it, f"mcp {it}", *names.get(it, ()))]:
        return _narrowed(wanted, "tool", tools)
    if browsing.count(db, Wanted(id_prefix=text.lower())):
        return evolve(wanted, id_prefix=text.lower())
    return _narrowed(wanted, "session_id", [text[:100]])


def _narrowed(wanted: Wanted, column: str, values: list[str]) -> Wanted:
    both = set(values) & set(wanted.among.get(column, values))
    return evolve(wanted, among={**wanted.among, column: list(both)})


def _newest_first(db: Connection, wanted: Wanted, top: Position) -> tuple[list[Position], Json]:
    """An empty `newer` is the first page, which follows the calls as they come."""
    above = Position(top.started_at, f"{top.request_id}0")  # So `top` itself is on the page.
    places = browsing.before(db, wanted, above, PAGE + 1)
    newer = [] if top == END else browsing.after(db, wanted, top, PAGE + 1)
    return places[:PAGE], {
        "top": _text(places[0]) if places else "",
        "older": _text(places[PAGE]) if len(places) > PAGE else None,
        "newer": _text(newer[PAGE - 1]) if len(newer) > PAGE else "" if newer else None,
    }


def _replay(db: Connection, wanted: Wanted, place: Position | None) -> tuple[list[Position], Json]:
    """Return the page that has this step, and the ids of the steps and pages around it."""
    step = browsing.count(db, wanted, place) if place else 0
    earlier = browsing.before(db, wanted, place, step % PAGE + 1)[::-1] if place else []
    later = browsing.after(db, wanted, earlier[-1] if earlier else START, PAGE + 1)
    if not later and earlier:  # The call is not one of these, and began after them all.
        return _replay(db, wanted, earlier[-1])
    places = [*(earlier[1:] if len(earlier) > step % PAGE else earlier), *later]
    ids = {
        "current": later[:1],
        "previous": earlier[-1:],
        "next": later[1:2],
        "earlier": earlier[:1] if step >= PAGE else [],
        "later": places[PAGE : PAGE + 1],
    }
    return places[:PAGE], {"step": step} | {
        k: v[0].request_id if v else None for k, v in ids.items()
    }


def _row(record: Json, held: dict[str, str]) -> Json:
    began, outcome = datetime.fromisoformat(record["started_at"]).timestamp(), record["outcome"]
    is_held = outcome == RUNNING and record["request_id"] in held
    return {key: record[key] for key in _IN_A_ROW} | {
        "outcome": "held" if is_held else outcome,
        "has_failed": outcome not in SOUND,
        "is_cut_off": record["error"] == CUT_OFF,
        "started_at": began,
        "seconds": max(0, time.time() - began)
        if outcome == RUNNING
        else record["duration_ms"] / 1000,
    }


def _details(record: Json, held: dict[str, str]) -> Json:
    result = record["result"]
    return (
        record
        | _row(record, held)
        | {
            "story": [line._asdict() for line in story_of(record)],
            "doubt": whether_it_ran(record),
            "result_text": result and printable(stored_text_of(result)),
            "gap": _gap(record),
        }
    )


def _gap(record: Json) -> str | None:
    """Say why the call cannot be made again from its record, if it cannot."""
    if record["method"] != "tools/call" or "." not in record["tool"]:
        return "it is no call to a source's tool"
    if (arguments := record["arguments"]) is None:
        return "its arguments were not recorded"
    if REDACTED in arguments:
        return "its arguments were redacted"
    return "its arguments were cut short" if record["arguments_cut"] else None


def _text(place: Position) -> str:
    return f"{place.started_at!r}_{place.request_id}"


def _position(text: str) -> Position:
    if not text:
        return END
    with suppress(ValueError):
        started_at, request_id = text.split("_")
        if math.isfinite(float(started_at)):
            return Position(float(started_at), request_id)
    raise GatewayError("This address names no page of the calls")


def _as_glob(plain: str) -> str:
    return "".join(f"[{char}]" if char in "*?[" else char for char in plain)
