"""A server whose lists are what a file says at the time. It notes each request in another file."""

import json
import sys
from pathlib import Path


def answer(method, params, script):
    capabilities, is_modern = script["capabilities"], "ttlMs" in script
    if method == "server/discover" and is_modern:
        return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    if method == "initialize" and not is_modern:
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": params["name"]}]}
    if method == "prompts/list":
        pages = {None: ("first", ""), "": ("second", None)}
        name, cursor = pages[params.get("cursor")]
        return {"prompts": [{"name": name}], "nextCursor": cursor}
    if method == "tools/list" and isinstance(script["tools"], list):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in script["tools"]]
        return {"tools": tools} | ({"ttlMs": script["ttlMs"]} if is_modern else {})
    return script["tools"] if method == "tools/list" else "error"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    for request in map(json.loads, sys.stdin):
        with path.with_suffix(".log").open("a") as log:
            print(request["method"], file=log)
        result = answer(request["method"], request.get("params", {}), json.loads(path.read_text()))
        if result == "exit":
            break
        if "id" in request and result != "hang":
            error = {"error": {"code": -32603, "message": "No"}}
            outcome = error if result == "error" else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
