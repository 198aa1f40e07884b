"""The front for the client that started us."""

from functools import partial
from typing import Never

import trio

from .._config.live import Principal
from .._errors import CHECK_ITS_EFFECT, RpcError
from .._platform.pipes import Stdio, open_pump
from .._platform.readers import has_lost_its_reader
from .._protocol.jsonrpc import INTERNAL_ERROR
from .._protocol.outbox import Outbox
from .._sources.clients import Arrival
from ..actors import Context
from .backend import Backend
from .conversation import Conversation
from .frames import receive_frame

_FLUSH_SECONDS = 2
_LOOK_SECONDS = 0.05
_CUT_OFF = f"The request was cut off inside the gateway. It {CHECK_ITS_EFFECT}"


async def stdio_front(
    ctx: Context[Never], backend: Backend, principal: Principal, stdio: Stdio, arrival: Arrival
) -> None:
    ctx.ready()
    await serve_pipes(backend, principal, stdio, arrival, stays_open=True)


async def serve_pipes(
    backend: Backend,
    principal: Principal,
    stdio: Stdio,
    arrival: Arrival | None = None,
    stays_open: bool = False,
) -> None:
    """Serve one client until cancelled, and set `stdio.ended` when it hangs up.

    A pipe that `stays_open` after we crash would leave its client waiting, so the requests that
    the crash cuts off are answered with an error.
    """

    def on_broken() -> None:
        if not outbox.closed:  # Otherwise it is we who end, and perhaps only to restart.
            outbox.close()
            if stays_open:  # A link's input ends too, and its last lines say what was lost.
                stdio.ended.set()

    outbox, limit = Outbox(), backend.settings.max_message_bytes
    pumping = open_pump(
        stdio.input, stdio.output, outbox, limit, on_broken=on_broken, flush_seconds=_FLUSH_SECONDS
    )
    async with pumping as pump, trio.open_nursery() as requests:
        client = Conversation(backend, principal, outbox, requests, arrival=arrival)
        client.peer.cut_off = RpcError(INTERNAL_ERROR, _CUT_OFF) if stays_open else None
        with outbox.charged_to(backend.bytes_of(principal)), client.connected():
            await pump.read(partial(receive_frame, client.peer, limit=limit))
            for line in pump.unfinished():
                receive_frame(client.peer, line, limit)
            outbox.is_in_doubt = partial(has_lost_its_reader, stdio.output)
            await client.wait_begun()  # Otherwise the gateway would not wait for the last ones.
            stdio.ended.set()
            # A client may still read after the end of its requests, but a link never does.
            while stays_open and not outbox.is_in_doubt():  # noqa: ASYNC110 (Trio has no such wait.)
                await trio.sleep(_LOOK_SECONDS)
            outbox.lose_receipts()
            await trio.sleep_forever()
