"""`/ws`: MCP over a WebSocket, one message to a frame."""

import trio

from ..._config.live import Badge
from ..._wire.framing import Fragment
from ..._wire.outbox import Outbox
from ..client import Client
from ..frames import receive_frame
from ..router import Router
from .exchange import Exchange

_GOING_AWAY = 1001


async def serve_websocket(exchange: Exchange, router: Router, badge: Badge) -> None:
    outbox, limit = Outbox(), router.settings.max_message_bytes

    async def write() -> None:
        while await outbox.wait_for_messages():
            for data in outbox.take()[0]:
                await exchange.send({"type": "websocket.send", "text": data.decode()})
        await exchange.send({"type": "websocket.close", "code": _GOING_AWAY})
        nursery.cancel_scope.cancel()

    async def close_with_the_gateway() -> None:
        await router.closing.wait()
        await client.peer.wait_served()
        outbox.close()

    offered = exchange.scope["subprotocols"]
    await exchange.send(
        {"type": "websocket.accept", "subprotocol": "mcp" if "mcp" in offered else None}
    )
    async with trio.open_nursery() as nursery:
        client = Client(router, badge, outbox, nursery)
        nursery.start_soon(write)
        nursery.start_soon(close_with_the_gateway)
        with client.connected():
            while (message := await exchange.receive())["type"] != "websocket.disconnect":
                data = message.get("bytes") or (message.get("text") or "").encode()
                receive_frame(client.peer, data if len(data) <= limit else Fragment.of(data), limit)
                await outbox.wait_for_room()
        nursery.cancel_scope.cancel()
