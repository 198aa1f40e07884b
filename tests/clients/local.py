"""Local clients: as real links, and inside the test's own gateway, whose clock can jump."""

import json
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import trio

from hermes_actors import load_config
from hermes_actors._config.models import Place
from hermes_actors._fronts.backend import Backend
from hermes_actors._fronts.conversation import Conversation
from hermes_actors._gateway.core import open_core
from hermes_actors._observe.redaction import Redactor
from hermes_actors._program.embedding import Gateway
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._sources.clients import Arrival
from tests.support.client import Client
from tests.support.gateway import open_program, write_config


def folder(parent, name):
    (path := parent / name).mkdir(parents=True, exist_ok=True)
    return path.resolve()


@asynccontextmanager
async def open_link(config, cwd, *flags, env=(), version="2025-11-25", **options):
    arguments = "connect", "--config", config, *flags
    async with open_program(*arguments, cwd=cwd, env=os.environ | dict(env)) as link:
        client = link.stdio_client(**options)
        client.greeting = await client.shake_hands(version)
        yield client


@asynccontextmanager
async def open_idle_gateway(rig, settings=None, /, **entries):
    """Like `rig.open`, but no server starts before a client has come, as under `connect`."""
    config = load_config(write_config(rig.folder, entries, **settings or {}))
    async with open_core(config, rig.home, Redactor(), is_eager=False, owns_process=False) as core:
        rig.gateway = Gateway(core, core.sources.apply)
        yield rig.gateway
        rig.clock.rate = 1


@asynccontextmanager
async def open_local(
    gateway,
    cwd,
    *,
    env=(),
    source=None,
    agent=None,
    pid=None,
    capabilities=None,
    greets=True,
    **options,
):
    async def send(message):
        conversation.peer.receive(json.loads(json.dumps(message)))

    async def carry():
        while await outbox.wait_for_messages():
            for line in outbox.take()[0]:
                client.receive(json.loads(line))

    core, outbox = gateway._core, Outbox()
    backend = Backend(core.clients, core.calls, core.relay, core.sources.statuses, "test")
    arrival = Arrival(place=Place(cwd, os.environ | dict(env)), source=source, pid=pid)
    async with trio.open_nursery() as nursery:
        client = Client(send, nursery, **options)
        client.capabilities |= capabilities or {}
        conversation = Conversation(
            backend, core.principal(agent), outbox, nursery, arrival=arrival
        )
        nursery.start_soon(carry)
        nursery.start_soon(backend.held_calls.run, SimpleNamespace(ready=lambda: None))
        with conversation.connected():
            client.greeting = await client.shake_hands() if greets else None
            yield client
        nursery.cancel_scope.cancel()


async def whoami(client, source="one"):
    return (await client.call(f"{source}.whoami"))["structuredContent"]
