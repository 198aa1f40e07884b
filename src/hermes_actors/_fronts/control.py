"""The control socket: JSON-RPC lines on a Unix socket that only the owner can open."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Never

import trio
from attrs import frozen

from .._errors import CONFIG_ERROR, ConfigError, RpcError
from .._platform.pipes import read_some, write_lines
from .._protocol.codec import Json
from .._protocol.framing import LineSplitter
from .._protocol.jsonrpc import INTERNAL_ERROR
from .._protocol.outbox import Outbox
from .._protocol.peer import Incoming, Peer
from .._protocol.requests import Request
from .._store.engines.connection import StoreError
from ..actors import Context
from .frames import receive_frame
from .unix import serve_unix

Serve = Callable[[str, Json], Awaitable[Json]]


async def control_front(ctx: Context[Never], path: Path, serve: Serve, limit: int) -> None:
    await serve_unix(ctx, path, partial(_converse, _Handler(serve), limit))


async def _converse(handler: "_Handler", limit: int, connection: trio.socket.SocketType) -> None:
    outbox, splitter = Outbox(), LineSplitter(limit)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_lines, outbox, connection.fileno())
        peer = Peer(handler, outbox, nursery)
        while chunk := await read_some(connection.fileno()):
            for line in splitter.feed(chunk):
                receive_frame(peer, line, limit)
        nursery.cancel_scope.cancel()


@frozen
class _Handler:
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
