"""`list-tools` and `call`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from .._errors import RpcError
from .._observe.terminal import first_line, printable
from .._protocol.codec import Json, as_object
from .._protocol.content import describe_block
from .._protocol.eras import REPLAY_KEY
from .._protocol.payloads import opened
from .._store.running import running_gateways
from .control import choose_gateway, request
from .options import AgentOption, ConfigOption, GatewayOption, JsonOption, StoreOption
from .output import parse_object, print_json, print_table, warn


def list_tools(
    path: ConfigOption = None,
    agent: AgentOption = None,
    wait: Annotated[
        float,
        typer.Option(
            min=0, max=86400, metavar="SECONDS", help="How long to wait for slow servers."
        ),
    ] = 10,
    withheld: Annotated[
        bool, typer.Option("--withheld", help="List the tools that are missing, and why.")
    ] = False,
    gateway: GatewayOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    listing = ask(path, gateway, "tools", {"agent": agent, "wait": wait}, timeout=wait + 10)
    for source in listing["starting"]:
        warn(f"hermes-actors: {source} is still starting after {wait:g} s. Try a longer --wait.")
    if withheld:
        records = [{"tool": tool, "reason": why} for tool, why in listing["withheld"].items()]
        headings, rows = ["tool", "why it is withheld"], list(listing["withheld"].items())
    else:
        records, headings = listing["tools"], ["tool", "description"]
        rows = [(tool["name"], first_line(tool.get("description"))) for tool in records]
    if as_json:
        print_json(records)
    else:
        print_table(headings, rows, if_empty="Nothing is withheld." if withheld else "No tools.")


def call(
    tool: Annotated[str, typer.Argument(help="Its listed name, or <source>.<name>.")],
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="An object, or - to read one from stdin.")
    ] = "{}",
    key: Annotated[
        str | None,
        typer.Option("--idempotency-key", metavar="KEY", help="With the same key, it runs once."),
    ] = None,
    gateway: GatewayOption = None,
    path: ConfigOption = None,
    agent: AgentOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    params = {"name": tool, "arguments": parse_object(arguments), "agent": agent}
    try:
        result = ask(path, gateway, "call", params | {"idempotency_key": key}, timeout=None)
    except RpcError as error:
        if as_json:
            print_json({"error": error.to_json()})
        warn(f"hermes-actors: {error.message} ({error.code})")
        if error.message.startswith("Unknown tool"):
            warn("Name a tool as SOURCE.NAME, or as `hermes-actors list-tools` shows it.")
        return 1
    if as_json:
        print_json(result)
    else:
        _print_result(result)
        if first := as_object(result.get("_meta")).get(REPLAY_KEY):
            warn(f"This is a replay of request {first['request_id']}. The tool did not run again.")
    return 1 if result.get("isError") else 0


def ask(
    path: Path | None, gateway: str | None, method: str, params: Json, *, timeout: float | None
) -> Json:
    if gateway is not None or (path is None and running_gateways()):
        lease = choose_gateway(gateway, path, may_guess=method == "tools")
        here = {"folder": os.getcwd(), "env": dict(os.environ)}
        return request(lease, method, params | here, timeout=timeout)
    from .own_tree import on_own_tree

    return on_own_tree(path, method, params)


def _print_result(result: Json) -> None:
    out = sys.stderr if result.get("isError") else sys.stdout
    blocks = content if isinstance(content := opened(result["content"]), list) else []
    for block in map(as_object, blocks):
        print(printable(describe_block(block)), file=out)
    if not blocks and "structuredContent" in result:
        print_json(result["structuredContent"])
