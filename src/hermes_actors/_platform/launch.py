"""What to start, and how it is to be confined."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio
from attrs import field, frozen

from .._text import for_the_system

_PROBE_SECONDS = 20


class NotIsolated(Exception):
    """The isolation that was asked for cannot be had. The message gives the remedy."""


@frozen(kw_only=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None = None
    # The files of code that it must see, however it is confined.
    code: Sequence[Path] = ()
    # More of that for a container, each with its place there.
    library: Mapping[Path, str] = field(factory=dict)
    # The command that clears up after it, which is run even if we are killed.
    farewell: Sequence[str] = ()
    # How much longer than other programs it may take to end by itself.
    closing_seconds: float = 0


async def failure_of(argv: Sequence[str]) -> str | None:
    """Run a short command, and return its last words if it fails."""
    with trio.move_on_after(_PROBE_SECONDS):
        try:
            done = await trio.run_process(
                list(map(for_the_system, argv)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                capture_stderr=True,
                check=False,
                deliver_cancel=_kill,
            )
        except OSError as error:
            return f"{argv[0]}: {error.strerror}"
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return (last_words or f"{argv[0]} failed") if done.returncode else None
    return f"{argv[0]} gave no answer in {_PROBE_SECONDS} s"


async def _kill(process: trio.Process) -> None:
    process.kill()
