"""Finding and ending a child's whole family. Run as a script, this is the reaper process.

Each child leads a session of its own and has a mark in its environment. On Linux, its family is
every process with that session or that mark, so one that called `setsid` is found too. Where
there is no /proc, the family is the process group.

The reaper reads lines that add (`+`) or remove (`-`) a pid, or a command as a JSON list. When its
stdin closes, the gateway is gone, however that came about. It ends every family that is left, and
then runs the commands. It imports only the standard library.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

MARK = "HERMES_ACTORS_FAMILY"

_POLL_SECONDS = 0.01
_KILL_SECONDS = 2


def end_families(
    leaders: Collection[int], mark: str, grace: float, strangers: Collection[int] = ()
) -> None:
    """Send SIGTERM, and after `grace` SIGKILL. This blocks until they are gone.

    `mark` is a prefix of the marks to look for. The sessions in `strangers` are not searched.
    """
    survivors = _find(leaders, mark, strangers)
    _signal(survivors, signal.SIGTERM)
    _signal(survivors, signal.SIGCONT)  # A stopped process could not act on SIGTERM.
    kill_at = time.monotonic() + grace
    while survivors and time.monotonic() < kill_at + _KILL_SECONDS:
        time.sleep(_POLL_SECONDS)
        survivors = _find(leaders, mark, strangers)
        if time.monotonic() >= kill_at:
            _signal(survivors, signal.SIGKILL)


def _signal(targets: list[int], number: int) -> None:
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)


def _find(leaders: Collection[int], mark: str, strangers: Collection[int]) -> list[int]:
    """Return targets for `os.kill`: process ids, or negated group ids."""
    if not os.path.exists("/proc/self/stat"):
        return [-leader for leader in leaders if _group_exists(leader)]
    needle = f"\0{MARK}={mark}".encode()
    found = []
    for pid in [int(name) for name in os.listdir("/proc") if name.isdigit()]:
        with suppress(OSError):
            session = os.getsid(pid)
            if session in leaders:
                if not _read(pid, "stat").rpartition(b") ")[2].startswith(b"Z"):
                    found.append(pid)
            elif session not in strangers and needle in b"\0" + _read(pid, "environ"):
                found.append(pid)
    return found


def _group_exists(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except OSError:
        return False
    return True


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def _reap(gateway: int, mark: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    entries: set[bytes] = set()
    unread = b""
    while True:
        # A fork of an embedding program can hold our pipe open, so watch the parent too.
        if not select.select([0], [], [], 1)[0]:
            if os.getppid() == gateway:
                continue
            break
        if not (chunk := os.read(0, 4096)):
            break
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            (entries.add if line.startswith(b"+") else entries.discard)(line[1:])
    end_families({int(entry) for entry in entries if entry.isdigit()}, mark, grace=1)
    _run_all([entry for entry in entries if not entry.isdigit()])


def _run_all(commands: list[bytes]) -> None:
    import json  # Only now, since these would add to the memory of every gateway.
    import subprocess

    for command in commands:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(json.loads(command), timeout=30, check=False)


if __name__ == "__main__":
    _reap(int(sys.argv[1]), sys.argv[2])
