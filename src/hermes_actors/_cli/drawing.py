"""A supervision tree as text. It does without rich, which would make `tree` slow."""

import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import typer

from .._errors import LAST_OUTPUT
from .._observe.terminal import first_line, printable

STATE_COLOURS = {
    **dict.fromkeys(("running", "ok"), "green"),
    **dict.fromkeys(("parked", "refused", "failed"), "red"),
    "stopped": "bright_black",
}

Actor = dict[str, Any]


def draw_tree(tree: Actor) -> str:
    """Trouble comes last, where a terminal still shows it."""
    errors = dict.fromkeys(filter(None, map(tree.get, ("home_error", "store_error"))))
    return "\n".join([*_lines(tree), *(_styled(f"Trouble: {it}", fg="red") for it in errors)])


def draw_replicas(tree: Actor) -> str:
    parts = []
    for it in tree["replicas"]:
        version = f", configuration {it['config_version']}" if it["config_version"] else ""
        lines = [_styled(f"Replica {it['gateway']} on {it['host']}{version}", bold=True)]
        if it["config_error"]:
            refused = it["refused_version"] or "its changed file"
            lines.append(_styled(f"It refuses {refused}: {it['config_error']}", fg="red"))
        parts.append("\n".join([*lines, draw_tree(it)]))
    if tree["store_error"]:
        parts.append(_styled(f"Other replicas are not shown: {tree['store_error']}", fg="red"))
    return "\n\n".join(parts)


def _lines(actor: Actor) -> Iterator[str]:
    yield _label(actor["name"], actor["state"], ", ".join(_details(actor)))
    branches = [list(_lines(child)) for child in actor["children"]]
    branches += [
        [_label(source["name"], source["state"], first_line(source["last_error"], 600))]
        for source in actor.get("sources", ())
        if source["state"] in ("refused", "needs login", "detached", "unresponsive")
    ]
    for number, (first, *rest) in enumerate(branches, 1):
        fork, stem = ("└── ", "    ") if number == len(branches) else ("├── ", "│   ")
        yield fork + first
        yield from (stem + line for line in rest)


def _details(actor: Actor) -> Iterator[str]:
    if actor.get("serves"):
        yield f"for {actor['serves']}"
    if actor["pid"]:
        yield f"pid {actor['pid']}"
    if actor.get("memory_bytes"):
        yield f"{actor['memory_bytes'] / 2**20:,.0f} MB"
    if (actor["pid"] or not actor["children"]) and actor["uptime"] is not None:
        yield f"up {timedelta(seconds=int(actor['uptime']))}"
    if actor["restarts"]:
        yield f"{actor['restarts']} restart{'s' * (actor['restarts'] > 1)}"
    if actor["last_error"]:
        yield f"last: {first_line(actor['last_error']).removesuffix(LAST_OUTPUT)}"


def _label(name: str, state: str, details: str) -> str:
    colour = STATE_COLOURS.get(state, "yellow")
    return f"{_styled(name, bold=True)}  {_styled(state, fg=colour)}  {printable(details)}".rstrip()


def _styled(text: str, **style: Any) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if is_plain or not sys.stdout.isatty():
        return printable(text)
    return typer.style(printable(text), **style)
