"""`demo`: real processes, a real SIGKILL, and a report of only what was seen."""

import logging
import os
import tempfile

import trio
from rich.console import Console

from .._config import load_config
from .._errors import CallError
from .._gateway.embedding import Gateway, open_gateway
from ..testing import FaultyServer, descendants, is_running, kill
from .output import console, draw_tree, plain


def run_demo() -> int:
    # The demo tells of each failure itself.
    logging.getLogger("hermes_actors").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="hermes-actors-demo-") as home:
        return 0 if trio.run(_demo, home, console()) else 1


async def _demo(home: str, out: Console) -> bool:
    servers = {
        "fragile": FaultyServer(stderr="fragile: listening on stdio\n", grandchild="group").entry(),
        "steady": FaultyServer(era="modern").entry(),
    }
    _step(out, "Start two MCP servers. One of them has a child process of its own.")
    async with open_gateway(load_config({"mcp_servers": servers}), home=home) as gateway:
        await gateway.wait_started()
        _show_tree(out, gateway)
        before = gateway.sources()
        processes = set(descendants(os.getpid()))

        _step(out, "Call a tool on each.")
        for source in servers:
            await _show_call(out, gateway, f"{source}.echo", text=f"hello from {source}")

        _step(out, "Kill one in the middle of a call, while its sibling is in a call too.")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: _show_call(out, gateway, "steady.sleep", seconds=1))
            await _show_call(out, gateway, "fragile.sleep", kills=before["fragile"].pid, seconds=60)

        _step(out, "The next call finds it restarted. The sibling is the same process as before.")
        await _show_call(out, gateway, "fragile.echo", text="back again")
        _show_tree(out, gateway)
        after = gateway.sources()
        processes.update(descendants(os.getpid()))

    _step(out, "Stop the gateway.")
    left = [pid for pid in processes if is_running(pid)]
    out.print(f"{len(processes)} processes were started; {len(left) or 'none'} left running.")
    return not left and after["fragile"].restarts == 1 and after["steady"] == before["steady"]


async def _show_call(
    out: Console, gateway: Gateway, tool: str, *, kills: int | None = None, **arguments: object
) -> None:
    def on_progress(_: object) -> None:
        if kills is not None:
            out.print(f"kill -KILL {kills}", style="bold red")
            kill(kills)

    try:
        outcome = plain(
            (await gateway.call(tool, arguments, on_progress=on_progress)).text, "green"
        )
    except CallError as error:
        outcome = plain(error, "red")
    out.print(plain(f"{tool} -> "), outcome, sep="")


def _show_tree(out: Console, gateway: Gateway) -> None:
    pids = {f"gateway/sources/{s.name}/connection": s.pid for s in gateway.sources().values()}
    out.print(draw_tree(gateway.statistics(), pids))


def _step(out: Console, text: str) -> None:
    out.print(f"\n{text}", style="bold cyan")
