"""Kill, freeze and count processes."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
import trio

_GONE = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
_STOP_SECONDS = 5
_POLL_SECONDS = 0.005


def kill(pid: int) -> None:
    """Send SIGKILL to one process, but not to its children. One that is gone already is fine."""
    with suppress(psutil.NoSuchProcess):
        _other_process(pid).kill()


@contextmanager
def freeze(pid: int) -> Iterator[None]:
    """Hold a process stopped (SIGSTOP) for the block, and thaw it afterwards if it still lives.

    Raises `ProcessLookupError` if the process is gone to begin with.
    """
    try:
        process = _other_process(pid)
        process.suspend()
    except psutil.NoSuchProcess as error:
        raise ProcessLookupError(f"cannot freeze process {pid}: it is gone") from error
    try:
        _block_until_stopped(process)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def descendants(pid: int) -> list[int]:
    """The running children of a process, their children and so on.

    An orphan is nobody's descendant, so ask before you kill the parent.
    """
    try:
        family = psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []
    return [process.pid for process in family if is_running(process.pid)]


def is_running(pid: int) -> bool:
    """Whether the process lives. A frozen one does; a zombie does not."""
    return _status(pid) not in _GONE


async def wait_gone(*pids: int) -> None:
    """Wait until none of the processes is running. It works under Trio and asyncio, unbounded."""
    await poll_until(lambda: not any(is_running(pid) for pid in pids))


async def poll_until(condition: Callable[[], bool]) -> None:
    """Wait for a change in another process, of which no portable event tells us."""
    sleep: Callable[[float], Awaitable[None]] = trio.sleep
    if not trio.lowlevel.in_trio_task():
        from asyncio import sleep
    await sleep(0)
    while not condition():  # noqa: ASYNC110
        await sleep(_POLL_SECONDS)


def _status(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD


def _other_process(pid: int) -> psutil.Process:
    # psutil reads None as the caller, and the system reads 0 and below as whole groups.
    if not isinstance(pid, int) or pid <= 0 or pid == os.getpid():
        raise ValueError(f"expected the id of another process, got {pid!r}")
    return psutil.Process(pid)


def _block_until_stopped(process: psutil.Process) -> None:
    # A signal takes a moment to land, in which the process could still answer a request.
    deadline = time.monotonic() + _STOP_SECONDS
    while (status := _status(process.pid)) != psutil.STATUS_STOPPED:
        if status in _GONE:
            raise ProcessLookupError(f"cannot freeze process {process.pid}: it is gone")
        if time.monotonic() > deadline:
            raise TimeoutError(f"process {process.pid} did not stop within {_STOP_SECONDS} s")
        time.sleep(0.001)
