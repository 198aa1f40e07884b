"""Carrying lines between the client and whichever shared gateway there is."""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from ..._config.locating import locate
from ..._errors import GatewayError, Unavailable
from ..._home import find_home
from ..._wire.codec import Json, decode, encode
from ..._wire.framing import LineSplitter
from ..._wire.pipes import Stdio, claim_stdio, read_some, write_all
from .finding import Finder
from .memory import Memory

_LOOK_SECONDS = 1
_GRACE_AFTER_EOF = 3
# The gateway enforces its own limit. This one only keeps an endless line out of memory.
_MAX_LINE_BYTES = 1024**3


def connect(config: Path | None, agent: str | None) -> None:
    path = locate(config, os.environ, None).path
    assert path is not None
    with claim_stdio() as client:
        if (refusal := trio.run(_Link(Finder(find_home(), path, agent), client).run)) is not None:
            raise refusal


class _Link:
    def __init__(self, finder: Finder, client: Stdio) -> None:
        self._finder = finder
        self._client = client
        self._memory = Memory()
        self._gateway: trio.socket.SocketType | None = None
        self._is_wanted = trio.Event()
        self._all_answered = trio.Event()
        self._writing_down, self._writing_up = trio.Lock(), trio.Lock()

    async def run(self) -> GatewayError | None:
        """Return the reason if there is no gateway to begin with."""
        try:
            self._gateway = await self._finder.dial_or_start()
        except GatewayError as error:
            return error
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_gateways)
            await _each_line(self._client.input, self._send_up)
            self._client.ended.set()
            with trio.move_on_after(_GRACE_AFTER_EOF):
                if self._memory.awaits_answers:
                    await self._all_answered.wait()
            nursery.cancel_scope.cancel()
        return None

    async def _send_up(self, line: bytes) -> None:
        async with self._writing_up:
            data = _through(self._memory.from_client, line)
            if self._gateway is not None:
                with suppress(trio.ClosedResourceError):
                    await write_all(self._gateway.fileno(), data)
            elif self._memory.awaits_answers:  # It is among those that the next one is sent.
                self._is_wanted.set()

    async def _send_down(self, line: bytes) -> None:
        await self._write_down(_through(self._memory.from_gateway, line))
        if self._client.ended.is_set() and not self._memory.awaits_answers:
            self._all_answered.set()

    async def _write_down(self, data: bytes) -> None:
        async with self._writing_down:
            await write_all(self._client.output, data)

    async def _follow_gateways(self) -> None:
        while True:
            assert self._gateway is not None
            with self._gateway:
                await _each_line(self._gateway.fileno(), self._send_down)
                self._gateway, lost = None, self._memory.on_loss()
            await self._write_down(_lines(lost))
            gateway = await self._next_gateway()
            await self._write_down(_lines(self._memory.news()))
            await self._writing_up.acquire()
            self._gateway = gateway
            try:
                await write_all(gateway.fileno(), _lines(self._memory.replay()))
            finally:
                self._writing_up.release()

    async def _next_gateway(self) -> trio.socket.SocketType:
        """One is started only for a request, or `stop` would stop nothing."""
        while True:
            self._is_wanted = trio.Event()
            try:
                if self._memory.awaits_answers:
                    return await self._finder.dial_or_start()
                if (gateway := await self._finder.dial()) is not None:
                    return gateway
            except GatewayError as error:
                refusal = Unavailable(f"The call was not sent: there is no gateway. {error}")
                await self._write_down(_lines(self._memory.give_up(refusal)))
            with trio.move_on_after(_LOOK_SECONDS):
                await self._is_wanted.wait()


async def _each_line(descriptor: int, take: Callable[[bytes], Awaitable[None]]) -> None:
    splitter = LineSplitter(_MAX_LINE_BYTES)
    while chunk := await read_some(descriptor):
        for line in splitter.feed(chunk):
            if isinstance(line, bytes):
                await take(line)


def _through(translate: Callable[[Any], Any], line: bytes) -> bytes:
    """What is not JSON, or is not changed, passes as it came."""
    try:
        message = decode(line)
    except ValueError:
        return line + b"\n"
    if (translated := translate(message)) is None:
        return b""
    return (line if translated is message else encode(translated)) + b"\n"


def _lines(messages: Iterable[Json]) -> bytes:
    return b"".join(encode(message) + b"\n" for message in messages)
