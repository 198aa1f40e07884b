"""`calls` and `why`. They read the store, so they cover all its gateways, past ones too."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import typer

from .._errors import GatewayError
from .._observe.terminal import printable
from .._protocol.codec import Json
from .._store.running import running_gateways
from .._store.tables import calls
from .control import request
from .lookup import find_store, open_database
from .options import ConfigOption, JsonOption, StoreOption
from .output import print_json, print_table, say, warn

_STEPS = {
    "attempt": "Attempt {attempt} began.",
    "failed": "It failed. {detail}",
    "backoff": "It waited {detail} to try again.",
    "not retried": "It was not tried again: {detail}.",
    "queued": "It joined the queue {detail}.",
    "held": "It was held {detail}.",
    "approved": "It was approved {detail}.",
    "denied": "It was denied {detail}.",
    "task": "It became a task: {detail}.",
    "probe": "It was a probe: {detail}.",
}
_ENDINGS = {
    "ok": "The tool answered.",
    "tool_error": "The tool answered with an error of its own.",
    "rpc_error": "The server answered with a JSON-RPC error.",
    "input_required": "The server asked the client for input. The client's retry is another call.",
    "cancelled": "It was cancelled, by its caller or by the end of the gateway.",
    "unknown_tool": "It was refused: there is no such tool, or the agent may not use it.",
}


def print_calls(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9)] = 100,
    tool: Annotated[
        str | None, typer.Option(metavar="GLOB", help="By address or listed name.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="GLOB")] = None,
    outcome: Annotated[str | None, typer.Option(metavar="GLOB")] = None,
    gateway: Annotated[str | None, typer.Option("--gateway", "-g", metavar="ID")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    wanted = {"tool": tool, "agent": agent, "outcome": outcome, "gateway": gateway}
    globs = {field: printable(glob) for field, glob in wanted.items() if glob}
    if globs.get("tool", "").startswith("mcp__"):  # In a listed name, _ may stand for anything.
        globs["tool"] = globs["tool"].removeprefix("mcp__").replace("__", ".", 1).replace("_", "?")
    _flush_journals()
    with open_database(find_store(config)) as database:
        records = database.run_blocking(calls.latest, limit, globs)
    if as_json:
        print_json(records)
    else:
        columns = ["request_id", "agent", "tool", "outcome", "attempts"]
        columns += ["gateway"] * (len({record["gateway"] for record in records}) > 1)
        rows = [
            [_when(r), *(r[key] for key in columns), _lasted(r["duration_ms"])] for r in records
        ]
        print_table(["started", *columns, "took"], rows, if_empty="No calls.")


def why(
    request_id: str,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    _flush_journals()
    with open_database(find_store(config)) as database:
        records = database.run_blocking(calls.starting_with, printable(request_id).strip().lower())
    if len(records) > 1:
        raise GatewayError(
            f"several calls have ids that begin with {request_id!r}; give more of it"
        )
    if not records:
        raise GatewayError(
            f"no call has the id {request_id!r}. It may still be running, or have been pruned"
        )
    if as_json:
        print_json(records[0])
    else:
        say("\n".join(_tell(records[0])))


def _tell(record: Json) -> Iterator[str]:
    def at(milliseconds: float, text: str) -> str:
        return f"{_lasted(milliseconds):>10}  " + text.replace("\n", "\n" + " " * 14)

    yield f"At {_when(record)}, the agent {record['agent']} called {record['tool']}."
    yield f"Request {record['request_id']}, session {record['session_id']}."
    if record["arguments"] is not None:
        yield f"Arguments: {record['arguments']}"
    yield ""
    attempt, last_failure = 0, ""
    for step in record["steps"]:
        attempt += step["kind"] == "attempt"
        last_failure = step["detail"] if step["kind"] == "failed" else last_failure
        words = _STEPS.get(step["kind"], "{detail}")
        yield at(step["at_ms"], words.format(attempt=attempt, detail=step["detail"]))
    ending = _ENDINGS.get(record["outcome"])
    if ending is None:
        is_told = (record["error"] or "")[:200] in last_failure
        ending = f"It ended as {record['outcome']}. {'' if is_told else record['error']}".rstrip()
    yield at(record["duration_ms"], ending)
    if record["result"] is not None:
        yield f"\nResult: {record['result']}"
    elif record["outcome"] not in ("ok", "tool_error", "rpc_error", "input_required"):
        yield "\nThe tool may have run." if record["may_have_run"] else "\nThe tool did not run."


def _flush_journals() -> None:
    for lease in running_gateways():
        with suppress(GatewayError):
            if dropped := request(lease, "flush", {}, timeout=2)["dropped"]:
                warn(f"Gateway {lease.id} has dropped {dropped} records.")


def _when(record: Json) -> str:
    return f"{datetime.fromisoformat(record['started_at']).astimezone():%Y-%m-%d %H:%M:%S}"


def _lasted(milliseconds: float) -> str:
    return f"{milliseconds:.1f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.2f} s"
