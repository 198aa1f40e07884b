"""`import`, `add` and `remove`, as the user sees them."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent
from typing import Annotated, Literal

import typer
from attrs import evolve

from ..._calls.destination import NEEDS_LOGIN
from ..._config.entries.screening import screen, starts_this_gateway
from ..._config.hosts.programs import find_host_files, named_file, snippets
from ..._config.loading import load_config
from ..._config.origin import in_memory
from ..._config.syntax.document import Node
from ..._config.syntax.files import from_mapping
from ..._config.variables import literal
from ..._errors import ConfigError
from ..._home import find_home
from ..check import print_rows, try_sources
from ..options import OwnFileOption
from ..output import print_table, say
from .editing import as_yaml, with_servers, without_server
from .merging import Plan
from .own_files import current_text, find_own_file, rewrite
from .portable import make_portable

_RELOAD = "A gateway that `run` started takes the change with `hermes-actors reload`."


def import_servers(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing.")] = False,
    config: OwnFileOption = None,
) -> int:
    _require_working_directory()
    plan = Plan(find_own_file(config, may_hide_hermes=not files))
    path = plan.target.path
    assert path is not None
    found = list(map(named_file, files) if files else find_host_files())
    for file in found:
        say(f"Reading {file.path}")
        plan.take_file(file)
    if not plan.rows:
        say("No servers were found. Name a file, or use `hermes-actors add`.")
        return 1
    print()
    print_table(["server", "from", "outcome"], plan.rows)
    if plan.entries:
        with_servers(current_text(path), path, plan.entries)
        say(f"\nTo be added to {path}:", *as_yaml(plan.entries, 2))
        if plan.secrets:
            say(f"\nTo be added to {find_home() / '.env'}: {', '.join(plan.secrets)}")
        if dry_run:
            return int(plan.has_problems)
        if not (yes or _is_confirmed()):
            say("Nothing was written.")
            return 1
        rewrite(path, lambda text: with_servers(text, path, plan.entries), plan.secrets)
        say("\nWritten. Try the servers with `hermes-actors check`.")
    else:
        say("\nNothing is new.")
    if os.path.exists(path):
        say("In each client, replace the servers that were imported with this one:")
        for hosts, text in snippets(None if path == find_home() / "config.yaml" else path):
            say(f"\n{hosts}:", indent(text, "  "))
    return int(plan.has_problems)


def add(
    name: str,
    words: Annotated[list[str] | None, typer.Argument(metavar="URL | -- COMMAND...")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'")
    ] = None,
    auth: Annotated[Literal["oauth"] | None, typer.Option()] = None,
    force: Annotated[bool, typer.Option("--force", help="Do not try it first.")] = False,
    start: Annotated[str | None, typer.Option("--url", "--command", hidden=True)] = None,
    config: OwnFileOption = None,
) -> int:
    words = [*filter(None, [start]), *(words or [])]
    _require_working_directory()
    plan = Plan(find_own_file(config))
    path = plan.target.path
    assert path is not None
    if plan.has(name):
        raise ConfigError(f"{path} has a source named {name!r} already; remove it first")
    typed = _entry(words, env=env, headers=header, auth=auth)
    if needs_this_folder := "command" in typed and _refers_to_this_folder(words[1:]):
        typed["cwd"] = literal(os.getcwd())
    table = Node(from_mapping(typed).data, "add", key=name)
    new = make_portable(name, table, in_memory(os.environ), plan.target, {})
    screen(new.server, table)
    if starts_this_gateway(new.server, plan.target):
        raise table.error("would start this gateway itself, without end")
    with_servers(current_text(path), path, {name: new.entry})
    if not force:
        if new.unset:
            raise table.error(f"set {', '.join(new.unset)} first, or add it untried with --force")
        trial = load_config({"mcp_servers": {name: new.entry}}, environ=os.environ | new.secrets)
        rows = try_sources(evolve(trial, entries=(new.server,), refused={}))
        print_rows(rows)
        if any(row.error and row.state != NEEDS_LOGIN for row in rows):
            say("\nNothing was written. --force adds it untried.")
            return 1
    rewrite(path, lambda text: with_servers(text, path, {name: new.entry}), new.secrets)
    say(f"Added {name} to {path}. {_RELOAD}")
    if needs_this_folder:
        say(f"Its arguments refer to this folder, so its `cwd` is {os.getcwd()}.")
    if new.remarks:
        say(f"{'. '.join(new.remarks)}.")
    return 0


def remove(name: str, config: OwnFileOption = None) -> None:
    path = find_own_file(config).path
    assert path is not None
    before = current_text(path)
    rewrite(path, lambda text: without_server(text, path, name), {})
    say(f"Removed {name} from {path}. {_RELOAD}")
    if unused := sorted(set(_variables(before)) - set(_variables(current_text(path)))):
        say(f"The file no longer uses {', '.join(unused)}. No .env was changed.")


def _require_working_directory() -> None:
    try:
        os.getcwd()
    except OSError:
        raise ConfigError("the working directory is gone; change to another") from None


def _entry(words: list[str], **others: object) -> dict[str, object]:
    if not words:
        raise ConfigError(
            "give a URL, or a command after --, as in: add time -- uvx mcp-server-time"
        )
    is_remote = re.match(r"(?i)(http|ws)s?://", words[0]) is not None
    if re.match(r"[\w.-]+:\d+(/|$)", words[0]):
        raise ConfigError("that looks like an address; start it with https:// or http://")
    if is_remote and len(words) > 1:
        raise ConfigError("a URL takes no arguments")
    for key, flag in (
        [("env", "--env")] if is_remote else [("headers", "--header"), ("auth", "--auth")]
    ):
        if others[key]:
            raise ConfigError(f"{flag} goes with a {'command' if is_remote else 'URL'}")
    start = {"url": words[0]} if is_remote else {"command": words[0], "args": words[1:]}
    return {key: value for key, value in (start | others).items() if value}


def _refers_to_this_folder(args: list[str]) -> bool:
    """By a path or a module, or as `npm start` and `uv run` do."""
    named = [arg.rpartition("=")[2] for arg in args]
    if "-m" in args[:-1]:
        module = args[args.index("-m") + 1].partition(".")[0]
        named += [module, f"{module}.py"]
    has_path = any(os.path.exists(each) and not os.path.isabs(each) for each in named)
    return has_path or args[:1] in (["run"], ["start"])


def _variables(text: str) -> Iterable[str]:
    return re.findall(r"\$\{(\w+)\}", text)


def _is_confirmed() -> bool:
    if not sys.stdin.isatty():
        raise ConfigError("nothing was written, since there is no terminal to ask at; add --yes")
    try:
        return typer.confirm("\nWrite this?", default=True)
    except typer.Abort:
        raise KeyboardInterrupt from None
