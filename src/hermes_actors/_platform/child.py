"""One child process, from its spawn until the last of its family is gone."""

import errno
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

import psutil
import trio
from attrs import frozen

from .._text import for_the_system
from . import sweep
from .pipes import drain_nowait, read_some
from .reaper import Families

_STDIN_GRACE = 1.0
_SIGTERM_GRACE = 1.5
# The orphans of a child that crashed get less time, because its restart waits for them.
_ORPHAN_GRACE = 0.2

_LAUNCHERS = frozenset({"npx", "npm", "node", "uv", "uvx"})


class Log(Protocol):
    """Where a child's stderr goes. `SourceLog` is one, and describes these methods."""

    def write(self, data: bytes) -> None: ...
    def note(self, text: str) -> None: ...
    def begin_run(self, text: str) -> None: ...
    def tail(self) -> str: ...
    def writing(self) -> AbstractAsyncContextManager[None]: ...


@frozen
class Child:
    """A running process, and our non-blocking ends of its pipes."""

    process: trio.Process
    stdin: int
    stdout: int
    _stderr: int
    _log: Log
    close_stdin: Callable[[], None]

    def last_words(self) -> str:
        """Return the redacted end of its stderr, with whatever is still in the pipe."""
        for chunk in drain_nowait(self._stderr):
            self._log.write(chunk)
        return self._log.tail()


@asynccontextmanager
async def open_child(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None,
    log: Log,
    families: Families,
    closing_seconds: float = 0,
) -> AsyncIterator[Child]:
    """Spawn `argv` with no shell. On the way out, close its stdin, then end its whole family.

    Raises:
        OSError: if it cannot be started.
    """
    mark = families.new_mark()
    with ExitStack() as our_outputs, ExitStack() as our_input:
        with ExitStack() as theirs:
            child_stdin, stdin = _pipe(theirs, our_input)
            stdout, child_stdout = _pipe(our_outputs, theirs)
            stderr, child_stderr = _pipe(our_outputs, theirs)
            for fd in (stdin, stdout, stderr):
                os.set_blocking(fd, False)
            process = await trio.lowlevel.open_process(
                list(map(for_the_system, argv)),
                stdin=child_stdin,
                stdout=child_stdout,
                stderr=child_stderr,
                env={for_the_system(k): for_the_system(v) for k, v in env.items()}
                | {sweep.MARK: mark},
                cwd=cwd,
                start_new_session=True,
            )
        families.add(process.pid)
        log.begin_run(f"started as process {process.pid}")
        child = Child(process, stdin, stdout, stderr, log, our_input.close)
        # Shielded so that a child can still write while it stops. It is cancelled just below.
        copying = trio.CancelScope(shield=True)
        async with log.writing(), trio.open_nursery() as nursery:
            nursery.start_soon(_copy, stderr, log, copying)
            try:
                yield child
            finally:
                our_input.close()
                try:
                    await _end(process, mark, families, _STDIN_GRACE + closing_seconds)
                finally:
                    copying.cancel()
                child.last_words()
                log.note(f"process {process.pid} {describe_exit(process.returncode or 0)}")


async def _copy(fd: int, log: Log, scope: trio.CancelScope) -> None:
    with scope:
        while chunk := await read_some(fd):
            log.write(chunk)


async def _end(process: trio.Process, mark: str, families: Families, patience: float) -> None:
    # The shield sees that no process is left behind. The graces and SIGKILL bound it.
    with trio.CancelScope(shield=True):
        with trio.move_on_after(patience):
            await process.wait()
        grace = _SIGTERM_GRACE if process.returncode is None else _ORPHAN_GRACE
        await families.end(process.pid, mark, grace)
        await process.wait()


def kill_group(pid: int) -> None:
    """Kill a child and its process group at once. `open_child` ends the rest of its family."""
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def terminate(pid: int) -> None:
    """Send SIGTERM to one process alone, as most hosts do."""
    with suppress(OSError):
        os.kill(pid, signal.SIGTERM)


def is_suspended(pid: int) -> bool:
    """Whether a process has been stopped, as by SIGSTOP, and so is certainly not at work."""
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False


def describe_exit(status: int) -> str:
    """Complete the sentence "The process ..."."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name} (exit status {status})"
    except ValueError:
        return f"was killed by signal {-status}"


def _pipe(reader_owner: ExitStack, writer_owner: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader_owner.callback(os.close, read_end)
    writer_owner.callback(os.close, write_end)
    return read_end, write_end


def find_program(command: str, env: dict[str, str]) -> str:
    """Look `command` up on the child's PATH, and see that its folder is on that PATH.

    The folder matters because `npx` finds `node` through it.
    """
    command = for_the_system(command)
    folders = for_the_system(env.get("PATH", os.defpath)).split(os.pathsep)
    # A desktop program that starts us often has a shorter PATH than the user's shell.
    searched = [*folders, *_launcher_folders()] if command in _LAUNCHERS else folders
    program = (
        command if os.sep in command else shutil.which(command, path=os.pathsep.join(searched))
    )
    if program is None:
        raise FileNotFoundError(
            errno.ENOENT, "command not found on PATH; install it, or give its full path", command
        )
    folder = os.path.dirname(program)
    if folder not in folders:
        env["PATH"] = os.pathsep.join([folder, *folders])
    return program


def _launcher_folders() -> list[str]:
    hermes_home = os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"
    folders = [f"{hermes_home}/node/bin", "~/.local/bin", "/usr/local/bin", "/opt/homebrew/bin"]
    return [os.path.expanduser(folder) for folder in folders]
