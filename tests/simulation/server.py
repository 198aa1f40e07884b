"""A server at the other end of a session in memory. It loses, delays and dies as the dice say."""

from contextlib import asynccontextmanager

import trio

from hermes_actors._protocol.codec import decode, encode
from hermes_actors._protocol.outbox import Outbox

TOOLS = ("send", "held", "queued")
# This is longer than a call's timeout.
LATE_SECONDS = 0.9
_SETUP = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": it, "inputSchema": {"type": "object"}} for it in TOOLS]},
    "ping": {},
}


class Server:
    """What it has received goes on after its gateway's death, as on another machine."""

    def __init__(self, session, gateway):
        self._session, self._gateway, self._world = session, gateway, gateway.world
        self._cancelled = set()
        self._is_dead = False

    async def read(self, outbox):
        while await outbox.wait_for_messages():
            self._gateway.step()
            if self._gateway.is_dead:
                return
            [data], _ = outbox.take()
            self._take(decode(data))
            self._gateway.step()

    def _take(self, message):
        match message:
            case {"method": "tools/call", "id": number, "params": {"_meta": {"tag": tag}}}:
                self._world.received[tag] = self._world.is_on_record(tag)
                if not self._world.happens("lost request"):
                    self._world.nursery.start_soon(self._work, number, tag)
            case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                if self._world.dice.random() < 0.5:  # Half of all servers take no notice.
                    self._cancelled.add(number)
            case {"method": method, "id": number} if method in _SETUP:
                self._answer({"id": number, "result": _SETUP[method]})
            case {"id": number}:
                self._answer({"id": number, "error": {"code": -32601, "message": "Unknown"}})

    async def _work(self, number, tag):
        world = self._world
        await trio.sleep(world.dice.choice([0, 0.001, 0.05]))
        if self._has_stopped(number):
            return
        world.runs.append(tag)
        world.on_run(tag)
        is_late = world.happens("late answer")
        await trio.sleep(LATE_SECONDS if is_late else world.dice.choice([0, 0.001, 0.05, 0.5]))
        if not self._has_stopped(number) and not world.happens("lost answer"):
            self._answer({"id": number, "result": {"content": [{"type": "text", "text": tag}]}})

    def _has_stopped(self, number):
        if not self._is_dead and self._world.happens("server death"):
            self._is_dead = True
            self._session.close("has died")
        return self._is_dead or number in self._cancelled

    def _answer(self, message):
        self._gateway.step()
        if not self._gateway.is_dead:
            self._session.receive(encode({"jsonrpc": "2.0", **message}))


@asynccontextmanager
async def open_server(session, gateway):
    session.attach(outbox := Outbox())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Server(session, gateway).read, outbox)
        yield
        nursery.cancel_scope.cancel()
