"""The front for the client that started us."""

from typing import Never

import trio

from .._config.live import Badge
from .._wire.framing import LineSplitter
from .._wire.outbox import Outbox
from .._wire.pipes import Stdio, read_some, write_lines
from ..actors import Context
from .client import Client
from .frames import receive_frame
from .router import Router

_FLUSH_SECONDS = 2


async def stdio_front(ctx: Context[Never], router: Router, badge: Badge, stdio: Stdio) -> None:
    ctx.ready()
    await serve_pipes(router, badge, stdio)


async def serve_pipes(router: Router, badge: Badge, stdio: Stdio) -> None:
    """Serve until stopped. `stdio.ended` is set when the client has no more to say, or is gone."""
    outbox = Outbox()
    # Protects the answers that are still queued when we stop. It is given a deadline then.
    writing = trio.CancelScope(shield=True)

    async def write() -> None:
        with writing:
            await write_lines(outbox, stdio.output)
        outbox.close()
        stdio.ended.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        try:
            async with trio.open_nursery() as requests:
                client = Client(router, badge, outbox, requests)
                with client.connected():
                    await _read(stdio.input, client, outbox, router.settings.max_message_bytes)
                    stdio.ended.set()
                    await trio.sleep_forever()
        finally:
            outbox.close()
            writing.deadline = trio.current_time() + _FLUSH_SECONDS


async def _read(fd: int, client: Client, outbox: Outbox, limit: int) -> None:
    splitter = LineSplitter(limit)
    while chunk := await read_some(fd):
        for line in splitter.feed(chunk):
            receive_frame(client.peer, line, limit)
        await outbox.wait_for_room()
    for line in splitter.flush():
        receive_frame(client.peer, line, limit)
    await trio.lowlevel.checkpoint()  # Let the last requests begin, so that they are waited for.
