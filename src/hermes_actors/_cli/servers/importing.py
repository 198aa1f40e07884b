"""`import`, as the user sees it."""

import shlex
import sys
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from ..._home import find_home
from ..._observe.redaction import Redactor
from ..options import OwnFileOption
from ..output import say
from .asking import (
    DryRunOption,
    YesOption,
    difference,
    is_confirmed,
    print_servers,
    require_working_directory,
)
from .editing import OwnFile
from .merged_entry import MergedEntry, plan_agents
from .merging import Plan
from .own_files import current_text, find_own_file, rewrite
from .wiring import offer_to_wire


def import_servers(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config: OwnFileOption = None,
) -> int:
    require_working_directory()
    plan = Plan(own := OwnFile(find_own_file(config, may_hide_hermes=not files)))
    chosen = plan.survey(files or ())
    for file in chosen:
        say(f"Reading {file.path}")
    plan.take(chosen)
    entries = list(plan_agents(plan))
    if not plan.rows:
        say("No servers were found. Name a file, or use `hermes-actors add`.")
        return 1
    print()
    print_servers(plan.rows)
    if own.changes:
        say(
            f"\nTo be changed in {own.path}:",
            *difference(
                before := current_text(own.path), own.edited(before), Redactor(plan.present.secrets)
            ),
        )
        if plan.secrets:
            say(f"\nTo be added to {find_home() / '.env'}: {', '.join(plan.secrets)}")
        if dry_run:
            return int(plan.has_problems)
        if not (yes or is_confirmed("Write this?")):
            say("Nothing was written.")
            return 1
        rewrite(own.path, own.edited, plan.secrets)
        say("\nWritten. Try the servers with `hermes-actors check`.")
    else:
        say("\nNothing is new.")
    may_ask = sys.stdin.isatty() and not (yes or dry_run)
    if any(it.source for it in plan.found) and not (
        may_ask and entries and offer_to_wire(own.path)
    ):
        _print_ways_in(entries, f" --config {shlex.quote(str(config))}" if config else "")
    return int(plan.has_problems)


def _print_ways_in(entries: list[MergedEntry], options: str) -> None:
    say(f"No host's file was changed. `hermes-actors wire{options}` points each host at the")
    say("gateway, under the names and rules that it has now.")
    if entries:
        say("\nOr put one merged entry in place of a host's servers. It renames their tools.")
    for entry in entries:
        for rule in entry.lapsing:
            say(f"  For {entry.host.title}, that entry cannot carry over {rule}.")
    for entry in entries:
        say(f"\n{entry.host.title}:", indent(entry.text, "  "))
