"""The console's one-time link, and a listener for it where the gateway has none."""

from contextlib import AsyncExitStack
from functools import partial

import trio

from ..._fronts.web import Guard, bind
from ..._fronts.web.console_endpoint import TICKET_SECONDS, Action, ConsoleEndpoint
from ..._gateway.core import Core
from ..._protocol.codec import Json
from ...actors import Supervisor
from . import actions, views

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Console:
    def __init__(self, core: Core, guard: Guard, fronts: Supervisor, stack: AsyncExitStack) -> None:
        logins = actions.Logins(core, fronts)
        api: dict[str, Action] = {
            "pulse": partial(views.pulse, core),
            "tree": partial(views.tree, core),
            "tools": partial(views.tools, core),
            "calls": partial(views.history, core),
            "approvals": partial(views.waiting, core),
            "restart": partial(actions.restart, core),
            "call": partial(actions.call, core),
            "decide": partial(actions.decide, core),
            "accept": partial(actions.accept_change, core),
            "logins": logins.look,
            "login": logins.begin,
            "login-answer": logins.answer,
        }
        self.guard = guard
        self.endpoint = ConsoleEndpoint(api, guard, core.config.settings)
        # One on which plain HTTP is served.
        self.listener: trio.SocketListener | None = None
        self._fronts = fronts
        self._stack = stack
        self._binding = trio.Lock()

    async def link(self) -> Json:
        async with self._binding:
            if self.listener is None:
                (listener,) = await bind("127.0.0.1", 0)
                self._stack.callback(listener.socket.close)
                with trio.CancelScope(shield=True):
                    await self._fronts.spawn(self.endpoint.run_alone, [listener], name="console")
                self.listener = listener
        host, port = self.listener.socket.getsockname()[:2]
        host = _LOOPBACK.get(host, host)
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        # After the #, it is in no request and so in no log.
        url = f"http://{place}/#enter={self.endpoint.issue_ticket()}"
        return {"url": url, "seconds": TICKET_SECONDS}
