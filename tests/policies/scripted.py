"""A server that offers whatever a file says at the time, so that a test can change its words."""

import json
import sys
from pathlib import Path


def scripted(folder, *, keys=None, **offer):
    """Return an entry. `offer` has `tools`, and perhaps `prompts` and `instructions`."""
    path = folder / "offer.json"
    path.write_text(json.dumps(offer))
    return {"command": sys.executable, "args": ["-I", __file__, str(path)], **(keys or {})}


def answer(method, params, offer):
    match method:
        case "initialize":
            capabilities = {kind: {} for kind in ("tools", "prompts") if kind in offer}
            greeting = {"protocolVersion": "2025-11-25", "capabilities": capabilities}
            return greeting | {"instructions": offer.get("instructions")}
        case "tools/list" | "prompts/list":
            kind = method.partition("/")[0]
            return {kind: offer[kind]}
        case "tools/call":
            return {"content": [{"type": "text", "text": f"ran {params['name']}"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": "Hello"}}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            offer = json.loads(Path(sys.argv[1]).read_text())
            result = answer(request["method"], request.get("params"), offer)
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
