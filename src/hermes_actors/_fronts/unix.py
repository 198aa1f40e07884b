"""A Unix socket that only the owner can open."""

import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Never

import trio

from .._home import draft_of, short_path
from ..actors import Context

logger = logging.getLogger(__name__)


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
