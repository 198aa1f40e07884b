"""The faulty server's program.

It shares no code with the gateway, so that the two cannot agree on a mistake, and it imports
little, all from the standard library, so that a test can afford to start it many times.

`process` has the faults of the process, and `methods` and `tools` what is served. None of them
knows the transport, which hands each message to a `Session`. The stdio transport is here, and the
others start in `network`.
"""

import json
import sys
from typing import NoReturn

from .process import Listening, Process, Script
from .protocol import Json, encode, parse
from .server import Link, Server
from .session import Session

_FLAGS = ("--script=", "--listen=")


def main(argv: list[str]) -> None:
    # A long script comes in several arguments.
    script, listen = (
        "".join(word.removeprefix(flag) for word in argv if word.startswith(flag))
        for flag in _FLAGS
    )
    other_arguments = [word for word in argv if not word.startswith(_FLAGS)]
    process = Process(Script(**json.loads(script)), other_arguments)
    if not listen:
        _serve_stdio(process)
    from .network import serve_network  # It is slow to import, so stdio goes without.

    orders = json.loads(listen)
    serve_network(process, Listening(**orders["options"]), orders["port"], orders["path"])


class _Stdout(Link):
    """Writes one JSON message a line."""

    def __init__(self, process: Process) -> None:
        self._process = process

    def send(self, message: Json) -> None:
        self._process.stall_if_hung()
        self._process.write_stdout(f"{encode(message)}\n".encode())


def _serve_stdio(process: Process) -> NoReturn:
    process.start()
    stdout = _Stdout(process)
    session = Session(Server(process, on_network=False), stdout.send)
    for line in sys.stdin.buffer:
        if not line.isspace():
            process.stall_if_hung()
            message = parse(line)
            process.record("message", message=message)
            session.take(message, stdout)
    process.stall_if_hung()
    if process.script.ignore_eof:
        process.linger()
    process.exit(0)
