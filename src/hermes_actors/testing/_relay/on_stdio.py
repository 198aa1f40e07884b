"""The injector on stdio. It ends as its server does, so a client takes it for that server."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, NoReturn

from .plan import NOISE, Hit, Plan, Server, is_answer, later, parse

# How long the last answers of a server that has ended may take. Its child can hold the pipe open.
_LAST_ANSWERS_SECONDS = 1


class _Relay:
    def __init__(self, plan: Plan, server: Server) -> None:
        self._plan, self._server = plan, server
        # By a request's id, what is to happen to its answer.
        self._hits: dict[str, Hit] = {}
        self._writing = threading.Lock()

    def carry_requests(self, to_server: IO[bytes]) -> None:
        with suppress(OSError), to_server:
            for line in sys.stdin.buffer:
                hit = self._plan.hit_for(message := parse(line), time.time())
                if hit is None:
                    pass
                elif hit.kind == "kill_before":
                    self._die()
                elif hit.kind == "freeze":
                    self._server.freeze(hit.seconds)
                else:
                    self._hits[str(message["id"])] = hit
                self._plan.note("message", message=message)
                to_server.write(line)
                to_server.flush()

    def carry_answers(self, from_server: IO[bytes]) -> None:
        for line in from_server:
            message: Any = parse(line) if self._hits else None
            match self._hits.pop(str(message["id"]), None) if is_answer(message) else None:
                case Hit("kill_after"):
                    self._die()
                case Hit("cut"):
                    self._write(line[: len(line) // 2])
                    self._die()
                case Hit("delay", seconds):
                    later(seconds, self._write, line)
                case Hit("noise"):
                    self._write(NOISE + b"\n" + line)
                case None:
                    self._write(line)

    def _write(self, data: bytes) -> None:
        with self._writing, suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def _die(self) -> NoReturn:
        self._server.kill()
        _end_as(-signal.SIGKILL)


def _end_as(status: int) -> NoReturn:
    if status < 0:
        with suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(abs(status))


def main(orders: dict[str, Any], command: Sequence[str]) -> None:
    try:
        server = Server(
            plan := Plan(orders), command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    except OSError as error:
        sys.exit(f"The fault injector cannot start: {error}")
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, lambda number, _: server.signal(number))
    relay, process = _Relay(plan, server), server.process
    threading.Thread(target=relay.carry_requests, args=[process.stdin], daemon=True).start()
    answers = threading.Thread(target=relay.carry_answers, args=[process.stdout], daemon=True)
    answers.start()
    status = process.wait()
    answers.join(_LAST_ANSWERS_SECONDS)
    server.kill()
    _end_as(status)
