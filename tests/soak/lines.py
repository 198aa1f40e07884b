"""JSON messages on a stream, one to a line."""

import json
from contextlib import suppress

import trio


def line_sender(stream):
    async def send(message):
        async with lock:
            await stream.send_all(json.dumps(message).encode() + b"\n")

    lock = trio.Lock()
    return send


async def each_message(stream):
    unfinished = b""
    with suppress(trio.BrokenResourceError):
        while chunk := await stream.receive_some():
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                yield json.loads(line)
