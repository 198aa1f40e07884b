"""A gateway that has been in use for a while: 400 tools, and 100,000 calls over 20 days."""

import json
import random
import time

from hermes_actors._observe.records import timestamp
from hermes_actors._store.tables import calls
from hermes_actors.testing import FaultyServer

CALLS, DAYS, TOOLS = 100_000, 20, 400
OLD_FAILURE = 700
# Each of this session's calls ends after the next has.
LONG_SESSION = range(40_000, 45_000)
SCRIPT, OF_THE_SCRIPT = 90_000, range(90_001, 90_061)
AGENTS = ("owner", "builder", "analyst")

_TOOL = {
    "description": "Looks a thing up in the index, and returns what is known of it. " * 3,
    "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}},
}
_RECORD = {
    **dict.fromkeys(("error", "trace_id", "script")),
    "version": 2,
    "gateway": "0a0a0a0a",
    "method": "tools/call",
    "is_write": False,
    "count": 1,
    "attempts": 1,
    "may_have_run": True,
    "arguments_cut": False,
    "result_bytes": 45,
    "steps": [{"at_ms": 0.1, "kind": "attempt", "detail": ""}],
    "result": json.dumps({"content": [{"type": "text", "text": "found"}]}),
}
_FULL_DISK = {"code": -32000, "message": 'The disk "data" is full.\nFree some space.'}


def many_tools():
    tools = [_TOOL | {"name": f"look_up_{number}"} for number in range(TOOLS)]
    return FaultyServer(tools=tools, builtin_tools=False).entry()


def id_of(number):
    return f"a{number:07x}00000000"


def fill(database, count=CALLS):
    dice, first = random.Random(0), time.time() - DAYS * 86400 - 3600
    for start in range(0, count, 10_000):
        numbers = range(start, min(count, start + 10_000))
        rows = [_row(it, first + it * DAYS * 86400 / count, dice) for it in numbers]
        database.run_blocking(calls.save, rows)


def _row(number, began, dice):
    server, project = f"server{dice.randrange(20)}", dice.choice(["shop", "blog", "wiki"])
    seconds = 60 - 19 * (number % 3) if number in LONG_SESSION else dice.lognormvariate(-4, 1.5)
    record = _RECORD | {
        "request_id": id_of(number),
        "started_at": timestamp(began),
        "duration_ms": seconds * 1000,
        "session_id": f"session-{number // 20}",
        "agent": AGENTS[number // 20 % 3],
        "client": f"{dice.choice(['claude-code', 'cursor'])} {number // 500:08x}",
        "project": f"{project}-00000{len(project)}",
        "tool": f"{server}.tool{dice.randrange(20)}",
        "outcome": "tool_error" if dice.random() < 0.01 else "ok",
        "arguments": json.dumps({"query": f"number {number}"}),
        "tokens": dice.randrange(20, 2000),
    }
    if number in LONG_SESSION:
        record |= {"session_id": "the-long-one", "agent": "builder"}
    elif number in OF_THE_SCRIPT:
        record |= {"script": id_of(SCRIPT)}
    elif number == SCRIPT:
        record |= {"tool": "run_script"}
    elif number == OLD_FAILURE:
        record |= {"tool": "many.look_up_7", "outcome": "rpc_error", "error": "code -32000"}
        record |= {"result": json.dumps(_FULL_DISK), "client": "zed 00000001", "agent": "night"}
        record |= {"project": "attic-000009"}
    return calls.as_row(record, json.dumps(record).encode(), (began, began + seconds), 1)
