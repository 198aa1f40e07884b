"""An MCP server that never decodes a call's arguments, and writes its results as plain bytes."""

import json
import sys

NUMBERS = (
    b'{"price":1.10,"id":123456789012345678901234567890,"tiny":1e-400,"huge":1E+400,'
    b'"exact":0.1000000000000000055511151231257827,"zero":-0}'
)
ROW = b'{"id":1234567,"name":"row","tags":["a","b"],"score":0.50}'
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("numbers", "rows")]


def result_of(request, line):
    params = request.get("params", {})
    if request["method"] == "initialize":
        return b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}'
    if params.get("name") == "numbers":
        content = json.dumps([{"type": "text", "text": line.decode()}]).encode()
        return b'{"content":%s,"structuredContent":%s}' % (content, NUMBERS)
    if params.get("name") == "rows":
        rows = b",".join([ROW] * (params["arguments"]["bytes"] // (len(ROW) + 1)))
        return b'{"content":[],"structuredContent":{"rows":[%s]}}' % rows
    return json.dumps({"tools": TOOLS}).encode()


def entry():
    return {"command": sys.executable, "args": ["-I", "-S", __file__], "protocol": "legacy"}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if "id" in (request := json.loads(line)):
            start = b'{"jsonrpc":"2.0","id":%s,"result":' % json.dumps(request["id"]).encode()
            sys.stdout.buffer.write(start + result_of(request, line) + b"}\n")
            sys.stdout.buffer.flush()
