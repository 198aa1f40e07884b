"""An agent that has dialled in to offer its tools. The source lasts as long as the socket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .._config.models import Sampling, Server
from .._protocol.attachment import Socket
from .._protocol.outbox import Outbox
from ..actors import Supervisor
from .mcp.session import Session
from .services import Services
from .toolbox_source import ToolboxSource

# Sooner than for a server, since only a new dial can follow a link that has silently died.
_KEEPALIVE_SECONDS = 30


class AttachedSource(ToolboxSource):
    def __init__(self, agent: str, socket: Socket, services: Services, parent: Supervisor) -> None:
        server = Server(
            name=agent,
            transport="stdio",
            keepalive_interval=_KEEPALIVE_SECONDS,
            sampling=Sampling(enabled=False),
        )
        super().__init__(server, services, parent)
        self.socket = socket
        self._is_spent = False

    @asynccontextmanager
    async def open_transport(self, session: Session) -> AsyncIterator[None]:
        async def watch() -> None:
            await self.socket.closed.wait()
            session.is_replaced = True  # That is no outage.
            session.close("has detached")

        if self._is_spent:  # A socket carries one session. The agent will dial again.
            await trio.sleep_forever()
        self._is_spent = True
        session.attach(outbox := Outbox(session.max_message_bytes))
        try:
            async with session.log.writing(), trio.open_nursery() as nursery:
                self.socket.carry(outbox, session.receive)
                nursery.start_soon(watch)
                yield
                nursery.cancel_scope.cancel()
        finally:
            session.close("has detached")
            self.socket.closed.set()
