"""Keeping a gateway from starting itself without end.

Once Hermes points at us, its configuration names this very program. We skip the entries that we
recognise. For the rest, each child is told which files the gateways above it were started on.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .locating import Origin
from .models import CHILD_MARK, Config, Server
from .wrappers import commands_in, program_name, script_in

MAX_GATEWAYS_ABOVE = 8

# With a version or extras, as `uvx` and `pipx run` take it.
_OUR_NAME = re.compile(r"hermes[-_]actors([@=<>~\[].*)?")
_SERVES = re.compile(r"(?:^| )(?:run|connect|gateway start)(?: |$)")


def child_mark(config: Config, environ: Mapping[str, str] = os.environ) -> str:
    """Return the value of `CHILD_MARK` for the children of a gateway that runs `config`."""
    own = os.path.realpath(config.path) if config.path else ""
    return json.dumps([*_files_above(environ), own])


def reason_to_load_nothing(path: Path | None, environ: Mapping[str, str]) -> str | None:
    above = _files_above(environ)
    if path and os.path.realpath(path) in above:
        return "a gateway on this same file started this one; remove the entry that does so"
    if len(above) >= MAX_GATEWAYS_ABOVE:
        return f"{MAX_GATEWAYS_ABOVE} gateways already run above this one, which is the limit"
    return None


def starts_a_gateway(server: Server) -> bool:
    return any(_gateway_arguments([server.command or "", *server.args]))


def starts_this_gateway(server: Server, origin: Origin) -> bool:
    for args in _gateway_arguments([server.command or "", *server.args]):
        named = _named_file(args, server.env)
        if named is None:
            return True
        file = (server.cwd or Path.cwd()) / origin.expand_home(named)
        if origin.path and os.path.realpath(file) == os.path.realpath(origin.path):
            return True
    return False


def _files_above(environ: Mapping[str, str]) -> list[str]:
    try:
        files = json.loads(environ.get(CHILD_MARK) or "[]")
    except (ValueError, RecursionError):
        files = None
    # A mark that we cannot read still says that some gateway is above us.
    return [str(file) for file in files] if isinstance(files, list) else [""]


def _gateway_arguments(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the arguments of each gateway that the command starts."""
    commands = [argv]
    for line in re.split(r"[;&|\n]", script_in(argv) or ""):
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""", re.sub(r"^(-\w+ +)+", "", line))
        commands.append(["env", *(re.sub("[\"']", "", word) for word in words[:1]), *words[1:]])
    for command in commands:
        for program, *args in commands_in(command):
            if program_name(program) == "python" and "-m" in args[:-1]:
                program, *args = args[args.index("-m") + 1 :]
            if _OUR_NAME.fullmatch(os.path.basename(program)) and _SERVES.search(" ".join(args)):
                yield args


def _named_file(args: Sequence[str], env: Mapping[str, str]) -> str | None:
    for arg, following in zip(args, [*args[1:], ""], strict=True):
        if arg in ("--config", "-c"):
            return following.strip("\"'")
        if arg.startswith("--config="):
            return arg.removeprefix("--config=").strip("\"'")
    if named := env.get("HERMES_ACTORS_CONFIG"):
        return named
    in_home = os.path.join(env.get("HERMES_ACTORS_HOME", ""), "config.yaml")
    return in_home if env.get("HERMES_ACTORS_HOME") and os.path.exists(in_home) else None
