"""The two fronts on Unix sockets, which only the owner can open.

The control socket takes the owner's commands, as lines of JSON-RPC.

The other is for `connect` links. A link sends one line that says who and where it is, and gets one
back. After that it speaks MCP, as on stdio.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Never

import msgspec
import trio
from attrs import frozen

from .._config.live import Principal
from .._config.models import Place
from .._errors import CONFIG_ERROR, ConfigError, RpcError
from .._in_flight import InFlight
from .._platform.pipes import Stdio, open_pump, read_line, write_all
from .._platform.sockets import listen_unix
from .._protocol.codec import Json, decode, encode
from .._protocol.framing import MAX_GREETING_BYTES
from .._protocol.jsonrpc import INTERNAL_ERROR
from .._protocol.outbox import Outbox
from .._protocol.peer import Incoming, Peer
from .._protocol.requests import Request
from .._sources.clients import Arrival
from .._store.engines.connection import StoreError
from ..actors import Context
from .backend import Backend
from .frames import receive_frame
from .stdio import serve_pipes

logger = logging.getLogger(__name__)

_GREETING_SECONDS = 10
_ADVICE = "If the file was just edited, run `hermes-actors reload`."

Serve = Callable[[str, Json], Awaitable[Json]]


async def serve_unix(
    ctx: Context[Never], path: Path, converse: Callable[[trio.socket.SocketType], Awaitable[None]]
) -> None:
    """Run `converse` on each connection. If the socket cannot be made, warn and return."""

    async def serve(connection: trio.socket.SocketType) -> None:
        with connection:
            await converse(connection)

    try:
        listener = trio.socket.from_stdlib_socket(listen_unix(path))
    except OSError as error:
        logger.warning("No command can reach this gateway: %s: %s", path, error.strerror)
        return
    with listener:
        ctx.ready()
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    connection, _ = await listener.accept()
                except OSError:  # We are out of descriptors, which may pass.
                    await trio.sleep(1)
                else:
                    nursery.start_soon(serve, connection)


async def control_front(ctx: Context[Never], path: Path, serve: Serve, limit: int) -> None:
    await serve_unix(ctx, path, partial(_converse, _Handler(serve), limit))


async def _converse(handler: "_Handler", limit: int, connection: trio.socket.SocketType) -> None:
    outbox, fd = Outbox(), connection.fileno()
    async with open_pump(fd, fd, outbox, limit) as pump, trio.open_nursery() as requests:
        await pump.read(partial(receive_frame, Peer(handler, outbox, requests), limit=limit))
        requests.cancel_scope.cancel()


@frozen
class _Handler:
    """Answers the owner's commands, and turns their failures into JSON-RPC errors."""

    serve: Serve

    async def on_request(self, request: Incoming) -> Json:
        try:
            return await self.serve(request.method, request.params)
        except ConfigError as error:
            raise RpcError(CONFIG_ERROR, str(error)) from None
        except StoreError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        pass

    def on_invalid(self, message: object) -> bool:
        return True


class _Greeting(msgspec.Struct):
    """A link's first line."""

    folder: str
    env: dict[str, str]
    agent: str | None = None
    source: str | None = None
    pid: int | None = None
    stateful: tuple[str, ...] = ()


class LinkFront:
    """Serves `connect` links, and counts them so that an idle gateway can end."""

    def __init__(self, backend: Backend, find_principal: Callable[[str | None], Principal]) -> None:
        self.links = InFlight()
        self.arrivals = 0
        self._backend = backend
        self._find_principal = find_principal

    async def run(self, ctx: Context[Never], path: Path) -> None:
        await serve_unix(ctx, path, self._serve)

    async def _serve(self, connection: trio.socket.SocketType) -> None:
        self.arrivals += 1
        with self.links:
            if (greeting := await self._greet(connection.fileno())) is not None:
                pipes, (principal, arrival) = (
                    Stdio(connection.fileno(), connection.fileno()),
                    greeting,
                )
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(serve_pipes, self._backend, principal, pipes, arrival)
                    await pipes.ended.wait()
                    nursery.cancel_scope.cancel()

    async def _greet(self, descriptor: int) -> tuple[Principal, Arrival] | None:
        with trio.move_on_after(_GREETING_SECONDS), suppress(ValueError):
            line = await read_line(descriptor, MAX_GREETING_BYTES + 1)
            try:
                said = msgspec.convert(decode(line), _Greeting)
                principal = self._find_principal(said.agent)
            except msgspec.ValidationError:
                error = "This link is of another version than the gateway. Restart its client."
            except ConfigError as unknown:
                error = f"{unknown} {_ADVICE}"
            else:
                await write_all(descriptor, b"{}\n")
                place = Place(Path(said.folder), said.env)
                return principal, Arrival(
                    place=place,
                    source=said.source,
                    pid=said.pid,
                    stateful=said.stateful,
                    is_link=True,
                )
            await write_all(descriptor, encode({"error": error}) + b"\n")
        return None
