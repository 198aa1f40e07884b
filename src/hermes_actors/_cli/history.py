"""What `calls` and `audit` share: their options, a store that is up to date, and their exports."""

import csv
import json
import math
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .._observe.terminal import printable
from .._store.engines.connection import StoreError
from .._store.engines.database import Database
from .._store.tables import runs
from .._units import SECONDS_IN
from .control import ask_every_gateway
from .lookup import find_store, open_database
from .output import warn

_DURATION = re.compile(rf"(\d{{1,5}}(?:\.\d+)?) ?({'|'.join(SECONDS_IN)})")
# A spreadsheet takes these for a formula, or for a number and so drops digits.
_NOT_TEXT = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\n]|[\d.]+([eE]\d+)?$")


def duration(text: str) -> float:
    if not (found := _DURATION.fullmatch("0s" if text == "0" else text.strip())):
        raise typer.BadParameter("give a number with a unit, such as 30s, 90m, 2h or 7d")
    return float(found[1]) * SECONDS_IN[found[2]]


def point_in_time(text: str) -> float:
    if _DURATION.fullmatch(text.strip()):
        return time.time() - duration(text)
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give a time such as 2026-03-01 or 2026-03-01T14:30, or an age such as 90m, 2h or 7d"
        ) from None


LimitOption = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9)]
AllOption = Annotated[bool, typer.Option("--all", help="With no limit.")]
SinceOption = Annotated[
    float | None,
    typer.Option(
        metavar="TIME", parser=point_in_time, help="A date, a local time, or an age such as 2h."
    ),
]
UntilOption = Annotated[float | None, typer.Option(metavar="TIME", parser=point_in_time)]
FormatOption = Annotated[Literal["jsonl", "csv"] | None, typer.Option("--format")]


def check_format(form: str | None, as_json: bool) -> None:
    if form and as_json:
        raise typer.BadParameter("give --json or --format, and not both")


def span(since: float | None, until: float | None) -> tuple[float, float]:
    if since is not None and until is not None and since >= until:
        raise typer.BadParameter("--since must be the earlier time, as in --since 3h --until 2h")
    return -math.inf if since is None else since, math.inf if until is None else until


@contextmanager
def open_history(config: Path | None) -> Iterator[Database]:
    """The gateways of this home first store what they have, and the dead ones' calls are ended."""
    for gateway, report in ask_every_gateway("flush", {}, timeout=2).items():
        for gap in gaps_in(report):
            warn(f"Gateway {gateway} {gap}.")
    with open_database(find_store(config)) as database:
        with suppress(StoreError):
            database.run_blocking(runs.close_the_dead)
        yield database


def gaps_in(report: dict[str, Any]) -> Iterator[str]:
    if report["dropped"]:
        yield f"has dropped {report['dropped']} records"
    if report["unrecorded"]:
        yield f"has sent {report['unrecorded']} writes whose records could not be stored first"


def warn_of_more(limit: int) -> None:
    warn(f"These are the latest {limit}. --all gives the earlier ones too.")


def export(kind: str, columns: Sequence[str], records: Iterable[dict[str, Any]]) -> None:
    """Write each record as it comes. JSON has all its fields, and CSV these `columns`."""
    if kind == "jsonl":
        sys.stdout.writelines(f"{json.dumps(it, separators=(',', ':'))}\n" for it in records)
        return
    table = csv.writer(sys.stdout)
    table.writerow(columns)
    table.writerows([_cell(record[column]) for column in columns] for record in records)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return f"'{text}" if _NOT_TEXT.match(text := printable(value)) else text
