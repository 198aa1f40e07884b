"""A Unix socket that only the owner can open."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Never

import trio

from .._platform.sockets import listen_unix
from ..actors import Context

logger = logging.getLogger(__name__)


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
                except OSError:  # Out of descriptors, for now.
                    await trio.sleep(1)
                else:
                    nursery.start_soon(serve, connection)
