"""`demo`: real processes, a real SIGKILL, and a report of only what was seen."""

import logging
import os
import tempfile
from collections import Counter
from typing import Any

import trio
from rich.console import Console

from .._admin.control import describe_tree
from .._config.loading import load_config
from .._errors import CallError
from .._program.embedding import Gateway, open_gateway
from ..testing import FaultyServer, descendants, is_running, kill
from .drawing import draw_tree
from .output import console, plain


def demo() -> int:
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

        _step(out, "Kill one in the middle of a write, while its sibling is in a call too.")
        ledger = trio.Path(home, "ledger")
        slowly = {"path": str(ledger), "seconds": 0.5}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: _show_call(out, gateway, "steady.sleep", seconds=1))
            await _show_call(out, gateway, "fragile.write", kills=True, line="written", **slowly)

        _step(out, "Kill it in the middle of a read. That is safe to repeat, so it is retried.")
        await _show_call(out, gateway, "fragile.read", kills=True, line="read", **slowly)

        _step(out, "Hang up on a write before its answer comes, and send it again, as clients do.")
        mail: dict[str, Any] = {"line": "mailed", "block": True, **slowly}
        with trio.CancelScope() as connection:
            await gateway.call("steady.write", mail, on_progress=lambda _: connection.cancel())
        out.print("steady.write -> (its caller has gone)")
        await _show_call(out, gateway, "steady.write", **mail)
        runs = Counter((await ledger.read_text()).split())
        out.print(
            f"By the servers' own count of runs: write {runs['written']}, read {runs['read']}, "
            f"repeated write {runs['mailed']}."
        )

        _step(out, "The killed server is back. Its sibling is the same process as before.")
        await _show_call(out, gateway, "fragile.echo", text="back again")
        _show_tree(out, gateway)
        after = gateway.sources()
        processes.update(descendants(os.getpid()))

    _step(out, "Stop the gateway.")
    left = [pid for pid in processes if is_running(pid)]
    out.print(f"{len(processes)} processes were started; {len(left) or 'none'} left running.")
    return (
        not left
        and after["fragile"].restarts == 2
        and after["steady"] == before["steady"]
        and runs == {"written": 1, "read": 2, "mailed": 1}
    )


async def _show_call(
    out: Console, gateway: Gateway, tool: str, *, kills: bool = False, **arguments: object
) -> None:
    def on_progress(_: object) -> None:
        nonlocal kills
        if kills and (pid := gateway.sources()["fragile"].pid):
            out.print(f"kill -KILL {pid}", style="bold red")
            kill(pid)
            kills = False

    try:
        outcome = plain(
            (await gateway.call(tool, arguments, on_progress=on_progress)).text, "green"
        )
    except CallError as error:
        outcome = plain(error, "red")
    out.print(plain(f"{tool} -> "), outcome, sep="")


def _show_tree(out: Console, gateway: Gateway) -> None:
    branches = describe_tree(gateway._core)["children"]
    print(draw_tree(next(branch for branch in branches if branch["name"] == "sources")))


def _step(out: Console, text: str) -> None:
    out.print(f"\n{text}", style="bold cyan")
