"""The process in which an isolated Python plugin runs. It is an MCP server on stdio.

Its one argument is JSON: the `entry`, the `resources`, and `check` to load the plugin and end.
"""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import trio

from .._platform.pipes import Stdio, open_pump, take_stdio
from .._protocol.codec import Json, decode_own
from .._protocol.framing import Fragment
from .._protocol.outbox import Outbox
from .._protocol.peer import Peer
from ..actors import open_supervisor
from .shared_resources import HomeThread, InFile, SharedResources
from .toolbox import LoadFailed, Toolbox, ToolServer, load_toolbox


def main() -> None:
    orders = json.loads(sys.argv[1])
    stdio = take_stdio()  # The plugin's own `print` and `input` must not touch the protocol.
    entry = Path(orders["entry"])
    try:
        toolbox = load_toolbox(entry, is_alone=True)
    except LoadFailed as failure:
        _log(f"{failure.details}{failure}")
        os._exit(1)
    if orders.get("check"):
        os._exit(0)  # A thread that the plugin started must not keep the gateway waiting.
    trio.run(_serve, toolbox, orders, stdio)


async def _serve(toolbox: Toolbox, orders: Json, stdio: Stdio) -> None:
    def receive(line: bytes | Fragment) -> None:
        assert isinstance(line, bytes)
        peer.receive(decode_own(line))

    openers = {
        name: InFile(Path(path), key, is_alone=True)
        for name, (path, key) in orders["resources"].items()
    }
    outbox = Outbox()
    with closing(HomeThread()) as thread:
        async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
            await (resources := SharedResources(supervisor, thread)).keep(openers)
            peer = Peer(ToolServer(toolbox, resources, _log), outbox, nursery)
            async with open_pump(stdio.input, stdio.output, outbox, sys.maxsize) as pump:
                await pump.read(receive)
            nursery.cancel_scope.cancel()


def _log(text: str) -> None:
    print(text.rstrip("\n"), file=sys.stderr, flush=True)
