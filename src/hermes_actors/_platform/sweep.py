"""Finding and ending a child's whole family. Run as a script, this is the reaper process.

Each child leads a session of its own and has a mark in its environment. Its family is every
process with that session or that mark, so one that called `setsid` is found too.

A *stray* is a child that an inline plugin starts in the gateway's own process. It has the mark,
unless it is a bare fork or was given an environment of its own. So the reaper also keeps looking
at the gateway's children, since nothing tells whose they were once the gateway is dead.

The reaper reads lines that add (`+`) or remove (`-`) a pid, or a command as a JSON list. A line of
`?` and some pids says that all the gateway's children but those are strays. When its stdin closes,
the gateway is gone, however that came about. It ends every family that is left, and then runs the
commands. It imports only the standard library, and psutil where there is no /proc.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

MARK = "HERMES_ACTORS_FAMILY"

_POLL_SECONDS = 0.01
_KILL_SECONDS = 2
_LOOK_SECONDS = 0.1

# A pid and its start time, which tells it from a later process with that pid.
Identity = tuple[int, str]


def end_families(
    leaders: Collection[int],
    mark: str,
    grace: float,
    strangers: Collection[int] = (),
    strays: Iterable[Identity] = (),
) -> None:
    """Send SIGTERM, and after `grace` SIGKILL. This blocks until they are gone.

    `mark` is a prefix of the marks to look for. The sessions in `strangers` are not searched.
    """

    def find() -> set[int]:
        """One that is found stays known, since it loses its mark before it has quite ended."""
        found = find_family(leaders, mark, strangers)
        known.update((pid, start) for pid in found if (start := _table.start_of(pid)))
        return {pid for pid, _ in _living(known)}

    known = _with_descendants(strays)
    survivors = find()
    _signal(survivors, signal.SIGTERM)
    _signal(survivors, signal.SIGCONT)  # A stopped process could not act on SIGTERM.
    kill_at = time.monotonic() + grace
    while survivors and time.monotonic() < kill_at + _KILL_SECONDS:
        time.sleep(_POLL_SECONDS)
        survivors = find()
        if time.monotonic() >= kill_at:
            _signal(survivors, signal.SIGKILL)


def unmarked() -> dict[str, str]:
    """Our environment, for a process that is to be in no family."""
    return {name: value for name, value in os.environ.items() if name != MARK}


def children_of(parent: int, but: Collection[int] = ()) -> set[Identity]:
    pids = _table.children(parent)
    return {(pid, start) for pid in pids if pid not in but and (start := _table.start_of(pid))}


def _with_descendants(processes: Iterable[Identity]) -> set[Identity]:
    found = generation = _living(processes)
    while generation:
        generation = {child for pid, _ in generation for child in children_of(pid)} - found
        found = found | generation
    return found


def _living(processes: Iterable[Identity]) -> set[Identity]:
    return {(pid, start) for pid, start in processes if _table.start_of(pid) == start}


def _signal(targets: Iterable[int], number: int) -> None:
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)


def find_family(leaders: Collection[int], mark: str, strangers: Collection[int]) -> list[int]:
    found = []
    for pid in _table.pids():
        with suppress(OSError):
            session = os.getsid(pid)
            if session in leaders:
                if _table.start_of(pid):
                    found.append(pid)
            elif session not in strangers and _table.has_mark(pid, mark):
                found.append(pid)
    # A gateway may have been started by one of the processes that it is clearing away.
    return [pid for pid in found if pid not in (0, os.getpid())]


class ProcTable:
    """Linux's processes. /proc spares the reaper psutil's memory, and its scans for children."""

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def children(self, parent: int) -> set[int]:
        pids: set[int] = set()
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError):
                    pids.update(map(int, self._read(parent, f"task/{thread}/children").split()))
        return pids

    def start_of(self, pid: int) -> str | None:
        """`None` if it has ended."""
        with suppress(OSError, IndexError):
            fields = self._read(pid, "stat").rpartition(b") ")[2].split()
            return None if fields[0] == b"Z" else fields[19].decode()
        return None

    def has_mark(self, pid: int, mark: str) -> bool:
        return f"\0{MARK}={mark}".encode() in b"\0" + self._read(pid, "environ")

    def _read(self, pid: int, name: str) -> bytes:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()


class PsutilTable:
    """The same for any other system."""

    def __init__(self) -> None:
        import psutil

        self._psutil = psutil

    def pids(self) -> list[int]:
        return self._psutil.pids()

    def children(self, parent: int) -> set[int]:
        with suppress(self._psutil.Error, OSError):
            return {child.pid for child in self._psutil.Process(parent).children()}
        return set()

    def start_of(self, pid: int) -> str | None:
        with suppress(self._psutil.Error, OSError):
            if (process := self._psutil.Process(pid)).status() != self._psutil.STATUS_ZOMBIE:
                return str(process.create_time())
        return None

    def has_mark(self, pid: int, mark: str) -> bool:
        with suppress(self._psutil.Error):
            own = self._psutil.Process(pid).environ().get(MARK)
            return own is not None and own.startswith(mark)
        return False


def _open_table() -> ProcTable | PsutilTable:
    if __name__ == "__main__":  # The reaper starts with no site packages, and is told of psutil's.
        sys.path.append(sys.argv[4])
    return ProcTable() if sys.platform == "linux" else PsutilTable()


_table = _open_table()


def _reap(gateway: int, mark: str, roll: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    entries: set[bytes] = set()
    strays: set[Identity] = set()
    spared: set[int] | None = None
    unread = b""
    while True:
        if spared is not None:
            strays = _living(strays) | children_of(gateway, but=spared)
        # A fork of the gateway can hold our pipe open, so watch the parent too.
        if not select.select([0], [], [], 1 if spared is None else _LOOK_SECONDS)[0]:
            if os.getppid() == gateway:
                continue
            break
        if not (chunk := os.read(0, 4096)):
            break
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"?"):
                spared = {os.getpid(), *map(int, line[1:].split())}
            else:
                (entries.add if line.startswith(b"+") else entries.discard)(line[1:])
    end_families({int(it) for it in entries if it.isdigit()}, mark, grace=1, strays=strays)
    import json  # Only now, like subprocess, since it would add to the memory of every gateway.

    run_all(json.loads(entry) for entry in entries if not entry.isdigit())
    with suppress(OSError):
        os.unlink(roll)


def run_all(commands: Iterable[Sequence[str]]) -> None:
    import subprocess

    for command in commands:
        with suppress(OSError, subprocess.TimeoutExpired):
            nothing = subprocess.DEVNULL  # In a gateway, these streams may be its client's.
            subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing, timeout=30)


if __name__ == "__main__":
    _reap(int(sys.argv[1]), sys.argv[2], sys.argv[3])
