"""A client on each front. Leaving its block hangs up without a word."""

from contextlib import asynccontextmanager
from functools import partial

from tests.support.gateway import PROGRAM
from tests.support.web import http_client, ws_client

from .gateway import dial, line_client
from .launcher import ORDERS
from .processes import running

# These speak no MCP: they have the method `call`, and no lists.
PLAIN = ("control", "embedding")


@asynccontextmanager
async def _stdio(gateway):
    yield gateway.stdio


@asynccontextmanager
async def _link(gateway):
    command = [*PROGRAM, "connect", "--config", gateway.config]
    async with (
        running(command, cwd=gateway.folder, env=gateway.env) as link,
        line_client(link.process.stdio) as client,
    ):
        await client.shake_hands()
        yield client


@asynccontextmanager
async def open_control(gateway):
    async with await dial(gateway.control) as stream, line_client(stream) as client:
        yield client


@asynccontextmanager
async def _embedding(gateway):
    async with await dial(gateway.folder / ORDERS) as stream, line_client(stream) as client:
        yield client


async def _decline(params):
    return {"action": "decline"}


FRONTS = {
    "stdio": _stdio,
    "http, legacy": http_client,
    # Since it could be asked for input, its calls run in the actor for held calls.
    "http, modern": partial(http_client, era="modern", answers={"elicitation/create": _decline}),
    "ws, legacy": ws_client,
    "ws, modern": partial(ws_client, era="modern"),
    "link": _link,
    "control": open_control,
    "embedding": _embedding,
}
WEB = tuple(name for name in FRONTS if name.startswith(("http", "ws")))
