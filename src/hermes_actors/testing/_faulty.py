"""The description of a faulty server. The program that acts it out is in `_server`."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, get_args

import attrs
from attrs.validators import ge, in_, instance_of, optional

from ._journal import Journaled
from ._remote import Listening, RemoteServer, Transport, open_remote

Era = Literal["legacy", "modern", "both"]
OnStart = Literal["serve", "hang", "exit", "exit_after_handshake", "exit_after_listing"]
OnProbe = Literal["answer", "error", "ignore", "exit", "null_id", "empty"]
OnPing = Literal["answer", "error", "ignore", "exit"]
Grandchild = Literal["group", "session"]

# Linux refuses a single argument of 128 KiB or more.
_ARGUMENT_SIZE = 100_000


def _absolute(path: str | os.PathLike[str] | None) -> Path | None:
    # The server may run in another directory than the test.
    return None if path is None else Path(path).absolute()


def _definitions(tools: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(tools, str | dict):
        raise TypeError(f"'tools' must be a list of tool definitions (got {tools!r})")
    return tuple(json.loads(json.dumps(list(tools))))


@attrs.frozen(kw_only=True)
class FaultyServer(Journaled):
    """A script for an MCP server. With no options, the server behaves well.

    Making one starts nothing: put `entry()` in a configuration or spawn `command` for stdio,
    or enter `listening()` for the network. These options hold for every start; the server's
    tools cause further faults on demand.
    """

    name: str = attrs.field(default="faulty", validator=instance_of(str))
    """Appears in the server's info, resources, prompts and completions."""
    era: Era = attrs.field(default="legacy", validator=in_(get_args(Era)))
    """`modern` is protocol 2026-07-28; `legacy` starts with `initialize`."""
    legacy_version: str = attrs.field(default="2025-11-25", validator=instance_of(str))
    """The newest version that `initialize` agrees to."""

    on_start: OnStart = attrs.field(default="serve", validator=in_(get_args(OnStart)))
    start_delay: float = attrs.field(default=0, validator=ge(0))
    """Seconds before the server reads anything."""
    fail_starts: int = attrs.field(default=0, validator=ge(0))
    """Exit at each of the first so many starts. They are counted in `journal`."""
    fail_while: Path | None = attrs.field(default=None, converter=_absolute)
    """Exit at start while this file exists."""
    exit_status: int = attrs.field(default=1, validator=instance_of(int))
    """The status of every exit that these options cause."""
    banner: str = attrs.field(default="", validator=instance_of(str))
    """Written to stdout at start, with no newline added."""
    stderr: str = attrs.field(default="", validator=instance_of(str))
    """Written to stderr at start, after `stderr_flood`."""
    stderr_flood: int = attrs.field(default=0, validator=ge(0))
    """Bytes of noise written to stderr at start."""

    on_probe: OnProbe = attrs.field(default="answer", validator=in_(get_args(OnProbe)))
    """The reaction to `server/discover`. A legacy server's `answer` is an error."""
    on_ping: OnPing = attrs.field(default="answer", validator=in_(get_args(OnPing)))
    """The reaction to `ping`. A modern server's `answer` is an error."""
    serial: bool = False
    """Handle one request at a time, so that a slow call holds up pings too."""
    hold_while: Path | None = attrs.field(default=None, converter=_absolute)
    """`sleep`, `write` and `read` go on waiting while this file exists."""
    string_ids: bool = False
    """Answer request 7 with the id "7"."""

    ignore_eof: bool = False
    ignore_sigterm: bool = False
    grandchild: Grandchild | None = attrs.field(
        default=None, validator=optional(in_(get_args(Grandchild)))
    )
    """Spawn an idle process that outlives the server: in its group, or in a new session."""
    grandchild_holds_stdout: bool = False
    """The grandchild keeps the server's stdout and stderr open."""
    grandchild_ignores_sigterm: bool = False

    tools: tuple[Any, ...] = attrs.field(default=(), converter=_definitions)
    """More tool definitions, listed as given, however malformed. A call echoes its input."""
    builtin_tools: bool = True
    """Whether the built-in tools are listed. They can be called either way."""
    page_size: int | None = attrs.field(default=None, validator=optional(ge(1)))
    endless_cursor: bool = False
    """Every page of a list promises another."""
    resources: bool = False
    templates: bool = True
    """Whether a server with `resources` knows `resources/templates/list`."""
    prompts: bool = False

    journal: Path | None = attrs.field(default=None, converter=_absolute)
    """A file that gets a line for each start and for each message received."""

    def __attrs_post_init__(self) -> None:
        if self.fail_starts and self.journal is None:
            raise ValueError("fail_starts needs journal=PATH, in which starts are counted")
        grandchild_misbehaves = self.grandchild_holds_stdout or self.grandchild_ignores_sigterm
        if grandchild_misbehaves and self.grandchild is None:
            raise ValueError("the grandchild_* options need grandchild='group' or 'session'")

    @property
    def command(self) -> list[str]:
        """The program and its arguments. Any that you add show up in the `whoami` tool."""
        script = json.dumps(attrs.asdict(self), default=os.fspath, separators=(",", ":"))
        # A configuration loader would take ${...} in the script for a variable.
        script = script.replace("$", r"\u0024")
        pieces = [script[at : at + _ARGUMENT_SIZE] for at in range(0, len(script), _ARGUMENT_SIZE)]
        launcher = str(Path(__file__).with_name("_launch.py"))
        return [sys.executable, "-I", "-S", launcher, *(f"--script={piece}" for piece in pieces)]

    def entry(self, **more_keys: Any) -> dict[str, Any]:
        """A server entry for a configuration. An `args` key adds to the server's arguments."""
        program, *args = self.command
        return {"command": program, **more_keys, "args": [*args, *more_keys.get("args", ())]}

    def listening(
        self, transport: Transport, **options: Any
    ) -> AbstractAsyncContextManager[RemoteServer]:
        """Run the server on a free port of 127.0.0.1 for an `async with` block, then kill it.

        The options are listed in docs/testing.md. One that cannot work raises `ValueError`.
        """
        return open_remote(self.command, Listening(transport=transport, **options))
