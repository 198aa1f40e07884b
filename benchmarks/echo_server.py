"""The cheapest MCP server that can be written, so that a benchmark measures what is in front.

A number as its argument is how many tools it lists. It always lists its own three.
"""

import json
import os
import sys
import time


def big(size: int) -> str:
    return "x" * size


def hold(path: str) -> str:
    """Say which process has the call, and give time to kill it."""
    with open(path, "w") as file:
        print(os.getpid(), file=file)
    time.sleep(1)
    return "held"


def definition(name: str, **types: str) -> dict:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    hints = {"annotations": {"readOnlyHint": True}} if name in ("echo", "big") else {}
    return {"name": name, "description": f"The tool {name}.", "inputSchema": schema, **hints}


def definitions(count: int) -> list[dict]:
    # No two schemas are alike, so that a gateway cannot share the work of compiling them.
    more = [definition(f"more{n}", **{f"of{os.getpid()}_{n}": "string"}) for n in range(count - 3)]
    own = {"echo": {"text": "string"}, "big": {"size": "integer"}, "hold": {"path": "string"}}
    return [definition(name, **types) for name, types in own.items()] + more


TOOLS = {"echo": lambda text: text, "big": big, "hold": hold}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": definitions(int(sys.argv[1]) if sys.argv[1:] else 3)},
}


def answer(request: dict) -> dict:
    if request["method"] == "tools/call":
        text = TOOLS[request["params"]["name"]](**request["params"]["arguments"])
        return {"result": {"content": [{"type": "text", "text": text}]}}
    if request["method"] in RESULTS:
        return {"result": RESULTS[request["method"]]}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            response = {"jsonrpc": "2.0", "id": request["id"], **answer(request)}
            print(json.dumps(response), flush=True)
