"""Telling cheaply whether a SQLite database may have changed."""

import os
from contextlib import suppress
from pathlib import Path

import trio

TICK_SECONDS = 0.2
# A commit changes the log a little before it can be read, so one look at a change is not enough.
_ALERT_SECONDS = 2
_RECHECK_SECONDS = 5


class Changes:
    """It takes no thread, since that would cost more, and a WAL database is on a local disk."""

    def __init__(self, path: Path) -> None:
        self._files = [str(path), f"{path}-wal"]
        self._stamps: list[tuple[int, int, int]] = []
        self._alert_until = self._recheck_at = -float("inf")

    def is_worth_a_look(self) -> bool:
        now, stamps = trio.current_time(), []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file)
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
        if stamps != self._stamps:
            self._stamps, self._alert_until = stamps, now + _ALERT_SECONDS
        if now >= self._alert_until and now < self._recheck_at:
            return False
        self._recheck_at = now + _RECHECK_SECONDS
        return True
