"""`audit`: what has happened that is not a call."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from .._observe.terminal import printable
from .._store.tables import audit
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
from .output import print_json, print_table

_COLUMNS = ("at", "kind", "agent", "count", "detail")


def print_audit(
    limit: LimitOption = 100,
    every: AllOption = False,
    kind: Annotated[audit.Kind | None, typer.Option()] = None,
    agent: Annotated[str | None, typer.Option(metavar="GLOB")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    form: FormatOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    check_format(form, as_json)
    limit = 10**9 if every else limit
    globs = {key: [printable(it)] for key, it in {"kind": kind, "agent": agent}.items() if it}
    with open_history(config) as database:
        events = database.run_blocking(audit.latest, limit + 1, globs, *span(since, until))
    if len(events) > limit and (events := events[1:]) and not as_json:
        warn_of_more(limit)
    times = [datetime.fromtimestamp(event.at, UTC) for event in events]
    records = [
        {"at": at.isoformat(timespec="milliseconds"), "kind": it.kind, "agent": it.agent or None}
        | {"count": it.count, "detail": it.detail}
        for at, it in zip(times, events, strict=True)
    ]
    if form is not None:
        export(form, _COLUMNS, records)
    elif as_json:
        print_json(records)
    else:
        rows = [
            [local_time(at), it.kind, it.agent, it.detail + _times(it)]
            for at, it in zip(times, events, strict=True)
        ]
        print_table(["at", "kind", "agent", "what"], rows, if_empty="Nothing has happened.")


def _times(event: audit.Event) -> str:
    return (
        f" So were {event.count - 1:,} more."
        if event.kind == "refused_token" and event.count > 1
        else ""
    )
