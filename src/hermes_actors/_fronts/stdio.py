"""The front for the client that started us."""

from typing import Never

import trio

from .._config.live import Principal
from .._errors import CHECK_ITS_EFFECT, RpcError
from .._platform.pipes import Stdio, read_some, write_lines
from .._protocol.framing import LineSplitter
from .._protocol.jsonrpc import INTERNAL_ERROR
from .._protocol.outbox import Outbox
from ..actors import Context
from .backend import Backend
from .client import Client
from .frames import receive_frame

_FLUSH_SECONDS = 2
_CUT_OFF = f"The request was cut off inside the gateway. It {CHECK_ITS_EFFECT}"


async def stdio_front(
    ctx: Context[Never], backend: Backend, principal: Principal, stdio: Stdio
) -> None:
    ctx.ready()
    await serve_pipes(backend, principal, stdio, stays_open=True)


async def serve_pipes(
    backend: Backend, principal: Principal, stdio: Stdio, stays_open: bool = False
) -> None:
    """Serve until stopped. `stdio.ended` is set when the client has no more to say, or is gone.

    A pipe that `stays_open` after a crash would leave its client waiting, so that is answered.
    """
    outbox = Outbox()
    # Protects the answers that are still queued when we stop. It is given a deadline then.
    writing = trio.CancelScope(shield=True)

    async def write() -> None:
        with writing:
            await write_lines(outbox, stdio.output)
        if not outbox.closed:  # Otherwise it is we who end, and perhaps only to restart.
            outbox.close()
            stdio.ended.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        try:
            async with trio.open_nursery() as requests:
                client = Client(backend, principal, outbox, requests)
                client.peer.cut_off = RpcError(INTERNAL_ERROR, _CUT_OFF) if stays_open else None
                with client.connected():
                    await _read(stdio.input, client, outbox, backend.settings.max_message_bytes)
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
