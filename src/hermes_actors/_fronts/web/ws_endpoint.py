"""`/ws`: MCP over a WebSocket, one message to a frame."""

import trio

from ..._config.live import Principal
from ..._protocol.outbox import Outbox
from ..backend import Backend
from ..client import Client
from ..frames import receive_frame
from .exchange import Exchange

_GOING_AWAY = 1001


async def serve_websocket(exchange: Exchange, backend: Backend, principal: Principal) -> None:
    outbox, limit = Outbox(), backend.settings.max_message_bytes

    async def write() -> None:
        await websocket.send_frames(outbox)
        await websocket.close(_GOING_AWAY)
        nursery.cancel_scope.cancel()

    async def close_with_the_gateway() -> None:
        await backend.closing.wait()
        await client.peer.wait_served()
        outbox.close()

    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        client = Client(backend, principal, outbox, nursery)
        nursery.start_soon(write)
        nursery.start_soon(close_with_the_gateway)
        with client.connected():
            while (frame := await websocket.receive_frame(limit)) is not None:
                receive_frame(client.peer, frame, limit)
                await outbox.wait_for_room()
        nursery.cancel_scope.cancel()
