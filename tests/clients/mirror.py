"""A server whose lists and answers show its variables, its folder and the file $MODE."""

import json
import os
import sys
from pathlib import Path

switch = Path(os.environ["MODE"])
mode = switch.read_text() if switch.exists() else ""
profile = os.environ.get("PROFILE", "none")
if mode == "broken":
    sys.exit(3)

seen = {"pid": os.getpid(), "folder": Path.cwd().name, "profile": profile, "db": os.getenv("DB")}
results = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "mirror", "version": "1"},
        "instructions": f"The account is {profile}.",
    },
    "tools/list": {
        "tools": [
            {"name": name, "inputSchema": {"type": "object"}}
            for name in ("whoami", f"only_{profile}{mode}")
        ]
    },
    "resources/list": {"resources": [{"uri": f"db://{profile}", "name": "db"}]},
    "tools/call": {"content": [], "structuredContent": seen},
    "ping": {},
}
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        answer = {"error": {"code": -32601, "message": "Method not found"}}
        if mode == "locked" and request["method"] == "resources/list":
            answer = {"error": {"code": -32603, "message": "The database is locked"}}
        elif request["method"] in results:
            answer = {"result": results[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
