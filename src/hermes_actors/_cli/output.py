"""Printing. Whatever came from outside is shown as text: no markup, and no escape sequences."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._observe.terminal import printable
from .._protocol.codec import encode, is_object
from .._protocol.payloads import payload_in
from .drawing import STATE_COLOURS


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # In a pipe, folding lines would only get in grep's way.
    return Console(
        stderr=stderr, markup=False, highlight=False, width=None if is_terminal else 4000
    )


def say(*lines: str) -> None:
    """It flushes, so that where stdout and stderr share a pipe, an error comes after this."""
    print(printable("\n".join(lines)), flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def warn(text: str) -> None:
    """Print on stderr, which keeps stdout for the result."""
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Numbers keep their digits. All but ASCII is escaped, so that none of it steers a terminal."""
    try:
        text = msgspec.json.format(encode(value), indent=2).decode()
    except ValueError:  # It has a lone surrogate, which only `json` takes.
        text = json.dumps(json.loads(encode(value)), indent=2)
    print(re.sub(r"[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1], text))


def make_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, if_empty: str | None = None
) -> None:
    if if_empty and not rows:
        warn(if_empty)
        return
    out = console()
    with out.capture() as captured:
        out.print(make_table(headings, rows))
    out.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
    out.file.flush()


def plain(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def state_text(state: str) -> Text:
    return plain(state, STATE_COLOURS.get(state, "yellow"))


def parse_object(text: str) -> Any:
    """Read a JSON object from the command line, or from stdin if it is `-`, as a payload."""
    try:
        data = sys.stdin.buffer.read() if text == "-" else text.encode(errors="surrogateescape")
        value = payload_in(data.decode("utf-8-sig"))
    except ValueError as error:
        raise typer.BadParameter(f"the arguments are not valid JSON: {error}") from None
    if not is_object(value):
        raise typer.BadParameter('the arguments must be a JSON object, such as {"path": "a.txt"}')
    return value
