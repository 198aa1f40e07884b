"""A client that forgives nothing, to see the faulty server's very bytes."""

import itertools
import json
from contextlib import contextmanager
from select import select
from subprocess import PIPE, Popen

ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class BareClient:
    def __init__(self, process):
        self.process = process
        self._ids = itertools.count(1)

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def send(self, method, **params):
        request_id = next(self._ids)
        self.write(id=request_id, method=method, params=params)
        return request_id

    def call(self, tool, **arguments):
        meta = {"progressToken": "token"}
        return self.send("tools/call", name=tool, arguments=arguments, _meta=meta)

    def cancel(self, request_id):
        self.write(method="notifications/cancelled", params={"requestId": request_id})

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def request(self, method, **params):
        self.send(method, **params)
        return self.receive()

    def shake_hands(self):
        self.request("initialize", protocolVersion="2025-11-25", capabilities={})
        self.write(method="notifications/initialized")

    def is_silent(self):
        """Whether stdout stays open and empty for a while."""
        readable, _, _ = select([self.process.stdout], [], [], 0.3)
        return not readable


@contextmanager
def spawn(server, *, handshake=True):
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0}
    with Popen(server.command, start_new_session=True, **pipes) as process:
        try:
            client = BareClient(process)
            if handshake:
                client.shake_hands()
            yield client
        finally:
            process.kill()
