"""The control socket: JSON-RPC lines on a Unix socket that only the owner can open."""

import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Never

import trio
from attrs import frozen

from .._errors import CONFIG_ERROR, ConfigError, RpcError
from .._home import draft_of, short_path
from .._store.connection import StoreError
from .._wire.codec import Json
from .._wire.framing import LineSplitter
from .._wire.jsonrpc import INTERNAL_ERROR
from .._wire.outbox import Outbox
from .._wire.peer import Incoming, Peer
from .._wire.pipes import read_some, write_lines
from .._wire.requests import Request
from ..actors import Context
from .frames import receive_frame

logger = logging.getLogger(__name__)

Serve = Callable[[str, Json], Awaitable[Json]]


async def control_front(ctx: Context[Never], path: Path, serve: Serve, limit: int) -> None:
    await serve_unix(ctx, path, partial(_converse, _Handler(serve), limit))


async def serve_unix(
    ctx: Context[Never], path: Path, converse: Callable[[trio.socket.SocketType], Awaitable[None]]
) -> None:
    async def serve(connection: trio.socket.SocketType) -> None:
        with connection:
            await converse(connection)

    with trio.socket.socket(trio.socket.AF_UNIX) as listener:
        try:
            # The path never goes missing in a restart, which `connect` would take for our end.
            draft = draft_of(path)
            await trio.Path(draft).unlink(missing_ok=True)
            with short_path(draft) as address:
                await listener.bind(address)
            os.chmod(draft, 0o600)
            listener.listen()
            os.rename(draft, path)
        except OSError as error:
            logger.warning("No command can reach this gateway: %s: %s", path, error.strerror)
            return
        ctx.ready()
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    connection, _ = await listener.accept()
                except OSError:  # Out of descriptors, for now.
                    await trio.sleep(1)
                else:
                    nursery.start_soon(serve, connection)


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
