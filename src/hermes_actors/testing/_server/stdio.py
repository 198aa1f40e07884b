"""The stdio transport: one JSON message a line."""

import sys
from typing import NoReturn

from .link import Link
from .process import Process
from .protocol import Json, encode, parse
from .server import Server
from .session import Session


class _Stdout(Link):
    def __init__(self, process: Process) -> None:
        self._process = process

    def send(self, message: Json) -> None:
        self._process.stall_if_hung()
        self._process.write_stdout(f"{encode(message)}\n".encode())


def serve_stdio(process: Process) -> NoReturn:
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
