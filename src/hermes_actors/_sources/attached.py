"""An agent that has dialled in to offer its tools. The source lasts as long as the socket."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import trio

from .._calls.call import Call
from .._calls.destination import Attempt, Send
from .._calls.outcome import Outcome
from .._catalog.definitions import OfferedTool
from .._config.models import Sampling, Server
from .._protocol.attachment import Socket
from .._protocol.outbox import Outbox
from .mcp.adapter import Adapter
from .mcp.instance import Instance
from .mcp.lifecycle import Event
from .mcp.session import Session, Transport
from .mcp.spec import Spec
from .own_tools import send_to_toolbox, with_own_policy
from .services import Services

# Sooner than for a server, since only a new dial can follow a socket that has silently died.
_KEEPALIVE_SECONDS = 30


def attached_source(agent: str, socket: Socket, services: Services) -> Instance:
    sampling = Sampling(enabled=False)
    server = Server(
        name=agent,
        keepalive_interval=_KEEPALIVE_SECONDS,
        sampling=sampling,
        connection="shared",
        keeps_state=False,
    )
    return Instance(Spec(server), services, _AttachedAdapter(socket))


class _AttachedAdapter(Adapter):
    """Carries one session over the socket that the agent has opened."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._is_spent = False

    def transport(self, server: Server) -> Transport:
        return Transport(open=self._open)

    def adapt(self, tool: OfferedTool) -> OfferedTool:
        return with_own_policy(tool)

    def send(self, send: Send, call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        return send_to_toolbox(send, call, attempt)

    @asynccontextmanager
    async def _open(self, session: Session) -> AsyncIterator[None]:
        async def watch() -> None:
            await self._socket.closed.wait()
            session.close("has detached", Event.REPLACED)  # That is no outage.

        if self._is_spent:  # A socket carries one session. The agent will dial again.
            await trio.sleep_forever()
        self._is_spent = True
        session.attach(outbox := Outbox(session.max_message_bytes))
        try:
            async with session.log.writing(), trio.open_nursery() as nursery:
                self._socket.carry(outbox, session.receive)
                nursery.start_soon(watch)
                yield
                nursery.cancel_scope.cancel()
        finally:
            session.close("has detached")
            self._socket.closed.set()
