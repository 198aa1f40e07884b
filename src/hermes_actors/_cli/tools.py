"""`list-tools` and `call`."""

import sys
from pathlib import Path

from .._errors import RpcError
from .._observe.terminal import first_line, printable
from .._protocol.codec import Json, as_object
from .._protocol.content import describe_block
from .control import choose_gateway, request, running_gateways
from .output import console, parse_object, print_json, print_table


def print_tools(
    path: Path | None,
    gateway: str | None,
    *,
    agent: str | None,
    wait: float,
    withheld: bool,
    as_json: bool,
) -> None:
    listing = _ask(path, gateway, "tools", {"agent": agent, "wait": wait}, timeout=wait + 10)
    for source in listing["starting"]:
        remark = f"{source} is still starting after {wait:g} s. Try a longer --wait."
        print(f"hermes-actors: {printable(remark)}", file=sys.stderr)
    if withheld:
        _print_withheld(listing["withheld"], as_json=as_json)
    elif as_json:
        print_json(listing["tools"])
    elif listing["tools"]:
        rows = [(tool["name"], first_line(tool.get("description"))) for tool in listing["tools"]]
        print_table(["tool", "description"], rows, console())
    else:
        print("No tools.", file=sys.stderr)


def call_tool(
    path: Path | None,
    gateway: str | None,
    name: str,
    arguments: str,
    *,
    agent: str | None,
    as_json: bool,
) -> int:
    params = {"name": name, "arguments": parse_object(arguments), "agent": agent}
    try:
        result = _ask(path, gateway, "call", params, timeout=None)
    except RpcError as error:
        if as_json:
            print_json({"error": error.to_json()})
        print(f"hermes-actors: {printable(error.message)} ({error.code})", file=sys.stderr)
        return 1
    if as_json:
        print_json(result)
    else:
        _print_result(result)
    return 1 if result.get("isError") else 0


def _ask(
    path: Path | None, gateway: str | None, method: str, params: Json, *, timeout: float | None
) -> Json:
    if gateway is not None or (path is None and running_gateways()):
        lease = choose_gateway(gateway, path, may_guess=method == "tools")
        return request(lease, method, params, timeout=timeout)
    from .own_tree import on_own_tree

    return on_own_tree(path, method, params)


def _print_withheld(reasons: dict[str, str], *, as_json: bool) -> None:
    if as_json:
        print_json([{"tool": tool, "reason": reason} for tool, reason in reasons.items()])
    elif reasons:
        print_table(["tool", "why it is withheld"], reasons.items(), console())
    else:
        print("Nothing is withheld.", file=sys.stderr)


def _print_result(result: Json) -> None:
    out = sys.stderr if result.get("isError") else sys.stdout
    blocks = result["content"] if isinstance(result["content"], list) else []
    for block in map(as_object, blocks):
        print(printable(describe_block(block)), file=out)
    if not blocks and "structuredContent" in result:
        print_json(result["structuredContent"])
