"""`import`, as the user sees it."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from ..._config.hosts.locating import profile_homes
from ..._config.hosts.programs import HERMES
from ..._errors import ConfigError
from ..._home import find_home
from ..._observe.redaction import Redactor
from ..options import OwnFileOption
from ..output import print_table, say, warn
from .asking import (
    DryRunOption,
    YesOption,
    difference,
    may_write,
    print_servers,
    require_working_directory,
)
from .editing import OwnFile
from .merged_entry import MergedEntry, entry_text, plan_agents
from .merging import Plan
from .own_files import current_text, find_own_file, rewrite
from .profiles import ProfilePlan
from .survey import Survey
from .wiring import offer_to_wire


def import_servers(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    profiles: Annotated[
        bool, typer.Option("--profiles", help="Take every Hermes profile as an agent.")
    ] = False,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config: OwnFileOption = None,
) -> int:
    require_working_directory()
    if profiles and files:
        raise ConfigError("--profiles takes no file; HERMES_HOME says where the profiles are")
    if profiles:
        own = OwnFile(find_own_file(config, may_hide_hermes=True))
        return _import_profiles(ProfilePlan(own), config, yes=yes, dry_run=dry_run)
    plan = Plan(own := OwnFile(find_own_file(config, may_hide_hermes=not files)))
    chosen = plan.survey(files or ())
    for file in chosen:
        say(f"Reading {file.path}")
    plan.take(chosen)
    entries = list(plan_agents(plan))
    if not files and len(homes := profile_homes(os.environ)) > 1:
        say(f"Hermes has {len(homes)} profiles, and only the active one is read.")
        say("`hermes-actors import --profiles` takes each as an agent, with its own keys.")
    if not plan.rows:
        say("No servers were found. Name a file, or use `hermes-actors add`.")
        return 1
    print()
    print_servers(plan.rows)
    if (status := _write(plan, yes=yes, dry_run=dry_run)) is not None:
        return status
    may_ask = sys.stdin.isatty() and not (yes or dry_run)
    if any(it.source for it in plan.found) and not (
        may_ask and entries and offer_to_wire(own.path)
    ):
        _print_ways_in(entries, f" --config {shlex.quote(str(config))}" if config else "")
    return int(plan.has_problems)


def _import_profiles(plan: ProfilePlan, config: Path | None, *, yes: bool, dry_run: bool) -> int:
    plan.take()
    if not (plan.rows or plan.profiles):
        say("Hermes has no home here. Name one in HERMES_HOME.")
        return 1
    print_table(["server", "profile", "outcome"], [(*it[:2], it[3]) for it in plan.rows])
    if plan.notes:
        say("", *plan.notes)
    for name in plan.unrestricted:
        warn(f"warning: {name} has no `allow`, so it would see the profiles' servers. Give it one.")
    check = f"list-tools --agent NAME{f' --config {shlex.quote(str(config))}' if config else ''}"
    status = _write(plan, yes=yes, dry_run=dry_run, spent=plan.spent, check=check)
    if status is not None:
        return status
    if waiting := [it for it in plan.profiles if not it.has_moved_in]:
        say("No file of Hermes's was changed. Put this in place of each profile's servers.")
    for profile in waiting:
        say(f"\n{profile.file} (connect --agent {profile.agent}):")
        say(indent(entry_text(HERMES, profile.agent, {}, plan), "  "))
    return int(plan.has_problems)


def _write(
    plan: Survey, *, yes: bool, dry_run: bool, spent: Sequence[str] = (), check: str = "check"
) -> int | None:
    """Show the changes, and make them. Return an exit status if the command ends without them."""
    own = plan.own
    if not (own.changes or plan.secrets):
        say("\nNothing is new.")
        return None
    if own.changes:
        before, redactor = current_text(own.path), Redactor(plan.present.secrets)
        say(f"\nTo be changed in {own.path}:", *difference(before, own.edited(before), redactor))
    if plan.secrets:
        say(f"\nTo be added to {find_home() / '.env'}: {', '.join(plan.secrets)}")
    if spent:
        say(f"\nTo be removed from {find_home() / '.env'}: {', '.join(spent)}")
    if dry_run:
        return int(plan.has_problems)
    if not may_write(yes):
        return 1
    rewrite(own.path, own.edited, plan.secrets, spent)
    say(f"\nWritten. Try the servers with `hermes-actors {check}`.")
    return None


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
