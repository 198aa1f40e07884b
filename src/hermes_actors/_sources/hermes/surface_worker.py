"""An MCP server on stdio for the tools that its argument names, out of Hermes's registry.

It runs under Hermes's interpreter, so it imports nothing of ours.
"""

import importlib
import json
import os
import sys
import threading
import traceback
from typing import Any

Json = dict[str, Any]


class Surface:
    """The server. It answers each request in a thread of its own."""

    def __init__(self, wanted: list[str]) -> None:
        # What Hermes prints, and what its children read, must not touch the protocol.
        self._requests, self._answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._writing = threading.Lock()
        try:
            importlib.import_module("hermes_cli.env_loader").load_hermes_dotenv()
            self._registry = importlib.import_module("model_tools")
        except ImportError as error:
            sys.exit(f"Hermes is not installed for {sys.executable}: {error}")
        listed = self._registry.get_tool_definitions(
            quiet_mode=True, skip_tool_search_assembly=True
        )
        known = {each["function"]["name"]: each["function"] for each in listed}
        self._tools = {name: known[name] for name in wanted if name in known}
        for name in wanted:
            if name not in known:
                print(f"skipped {name}: it is not available in this Hermes", file=sys.stderr)

    def serve(self) -> None:
        for message in map(json.loads, self._requests):
            if "id" in message and "method" in message:
                threading.Thread(target=self._answer, args=[message], daemon=True).start()

    def _answer(self, request: Json) -> None:
        result = self._result(request["method"], request.get("params") or {})
        unknown = {"error": {"code": -32601, "message": "No such method or tool"}}
        answer = {"jsonrpc": "2.0", "id": request["id"]} | (
            unknown if result is None else {"result": result}
        )
        with self._writing:
            self._answers.write(json.dumps(answer).encode() + b"\n")
            self._answers.flush()

    def _result(self, method: str, params: Json) -> Json | None:
        if method == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        if method == "tools/list":
            return {"tools": [_definition(tool) for tool in self._tools.values()]}
        if method == "tools/call" and params["name"] in self._tools:
            text = self._call(params["name"], params.get("arguments") or {})
            return {
                "content": [{"type": "text", "text": text}],
                "structuredContent": {"result": text},
            }
        return {} if method == "ping" else None

    def _call(self, name: str, arguments: Json) -> str:
        try:
            answer = self._registry.handle_function_call(name, arguments)
            return answer if isinstance(answer, str) else json.dumps(answer, default=str)
        except BaseException as error:
            traceback.print_exc()
            return json.dumps({"error": str(error), "tool": name})


def _definition(tool: Json) -> Json:
    described = {"name": tool["name"], "description": tool.get("description", "")}
    return described | {"inputSchema": tool.get("parameters") or {"type": "object"}}


if __name__ == "__main__":
    Surface(json.loads(sys.argv[1])).serve()
