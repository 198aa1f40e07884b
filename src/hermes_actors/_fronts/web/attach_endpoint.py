"""`/attach`: a WebSocket on which the agent that dialled is the MCP server."""

from collections.abc import Callable
from typing import Protocol

import trio

from ..._config.live import Principal
from ..._config.models import Agent
from ..._protocol.attachment import Socket
from ..._protocol.framing import Fragment
from ..._protocol.outbox import Outbox
from .exchange import Exchange
from .requests import HttpRefusal


class Provision(Protocol):
    def refusal(self, agent: Agent) -> str | None:
        """Why this agent cannot offer tools, if that is so."""

    async def attach(self, principal: Principal, socket: Socket) -> None:
        """Return when the socket is closed."""


async def serve_provider(
    exchange: Exchange, provision: Provision, principal: Principal, limit: int
) -> None:
    async def read(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        while (frame := await websocket.receive_frame(limit)) is not None:
            receive(frame)
            await outbox.wait_for_room()
        socket.closed.set()

    def carry(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        if not socket.closed.is_set():
            nursery.start_soon(websocket.send_frames, outbox)
            nursery.start_soon(read, outbox, receive)

    if (refusal := provision.refusal(principal.agent)) is not None:
        raise HttpRefusal(403, refusal)
    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        await provision.attach(principal, socket := Socket(carry))
        nursery.cancel_scope.cancel()
    await websocket.close(socket.close_code)
