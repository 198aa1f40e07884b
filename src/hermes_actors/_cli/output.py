"""Printing. Whatever came from outside is shown as text: no markup, and no escape sequences."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._observe.terminal import first_line, printable
from .._protocol.codec import Json, decode
from .drawing import STATE_COLOURS

if TYPE_CHECKING:
    from .._catalog.source import SourceStatus


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # In a pipe, folding lines would only get in grep's way.
    return Console(
        stderr=stderr, markup=False, highlight=False, width=None if is_terminal else 4000
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def make_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], out: Console) -> None:
    with out.capture() as captured:
        out.print(make_table(headings, rows))
    out.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
    out.file.flush()


def print_sources(statuses: Iterable["SourceStatus"], out: Console) -> None:
    rows = [
        (s.name, state_text(s.state), s.tools, s.protocol, first_line(s.last_error, 200))
        for s in statuses
    ]
    print_table(["server", "state", "tools", "protocol", "last error"], rows, out)


def plain(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def state_text(state: str) -> Text:
    return plain(state, STATE_COLOURS.get(state, "yellow"))


def parse_object(text: str) -> Json:
    """`-` reads it from stdin."""
    try:
        value = decode(
            sys.stdin.buffer.read() if text == "-" else text.encode(errors="surrogateescape")
        )
    except ValueError as error:
        raise typer.BadParameter(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise typer.BadParameter('the arguments must be a JSON object, such as {"path": "a.txt"}')
    return value
