"""`add`, `remove`, `enable` and `disable`, as the user sees them."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer
from attrs import evolve

from ..._calls.destination import NEEDS_LOGIN
from ..._config.entries.screening import screen, starts_this_gateway
from ..._config.hosts.dialects import is_enabled
from ..._config.loading import load_config
from ..._config.origin import in_memory
from ..._config.reader import Reader
from ..._config.syntax.document import Node
from ..._config.syntax.files import from_mapping
from ..._config.syntax.spelling import fold
from ..._config.variables import literal
from ..._errors import ConfigError
from ..check import print_rows, try_sources
from ..options import OwnFileOption
from ..output import say
from .asking import is_confirmed, require_working_directory
from .editing import Change, OwnFile, Scope
from .own_files import current_text, find_own_file, rewrite
from .portable import make_portable, only_in_the_shell

_RELOAD = "A gateway that `run` started takes the change with `hermes-actors reload`."
_SWITCHES = ("enabled", "disabled")
_NPM_PACKAGE = re.compile(r"@[\w.-]+/[\w.-]+(@[\w.^~-]+)?|[a-z][\w.-]*@(latest|next|\d[\w.-]*)")

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", metavar="DIR", help="The server is this project's alone."),
]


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
    project: ProjectOption = None,
    config: OwnFileOption = None,
) -> int:
    require_working_directory()
    words = _with_launcher(name, [*filter(None, [start]), *(words or [])])
    own = OwnFile(find_own_file(config))
    scope = project and Path(os.path.realpath(project))
    if scope and not os.path.isdir(scope):
        raise ConfigError(f"--project names {scope}, which is not a folder")
    if own.is_taken(scope, name):
        raise ConfigError(
            f"{_place(own, scope)} has a source named {name!r} already; remove it first"
        )
    typed = _entry(words, env=env, headers=header, auth=auth)
    if needs_this_folder := "command" in typed and _refers_to_this_folder(words[1:]):
        typed["cwd"] = literal(os.getcwd())
    table = Node(from_mapping(typed).data, "add", key=name)
    new = make_portable(name, table, in_memory(os.environ), own.origin, {}, scope)
    screen(new.server, table)
    if starts_this_gateway(new.server, own.origin):
        raise table.error("would start this gateway itself, without end")
    own.add(scope, name, new.entry)
    own.edited(current_text(own.path))
    if not force:
        if new.unset:
            raise table.error(f"set {', '.join(new.unset)} first, or add it untried with --force")
        trial = load_config({"mcp_servers": {name: new.entry}}, environ=os.environ | new.secrets)
        server = (
            evolve(new.server, cwd=new.server.cwd or scope) if "command" in typed else new.server
        )
        rows = try_sources(evolve(trial, entries=(server,), refused={}))
        print_rows(rows)
        if any(row.error and row.state != NEEDS_LOGIN for row in rows):
            say("\nNothing was written. --force adds it untried.")
            return 1
    rewrite(own.path, own.edited, new.secrets)
    say(f"Added {name} to {_place(own, scope)}. {_RELOAD}")
    if needs_this_folder:
        say(f"Its arguments refer to this folder, so its `cwd` is {os.getcwd()}.")
    if in_shell := only_in_the_shell(new.entry, own.origin):
        say(
            f"Only this shell has {', '.join(in_shell)}; for editors, put that in .env in the home."
        )
    if new.remarks:
        say(f"{'. '.join(new.remarks)}.")
    return 0


def remove(name: str, project: ProjectOption = None, config: OwnFileOption = None) -> None:
    own = OwnFile(find_own_file(config))
    scope, name = _find(own, name, project)
    before = current_text(own.path)
    own.remove(scope, name)
    rewrite(own.path, own.edited, {})
    say(f"Removed {name} from {_place(own, scope)}. {_RELOAD}")
    if unused := sorted(set(_variables(before)) - set(_variables(current_text(own.path)))):
        say(f"The file no longer uses {', '.join(unused)}. No .env was changed.")


def enable(name: str, project: ProjectOption = None, config: OwnFileOption = None) -> None:
    _switch(name, project, config, is_on=True)


def disable(name: str, project: ProjectOption = None, config: OwnFileOption = None) -> None:
    _switch(name, project, config, is_on=False)


def _switch(name: str, project: Path | None, config: Path | None, *, is_on: bool) -> None:
    own = OwnFile(find_own_file(config))
    keys, scope = (*own.keys_of("gateway", "tools"), name), None
    if project or not own.root.has(*keys):
        scope, name = _find(own, name, project)
        keys = own.places[scope, name]
    entry, state = own.root.at(*keys), "enabled" if is_on else "disabled"
    if entry.is_table and is_enabled(entry, Reader(own.origin, os.environ)) == is_on:
        say(f"{name} is {state} already in {_place(own, scope)}.")
        return
    values = {
        key: is_on == (fold(key) == "enabled") for key in entry.entries() if fold(key) in _SWITCHES
    }
    # On is the default, so an entry that is turned off and on again is as it was.
    own.changes.append(
        Change(keys, dict.fromkeys(values) if is_on else values or {"enabled": False})
    )
    rewrite(own.path, own.edited, {})
    say(f"{name} is now {state} in {_place(own, scope)}. {_RELOAD}")


def _find(own: OwnFile, name: str, project: Path | None) -> tuple[Scope, str]:
    """With no project named, look at the top of the file, and then in this folder's project."""
    folder = Path(os.path.realpath(project or "."))
    inner = own.project_of(folder) or folder
    scopes = [inner] if project else [None, inner]
    for scope in scopes:
        if found := own.find(scope, name):
            if scope is None and own.find(inner, name):
                say(f"{inner} has a {name} of its own too, which --project would name.")
            return scope, found
    known = ", ".join(it for scope in scopes for it in own.servers.get(scope, ())) or "none"
    raise ConfigError(f"{_place(own, scopes[0])} has no server named {name!r}. It has: {known}")


def _place(own: OwnFile, scope: Scope) -> str:
    return f"the project {scope} in {own.path}" if scope else str(own.path)


def _with_launcher(name: str, words: list[str]) -> list[str]:
    """A README often gives only a package's name. We download nothing without being told to."""
    if not (words and _NPM_PACKAGE.fullmatch(words[0])) or os.path.exists(words[0]):
        return words
    command = ["npx", "-y", *words]
    guess = f"{words[0]} looks like an npm package"
    if sys.stdin.isatty() and is_confirmed(f"{guess}. Start it with `{shlex.join(command)}`?"):
        return command
    line = shlex.join(["hermes-actors", "add", name, "--", *command])
    raise ConfigError(f"{guess}, and not a program. To have npx fetch and start it: {line}")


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
