"""`calls` and `why`. They read the store, so they cover all its gateways, past ones too."""

import math
from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from .._addresses import project_label
from .._errors import GatewayError
from .._observe.stories import OUTCOMES, story_of, whether_it_ran
from .._observe.terminal import printable
from .._protocol.codec import Json
from .._store.engines.database import Database
from .._store.tables import calls
from .history import (
    AllOption,
    FormatOption,
    LimitOption,
    SinceOption,
    UntilOption,
    check_format,
    export,
    local_time,
    open_history,
    span,
    warn_of_more,
)
from .options import ConfigOption, JsonOption, StoreOption
from .output import print_json, print_table, say
from .summary import print_summary, summarise

Glob = Annotated[str | None, typer.Option(metavar="GLOB")]

_PAGE = 2000
_COLUMNS = (
    *("started_at", "request_id", "agent", "client", "project", "method", "tool", "is_write"),
    *("outcome", "count", "duration_ms", "attempts", "may_have_run", "error", "arguments"),
    *("result", "result_bytes", "session_id", "gateway", "trace_id", "script", "tokens"),
)


def print_calls(
    limit: LimitOption = 100,
    every: AllOption = False,
    tool: Annotated[
        str | None, typer.Option(metavar="GLOB", help="By address or listed name.")
    ] = None,
    agent: Glob = None,
    client: Annotated[str | None, typer.Option(metavar="GLOB", help="By name or id.")] = None,
    project: Annotated[
        str | None, typer.Option(metavar="DIR", help="By its folder, or a glob of its name.")
    ] = None,
    outcome: Glob = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    gateway: Annotated[str | None, typer.Option("--gateway", "-g", metavar="ID")] = None,
    script: Annotated[str | None, typer.Option(metavar="ID", help="Those that it made.")] = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Sums and tokens, and the tools that are never used.")
    ] = False,
    form: FormatOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    check_format(form, as_json)
    if summary and form:
        raise typer.BadParameter("--summary is a table or --json, and takes no --format")
    if outcome and not any(fnmatchcase(it, outcome) for it in OUTCOMES):
        raise typer.BadParameter(f"--outcome must match one of {', '.join(sorted(OUTCOMES))}")
    given = {"tool": tool and _address_of(tool), "agent": agent, "outcome": outcome}
    globs = {
        key: [it] for key, it in (given | {"gateway": gateway, "script": script}).items() if it
    }
    globs |= {"client": [client, f"{client} ????????", f"* {client}"]} if client else {}
    globs |= {"project": _labels_of(project)} if project else {}
    first, last = span(since, until)
    globs = {key: list(map(printable, choices)) for key, choices in globs.items()}
    wanted = calls.Wanted(globs=globs, since=first, until=last, has_failed=failed)
    with open_history(config) as database:
        if summary:
            print_summary(summarise(database, wanted, config), as_json=as_json)
            return
        if every and form:
            export(form, _COLUMNS, _all(database, wanted))
            return
        limit = 10**9 if every else limit
        records = database.run_blocking(calls.latest, limit + 1, wanted)
    if len(records) > limit and (records := records[1:]) and not as_json:
        warn_of_more(limit)
    if form is not None:
        export(form, _COLUMNS, records)
    elif as_json:
        print_json(records)
    else:
        _print_table(records)


def _address_of(name: str) -> str:
    """In a listed name, _ may stand for anything."""
    if not name.startswith("mcp__"):
        return name
    return name.removeprefix("mcp__").replace("__", ".", 1).replace("_", "?")


def _labels_of(project: str) -> list[str]:
    return [project_label(Path(project).expanduser().resolve()), project, f"{project}-??????"]


def _all(database: Database, wanted: calls.Wanted) -> Iterator[Json]:
    records, after = database.run_blocking(calls.page, -math.inf, _PAGE, wanted)
    while records:
        yield from records
        records, after = database.run_blocking(calls.page, after, _PAGE, wanted)


def _print_table(records: list[Json]) -> None:
    def varies(key: str) -> list[str]:
        return [key] * (len({record[key] for record in records}) > 1)

    is_local = any(record["project"] for record in records)
    columns = ["request_id", "agent", *["client", "project"] * is_local, "tool", "outcome"]
    columns += ["attempts", *varies("gateway"), *varies("script")]
    for record in records:
        record["tool"] = record["tool"] or record["method"]
        record["outcome"] += f" x{record['count']}" * (record["count"] > 1)
    rows = [[_when(r), *(r[key] for key in columns), _took(r)] for r in records]
    print_table(["started", *columns, "took"], rows, if_empty="No calls.")


def why(
    request_id: str,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    with open_history(config) as database:
        records = database.run_blocking(calls.starting_with, printable(request_id).strip().lower())
    if len(records) > 1:
        raise GatewayError(
            f"several calls have ids that begin with {request_id!r}; give more of it"
        )
    if not records:
        raise GatewayError(
            f"no call has the id {request_id!r}. It may have been pruned, or have been one of a "
            "flood of refusals. If its gateway ended under it, the id is the link's own, so run "
            "`hermes-actors calls --outcome outcome_unknown`"
        )
    if as_json:
        print_json(records[0])
    else:
        say("\n".join(_tell(records[0])))


def _tell(record: Json) -> Iterator[str]:
    def at(milliseconds: float, text: str) -> str:
        return f"{_lasted(milliseconds):>10}  " + text.replace("\n", "\n" + " " * 14)

    what = record["tool"] if record["method"] == "tools/call" else record["method"]
    yield f"At {_when(record)}, the agent {record['agent']} called {what}."
    if record["project"]:
        yield f"Its client was {record['client']}, in the project {record['project']}."
    yield f"Request {record['request_id']}, session {record['session_id']}."
    if record["script"]:
        yield f"It was made by the script {record['script']}."
    if record["tool"] == "run_script":
        yield f"`hermes-actors calls --script {record['request_id']}` lists the calls that it made."
    if record["count"] > 1:
        yield f"It stands for {record['count']:,} refusals of this kind, which came in a flood."
    if record["arguments"] is not None:
        yield f"Arguments: {record['arguments']}"
    yield ""
    yield from (at(line.at_ms, line.text) for line in story_of(record))
    if record["result"] is not None:
        yield f"\nResult: {record['result']}"
    elif doubt := whether_it_ran(record):
        yield f"\n{doubt}"


def _when(record: Json) -> str:
    return local_time(datetime.fromisoformat(record["started_at"]))


def _took(record: Json) -> str:
    """Of a call whose gateway died, only the time until it was last stored is known."""
    return "unknown" if record["error"] == calls.CUT_OFF else _lasted(record["duration_ms"])


def _lasted(milliseconds: float) -> str:
    return f"{milliseconds:.1f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.2f} s"
