"""A stdio server with an App, whose page and answers hold the name that is its argument."""

import json
import os
import sys
import time

NAME, PAGE = sys.argv[1], sys.argv[2]
METAS = {
    "show": {"ui": {"resourceUri": PAGE}, "ui/resourceUri": PAGE},
    "refresh": {"ui": {"visibility": ["app"]}},
    "secret": {"ui": {"visibility": ["model"]}},
    f"only_{NAME}": {},
}
for request in map(json.loads, sys.stdin):
    params, result = request.get("params", {}), None
    match request["method"]:
        case "initialize":
            has_ui = "io.modelcontextprotocol/ui" in params["capabilities"].get("extensions", {})
            offer = {
                "capabilities": {"tools": {}, "resources": {}},
                "protocolVersion": "2025-11-25",
            }
            result = offer | {"serverInfo": {"name": NAME, "version": "1"}}
        case "tools/list":
            while os.path.exists(os.environ.get("HOLD_LIST_WHILE", "")):
                time.sleep(0.01)
            schema = {"inputSchema": {"type": "object"}}
            result = {
                "tools": [
                    {"name": k, **schema, "_meta": v if has_ui else {}} for k, v in METAS.items()
                ]
            }
        case "tools/call":
            result = {"content": [{"type": "text", "text": f"{params['name']} of {NAME}"}]}
        case "resources/list":  # A page need not be listed.
            result = {"resources": []}
        case "resources/read" if params["uri"] == PAGE:
            result = {"contents": [{"uri": PAGE, "text": f"page of {NAME}"}]}
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
