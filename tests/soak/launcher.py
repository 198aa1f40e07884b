"""The gateway's process: the real `serve`, and beside it a socket for the soak's orders.

Run in the soak's folder for the gateway. The orders are JSON-RPC, one message to a line.
"""

import json
import logging
import os
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from hermes_actors import CallError, Gateway, RpcError, load_config
from hermes_actors._fronts.backend import Backend
from hermes_actors._fronts.unix import LinkFront
from hermes_actors._home import find_home
from hermes_actors._observe.redaction import Redactor
from hermes_actors._platform.pipes import claim_stdio
from hermes_actors._program.serving import serve
from hermes_actors.actors import Escalated
from tests.soak.bugs import Bugs, is_planted
from tests.soak.lines import each_message, line_sender
from tests.soak.probe import own_holdings

ORDERS = "orders.sock"
CONFIG = "gateway.json"


class Surprises(logging.Handler):
    """Collects the errors that the gateway logs, other than the bugs that we planted."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.texts = []

    def emit(self, record):
        error = record.exc_info[1] if record.exc_info else None
        if not is_planted(error):
            details = "".join(traceback.format_exception(error)) if error else ""
            self.texts.append(f"{record.getMessage()}\n{details}")


class Orders:
    def __init__(self, core, port):
        self._core, self._port = core, port
        self._gateway = Gateway(core, [])
        self._bugs = Bugs(self._gateway)
        self._surprises = Surprises()
        logging.getLogger().addHandler(self._surprises)

    async def addresses(self):
        store = self._core.store
        return {"port": self._port, "control": str(store.leases.socket_path(store.lease.id))}

    async def call(self, name, arguments):
        """As an embedding program makes it."""
        try:
            return await self._gateway.call(name, arguments)
        except CallError as error:
            details = {"code": error.code, "may_have_run": error.may_have_run}
            content = [{"type": "text", "text": str(error)}]
            return {"isError": True, "content": content, "_meta": {"hermes-actors/error": details}}

    async def pid(self, source):
        status = self._gateway.sources().get(source)
        return {"pid": status and status.pid}

    async def crash(self, path):
        return {"crashed": await self._bugs.crash(path)}

    async def crash_loop(self, path, times):
        return {"states": await self._bugs.crash_loop(path, times)}

    async def surprises(self):
        texts, self._surprises.texts = self._surprises.texts, []
        return {"texts": texts}

    async def holdings(self):
        return own_holdings()

    async def watch_the_tree(self):
        with self._gateway.events() as events:
            async for event in events:
                if isinstance(event, Escalated):
                    self._surprises.texts.append(repr(event))

    async def obey(self, stream):
        async def answer(request, scope):
            with scope:
                try:
                    reply = {"result": await getattr(self, request["method"])(**request["params"])}
                except RpcError as error:
                    reply = {"error": error.to_json()}
                except Exception as error:
                    logging.exception("%s raised", json.dumps(request))
                    reply = {"error": {"code": -32603, "message": repr(error)}}
                with trio.CancelScope(shield=True), suppress(trio.BrokenResourceError):
                    await send({"id": request["id"], **reply})
            del scopes[request["id"]]

        send, scopes = line_sender(stream), {}
        async with trio.open_nursery() as nursery:
            async for message in each_message(stream):
                if "id" in message:
                    scopes[message["id"]] = scope = trio.CancelScope()
                    nursery.start_soon(answer, message, scope)
                elif scope := scopes.get(message["params"]["requestId"]):
                    scope.cancel()
            nursery.cancel_scope.cancel()


async def add_links(core):
    """`serve` gives a gateway on stdio no links, and we want every front on one set of sources."""
    gateway_id = core.store.lease.id
    links = LinkFront(
        Backend(core.clients, core.calls, core.relay, core.sources.statuses, gateway_id),
        core.principal,
    )
    path = core.store.leases.link_path(gateway_id)
    await core.root.spawn(links.run, path, name="links", restart="transient")


async def take_orders(core, port):
    await add_links(core)
    orders = Orders(core, port)
    with trio.socket.socket(trio.socket.AF_UNIX) as sock:
        await sock.bind(ORDERS)
        sock.listen()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(orders.watch_the_tree)
            await trio.serve_listeners(orders.obey, [trio.SocketListener(sock)])


def main():
    logging.basicConfig(format="%(asctime)s %(message)s")
    load = partial(load_config, Path(os.getcwd(), CONFIG))
    config = load()
    with claim_stdio() as stdio:
        options = {"load": load, "watch": True, "stdio": stdio, "on_listening": take_orders}
        trio.run(partial(serve, config, find_home(), Redactor(config.secrets), **options))


if __name__ == "__main__":
    main()
