"""The cheapest MCP server that can be written, so that a benchmark measures what is in front."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "echo", "inputSchema": SCHEMA}]},
}


def answer(request: dict) -> dict:
    if request["method"] == "tools/call":
        text = request["params"]["arguments"]["text"]
        return {"result": {"content": [{"type": "text", "text": text}]}}
    if request["method"] in RESULTS:
        return {"result": RESULTS[request["method"]]}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            response = {"jsonrpc": "2.0", "id": request["id"], **answer(request)}
            print(json.dumps(response), flush=True)
