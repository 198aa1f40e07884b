"""Carrying lines between the client and whichever shared gateway there is."""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import trio

from ..._config.hosts.locating import locate
from ..._errors import CHECK_ITS_EFFECT, GatewayError, OutcomeUnknown, RpcError, Unavailable
from ..._fronts.frames import parse_frame, refuse_unreadable
from ..._home import find_home
from ..._platform.pipes import Stdio, claim_stdio, read_lines, write_lines
from ..._protocol.codec import Json, encode
from ..._protocol.framing import Fragment, LineSplitter
from ..._protocol.payloads import decode_own_message
from ..lookup import given_store, join_running_replica
from ..options import AgentOption, ConfigOption, StoreOption
from .finding import Finder
from .memory import Memory

_LOOK_SECONDS = 1
_GRACE_AFTER_EOF = 3
_LAST_WRITE_SECONDS = 30
# The gateway enforces its own limit. This one only keeps an endless line out of memory.
_MAX_LINE_BYTES = 1024**3


def connect(
    config: ConfigOption = None, agent: AgentOption = None, store: StoreOption = None
) -> None:
    join_running_replica(config)
    is_pushed = config is None and given_store() is not None
    path = None if is_pushed else locate(config, os.environ, None).path
    with claim_stdio() as client:
        failure = trio.run(_Link(Finder(find_home(), path, agent), client).run)
    if failure is not None:
        raise failure


class _Link:
    """Carries one client's messages, and moves to the next gateway when one ends."""

    def __init__(self, finder: Finder, client: Stdio) -> None:
        self._finder = finder
        self._client = client
        self._memory = Memory()
        self._gateway: trio.socket.SocketType | None = None
        self._is_wanted = trio.Event()
        self._all_answered = trio.Event()
        self._carrying = trio.CancelScope()
        self._failure: GatewayError | None = None
        self._writing_down, self._writing_up = trio.Lock(), trio.Lock()

    async def run(self) -> GatewayError | None:
        """Return what went wrong, if anything did."""
        try:
            self._gateway = await self._finder.dial_or_start()
        except GatewayError as error:
            return error
        with self._carrying:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._follow_gateways, nursery)
                await _each_line(self._client.input, self._send_up, to_the_end=True)
                await self._see_the_client_off()
        return self._failure

    async def _see_the_client_off(self) -> None:
        self._client.ended.set()
        with trio.move_on_after(_GRACE_AFTER_EOF):
            if self._memory.awaits_answers:
                await self._all_answered.wait()
        self._carrying.deadline = trio.current_time() + _LAST_WRITE_SECONDS
        self._failure = GatewayError(f"the last answers were not read in {_LAST_WRITE_SECONDS} s")
        async with self._writing_down:
            lost = OutcomeUnknown(
                f"The client hung up before the answer. The call {CHECK_ITS_EFFECT}"
            )
            await write_lines(self._client.output, _lines(self._memory.give_up(lost)))
            self._failure = None
            self._carrying.cancel()

    async def _send_up(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            message = parse_frame(line)
        except RpcError as error:  # It is answered here, since there may be no gateway just now.
            refusal, message = refuse_unreadable(line, error)
            await self._write_down(_lines([refusal]))
            if message is None:
                return
            line = encode(message)
        async with self._writing_up:
            lines = _through(self._memory.from_client, message, line)
            if self._gateway is not None:
                with suppress(trio.ClosedResourceError):
                    await write_lines(self._gateway.fileno(), lines)
            elif self._memory.awaits_answers:  # The next gateway gets it in the replay.
                self._is_wanted.set()

    async def _send_down(self, line: bytes) -> None:
        await self._write_down(_through(self._memory.from_gateway, decode_own_message(line), line))
        if self._client.ended.is_set() and not self._memory.awaits_answers:
            self._all_answered.set()

    async def _write_down(self, lines: list[bytes]) -> None:
        async with self._writing_down:
            _, is_whole = await write_lines(self._client.output, lines)
            if not is_whole:
                self._carrying.cancel()

    async def _follow_gateways(self, nursery: trio.Nursery) -> None:
        while True:
            assert self._gateway is not None
            with self._gateway:
                await _each_line(self._gateway.fileno(), self._send_down)
                self._gateway, lost = None, self._memory.on_loss()
            await self._write_down(_lines(lost))
            gateway = await self._next_gateway()
            await self._write_down(_lines(self._memory.news()))
            await nursery.start(self._replay, gateway)

    async def _replay(
        self, gateway: trio.socket.SocketType, *, task_status: trio.TaskStatus[None]
    ) -> None:
        """This needs its own task, since a gateway stops reading while its answers are unread."""
        async with self._writing_up:
            self._gateway, lines = gateway, _lines(self._memory.replay())
            task_status.started()
            with suppress(trio.ClosedResourceError):
                await write_lines(gateway.fileno(), lines)

    async def _next_gateway(self) -> trio.socket.SocketType:
        """Wait for a gateway. Only a request starts one, or `stop` would be undone at once."""
        while True:
            self._is_wanted = trio.Event()
            try:
                if self._memory.awaits_answers:
                    return await self._finder.dial_or_start()
                if (gateway := await self._finder.dial()) is not None:
                    return gateway
            except GatewayError as error:
                refusal = Unavailable(f"The call was not sent: no gateway takes it. {error}")
                await self._write_down(_lines(self._memory.give_up(refusal)))
            with trio.move_on_after(_LOOK_SECONDS):
                await self._is_wanted.wait()


async def _each_line(
    descriptor: int, take: Callable[[bytes], Awaitable[None]], *, to_the_end: bool = False
) -> None:
    """Pass on each line. A last one with no newline counts only if we read `to_the_end`.

    A client may leave its last newline out, whereas a gateway that does so was cut off.
    """

    async def take_each(lines: list[bytes | Fragment]) -> None:
        for line in lines:
            if isinstance(line, bytes):
                await take(line)

    await read_lines(descriptor, splitter := LineSplitter(_MAX_LINE_BYTES), take_each)
    if to_the_end:
        await take_each(splitter.flush())


def _through(translate: Callable[[Any], Any], message: Any, line: bytes) -> list[bytes]:
    """A message that is not changed passes as the line that it came in."""
    if (translated := translate(message)) is None:
        return []
    return [line if translated is message else encode(translated)]


def _lines(messages: Iterable[Json]) -> list[bytes]:
    return list(map(encode, messages))
