"""Showing what a command is about to write, and asking whether it may."""

import difflib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from ..._errors import ConfigError
from ..._observe.redaction import Redactor
from ..output import print_table, say
from .editing import Scope

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Write nothing.")]


def require_working_directory() -> None:
    try:
        os.getcwd()
    except OSError:
        raise ConfigError("the working directory is gone; change to another") from None


def print_servers(rows: Sequence[tuple[str, str, Scope, str]]) -> None:
    print_table(["server", "from", "project", "outcome"], rows)


def difference(before: str, after: str, redactor: Redactor) -> Iterator[str]:
    """Yield the lines that differ. Those around them may hold secrets, so they are left out."""
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm="")
    changed = (line for line in list(lines)[2:] if not line.startswith("@@"))
    return (redactor.clean(line) if redactor.held_in(line) else line for line in changed)


def may_write(yes: bool) -> bool:
    """Ask, unless `--yes` was given. After a no, say that nothing was written."""
    if not (is_allowed := yes or is_confirmed("Write this?")):
        say("Nothing was written.")
    return is_allowed


def is_confirmed(question: str, *, default: bool = True) -> bool:
    if not sys.stdin.isatty():
        raise ConfigError("nothing was written, since there is no terminal to ask at; add --yes")
    try:
        return typer.confirm(f"\n{question}", default=default)
    except typer.Abort:
        raise KeyboardInterrupt from None
