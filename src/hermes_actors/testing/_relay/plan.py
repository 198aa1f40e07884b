"""Which fault hits which call, and the server that it hits.

The journal is also the count of calls, since a stdio injector dies with its server, and several may
share one plan.
"""

import fcntl
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

NOISE = b"Listening... (this line is the injector's noise)"
_NO_ROLL = ""


class Hit(NamedTuple):
    kind: str
    seconds: float


class Plan:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        # The reaper's script, the variable that marks a family, and the folder that has psutil.
        self.reaper: list[str] = orders["reaper"]
        private = partial(os.open, mode=0o600)  # It holds arguments and headers.
        self._file = open(orders["journal"], "ab+", 0, opener=private)  # noqa: SIM115
        self._lock = threading.Lock()
        # The tool of each call so far, and how much of the journal those account for.
        self._tools: list[str] = []
        self._known_bytes = 0
        # The process of the server, where we run that.
        self.pid = 0

    def note(self, event: str, **fields: Any) -> None:
        record = {"event": event, "pid": self.pid, "time": time.time(), **fields}
        self._file.write(f"\n{json.dumps(record)}\n".encode())

    def hit_for(self, message: Any, now: float) -> Hit | None:
        """Count a tool call, and return its fault if it has one."""
        if (tool := _tool_of(message)) is None:
            return None
        with self._lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                self._catch_up()
                hit = self._choose(tool)
                fault = {"fault": hit.kind, "message": message} if hit else {}
                self.note("call", tool=tool, time=now, **fault)
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)
        return hit

    def take_back(self, message: Any, now: float) -> None:
        """The call that was counted at `now` has been turned away, so it does not count."""
        if (tool := _tool_of(message)) is not None:
            self.note("call_taken_back", tool=tool, time=now)

    def _catch_up(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        news = os.pread(self._file.fileno(), size - self._known_bytes, self._known_bytes)
        *lines, unfinished = news.split(b"\n")
        self._known_bytes += len(news) - len(unfinished)
        for line in (it for it in lines if it.startswith(b'{"event": "call')):
            with suppress(json.JSONDecodeError):  # A kill has cut it short.
                record = json.loads(line)
                count = self._tools.append if record["event"] == "call" else self._tools.remove
                count(record["tool"])

    def _choose(self, tool: str) -> Hit | None:
        for fault in self._orders["faults"]:
            count = 1 + sum(fnmatchcase(it, fault["tool"]) for it in self._tools)
            if fnmatchcase(tool, fault["tool"]) and fault["count"] in (None, count):
                return Hit(fault["kind"], fault["seconds"])
        dice = random.Random(ascii((self._orders["seed"], tool, self._tools.count(tool))))
        if self._orders["seed"] is not None and dice.random() < self._orders["rate"]:
            return Hit(dice.choice(self._orders["kinds"]), dice.random())
        return None


class Server:
    """It leads a session, so a signal also reaches what a launcher such as npx starts.

    Its family has a reaper, the gateway's `_platform/sweep.py`, which ends it however we end.
    """

    def __init__(self, plan: Plan, command: Sequence[str], **pipes: Any) -> None:
        script, variable, packages = plan.reaper
        env = dict(os.environ)
        # The mark extends ours, so a gateway above us still finds the family.
        mark = f"{env.pop(variable, '')}{os.urandom(8).hex()}:"
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(os.getpid()), mark, _NO_ROLL, packages],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )
        self.process = subprocess.Popen(
            command, env=env | {variable: mark}, start_new_session=True, **pipes
        )
        assert self._reaper.stdin is not None
        os.write(self._reaper.stdin.fileno(), b"+%d\n" % self.process.pid)
        plan.pid = self.process.pid
        plan.note("start")

    def signal(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        """Returns when its family and its reaper have gone."""
        self.signal(signal.SIGKILL)
        self._reaper.communicate()
        self.process.wait()

    def freeze(self, seconds: float) -> None:
        self.signal(signal.SIGSTOP)
        later(seconds, self.signal, signal.SIGCONT)


def later(seconds: float, function: Any, *arguments: object) -> None:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), function, arguments)
    timer.daemon = True
    timer.start()


def parse(data: bytes) -> Any:
    """Return its JSON, or its text if it is none."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")


def _tool_of(message: Any) -> str | None:
    match message:
        case {"method": "tools/call", "id": _, "params": {"name": name}}:
            return str(name)
    return None


def is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "id" in message and "method" not in message
