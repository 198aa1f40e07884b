"""The control socket: JSON-RPC lines on a Unix socket that only the owner can open."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Never

import trio
from attrs import frozen

from .._errors import CONFIG_ERROR, ConfigError, RpcError
from .._platform.pipes import open_pump
from .._protocol.codec import Json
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
