"""The calls of one front's client, and the faults that are the client's own."""

from functools import partial

import httpx2
import trio
import trio_websocket

from tests.support.client import RpcFailure

from .audit import HANG_SECONDS
from .chance import Chance
from .fronts import FRONTS, PLAIN

CONNECTION_ERRORS = (
    *(EOFError, OSError, trio.BrokenResourceError, trio.ClosedResourceError),
    *(httpx2.TransportError, trio_websocket.ConnectionClosed, trio_websocket.HandshakeError),
)
_IN_FLIGHT = 12
_LISTS = ("tools/list", "resources/list")


class Traffic:
    def __init__(self, front, gateway, audit, seed):
        self._front, self._gateway, self._audit = front, gateway, audit
        self._chance, self._mischief = Chance(seed, front), Chance(seed, f"faults of {front}")
        kinds = [(source, action) for source in gateway.sources for action in source.actions]
        self._deck = self._chance.deal(
            [*kinds, *[(None, it) for it in _LISTS if front not in PLAIN]]
        )

    async def run(self, stop):
        while not stop.is_set():
            began = trio.current_time()
            try:
                with trio.CancelScope() as connected:
                    connected.relative_deadline = HANG_SECONDS
                    async with FRONTS[self._front](self._gateway) as client:
                        connected.deadline = float("inf")
                        await self._converse(client, stop)
                if connected.cancelled_caught:
                    self._audit.find("hung call", f"the greeting on {self._front}")
            except* (*CONNECTION_ERRORS, RpcFailure, AssertionError) as errors:
                if not self._audit.was_hit(self._front, began):
                    self._audit.find("failure on an untouched front", f"{self._front}: {errors!r}")
            await trio.sleep(0.05)

    async def use(self, sources):
        """Make a call on each, so that this front's client has an instance of it running."""
        async with FRONTS[self._front](self._gateway) as client:
            perform = partial(self._perform, client)
            for source in sources:
                await self._audit.call(self._front, perform, source, source.actions[0])

    async def _converse(self, client, stop):
        room = trio.Semaphore(_IN_FLIGHT)
        async with trio.open_nursery() as mischief:
            mischief.start_soon(self._misbehave, client, mischief.cancel_scope, stop)
            async with trio.open_nursery() as calls:
                while not stop.is_set():
                    await room.acquire()
                    seconds = self._chance.choice([0, 0, 0.05, 0.3])
                    calls.start_soon(self._call, client, room, *next(self._deck), seconds)
                    await self._chance.pause(0.2)
            mischief.cancel_scope.cancel()

    async def _call(self, client, room, source, action, seconds):
        if source is None:
            await self._list(client, action)
        else:
            await self._audit.call(
                self._front, partial(self._perform, client), source, action, seconds
            )
        room.release()

    async def _perform(self, client, tool, arguments):
        method = "call" if self._front in PLAIN else "tools/call"
        try:
            return await client.request(method, name=tool, arguments=arguments)
        except RpcFailure as failure:
            if "Session not found. Send initialize" in str(failure):  # A server has other words.
                raise EOFError("the session is gone") from None
            raise

    async def _list(self, client, method):
        began = trio.current_time()
        with self._audit.in_flight(self._front), trio.move_on_after(HANG_SECONDS) as waiting:
            try:
                await client.request(method)
            except RpcFailure:
                if not self._audit.was_hit(self._front, began):
                    raise
        if waiting.cancelled_caught:
            self._audit.find("hung call", f"{method} through {self._front}")

    async def _misbehave(self, client, session, stop):
        """Cancel a few calls, and then vanish with the others in flight."""
        # A link is costly to start, and a gateway ends with its stdio client.
        patience = {"link": 5, "stdio": float("inf")}.get(self._front, 1)
        while True:
            await self._mischief.pause(8)
            await self._audit.wait_for_slow_calls(self._front)
            if stop.is_set():
                return
            if self._mischief.random() < 0.6 / patience:
                self._audit.count_fault("drop a client", self._front)
                session.cancel()
                return
            await self._cancel_a_write(client)

    async def _cancel_a_write(self, client):
        async def perform(tool, arguments):
            method = "call" if self._front in PLAIN else "tools/call"
            request_id = await client.start(method, name=tool, arguments=arguments)
            await self._mischief.pause(0.1)
            await client.cancel(request_id)
            self._audit.count_fault("cancel a call", self._front)
            scope.cancel()
            await trio.sleep_forever()

        source = self._mischief.choice(
            [it for it in self._gateway.sources if "write" in it.actions]
        )
        with trio.CancelScope() as scope:
            await self._audit.call(self._front, perform, source, "write", 0.3)
