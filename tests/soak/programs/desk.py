"""A stdio server that notes who it is beside each line that it writes. It ends with its stdin.

Like most servers, it answers a call that has been cancelled all the same.
"""

import json
import os
import sys
import threading

SELF = {
    "instance": os.urandom(8).hex(),
    "pid": os.getpid(),
    "serves": os.environ["SERVES"],
    "folder": os.path.basename(os.getcwd()),
}
TOOLS = [{"name": it, "inputSchema": {"type": "object"}} for it in ("write", "guarded", "later")]
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": TOOLS},
}


def say(descriptor, message):
    os.write(descriptor, f"{json.dumps(message)}\n".encode())


def answer(request, result):
    say(1, {"jsonrpc": "2.0", "id": request["id"], "result": result})


ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
for request in map(json.loads, sys.stdin):
    if request.get("method") == "tools/call":
        given = request["params"]["arguments"]
        say(ledger, SELF | {"line": given["line"]})
        result = {"content": [{"type": "text", "text": given["line"]}]}
        threading.Timer(given["seconds"], answer, [request, result]).start()
    elif "id" in request:
        answer(request, RESULTS.get(request["method"], {}))
os._exit(0)
