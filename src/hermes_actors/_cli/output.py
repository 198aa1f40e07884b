"""Printing. Whatever came from outside is shown as text: no markup, and no escape sequences."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from .._catalog.source import SourceStatus
from .._observe.terminal import printable
from ..actors import ActorStatistics

_STATE_STYLES = {"running": "green", "parked": "red", "refused": "red", "stopped": "dim"}


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # In a pipe, folding lines would only get in grep's way.
    return Console(
        stderr=stderr, markup=False, highlight=False, width=None if is_terminal else 4000
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], out: Console) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    with out.capture() as captured:
        out.print(table)
    out.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
    out.file.flush()


def print_sources(statuses: Iterable[SourceStatus], out: Console) -> None:
    rows = [
        (s.name, state_text(s.state), s.tools, s.protocol, first_line(s.last_error, 200))
        for s in statuses
    ]
    print_table(["server", "state", "tools", "protocol", "last error"], rows, out)


def plain(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def first_line(text: object, width: int = 100) -> str:
    line = str(text or "").strip().partition("\n")[0]
    return line if len(line) <= width else f"{line[: width - 1]}…"


def state_text(state: str) -> Text:
    return plain(state, _STATE_STYLES.get(state, "yellow"))


def draw_tree(actor: ActorStatistics, pids: Mapping[str, int | None]) -> Tree:
    """`pids` is keyed by the path of the actor that owns the process."""
    details = []
    if pids.get(actor.path):
        details.append(f"pid {pids[actor.path]}")
    if actor.restarts:
        details.append(f"{actor.restarts} restart{'s' * (actor.restarts > 1)}")
    if actor.last_error:
        details.append(f"last: {first_line(actor.last_error).removesuffix(' Its last output:')}")
    label = Text("  ").join(
        [plain(actor.name, "bold"), state_text(actor.state), plain(", ".join(details))]
    )
    label.rstrip()
    tree = Tree(label, guide_style="dim")
    tree.children = [draw_tree(child, pids) for child in actor.children]
    return tree
