"""The stdio transport: one JSON message a line."""

import json
import sys
from typing import NoReturn

from .protocol import Json
from .server import Server
from .session import Session


def serve_stdio(server: Server) -> NoReturn:
    process = server.process
    encode = json.JSONEncoder(separators=(",", ":")).encode

    def send(message: Json) -> None:
        process.stall_if_hung()
        process.write_stdout(f"{encode(message)}\n".encode())

    session = Session(server, send)
    for line in sys.stdin.buffer:
        if not line.isspace():
            session.receive(line, send)
    process.stall_if_hung()
    if server.script.ignore_eof:
        process.linger()
    process.exit(0)
