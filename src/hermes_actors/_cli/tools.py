"""`list-tools` and `call`."""

import logging
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio
import typer
from attrs import evolve

from .._calls.results import error_result
from .._catalog.calls import Caller
from .._catalog.names import could_own
from .._catalog.source import source_name
from .._config import load_config
from .._config.models import Config
from .._errors import CallError, RpcError
from .._gateway.core import Core, find_agent, open_core
from .._home import find_home
from .._observe.redaction import Redactor
from .._observe.terminal import printable
from .._wire.codec import Json, as_object, decode
from .._wire.eras import unwrap_result
from .output import console, first_line, print_json, print_table
from .stderr_log import logging_to_stderr

T = TypeVar("T")

logger = logging.getLogger(__name__)


def print_tools(path: Path | None, *, agent: str | None, wait: float, as_json: bool) -> None:
    config = load_config(path)
    rights = find_agent(config, agent)

    async def list_tools(core: Core) -> list[Json]:
        await _wait_started(core, wait)
        return [tool.definition for tool in core.calls.tools(rights)]

    tools = _on_own_tree(config, list_tools)
    if as_json:
        print_json(tools)
    elif tools:
        rows = [(tool["name"], first_line(tool.get("description"))) for tool in tools]
        print_table(["tool", "description"], rows, console())
    else:
        print("No tools.", file=sys.stderr)


def call_tool(
    path: Path | None, name: str, arguments: str, *, agent: str | None, as_json: bool
) -> int:
    params = {"arguments": _parse_arguments(arguments)}
    config = load_config(path)
    caller = Caller(agent=find_agent(config, agent), session_id="command-line")
    naming = config.settings.naming
    owners = tuple(s for s in config.servers if could_own(source_name(s.name), name, naming))

    async def call(core: Core) -> Json:
        # Which tool a name means can depend on every server that might offer it.
        await core.catalog.wait_settled()
        return unwrap_result(await core.calls.call(name, params, caller))

    try:
        result = _on_own_tree(evolve(config, servers=owners), call)
    except CallError as error:
        result = error_result(error)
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


def _on_own_tree(config: Config, work: Callable[[Core], Awaitable[T]]) -> T:
    async def main() -> T:
        async with open_core(config, find_home()) as core:
            return await work(core)

    with logging_to_stderr(Redactor(config.secrets)):
        return trio.run(main)


async def _wait_started(core: Core, seconds: float) -> None:
    with trio.move_on_after(seconds):
        await core.catalog.wait_until(lambda: not core.catalog.expected)
    for source in core.catalog.expected:
        logger.warning("%s is still starting after %g s. Try a longer --wait.", source, seconds)


def _parse_arguments(text: str) -> Json:
    try:
        arguments = decode(sys.stdin.buffer.read() if text == "-" else text)
    except ValueError as error:
        raise typer.BadParameter(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise typer.BadParameter('the arguments must be a JSON object, such as {"path": "a.txt"}')
    return arguments


def _print_result(result: Json) -> None:
    out = sys.stderr if result.get("isError") else sys.stdout
    blocks = result["content"] if isinstance(result["content"], list) else []
    for block in map(as_object, blocks):
        text = block.get("text", as_object(block.get("resource")).get("text"))
        summary = " ".join(str(block[key]) for key in ("type", "mimeType", "uri") if key in block)
        print(printable(f"[{summary}; see --json]" if text is None else str(text)), file=out)
    if not blocks and "structuredContent" in result:
        print_json(result["structuredContent"])
