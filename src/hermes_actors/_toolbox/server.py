"""The little of MCP that it takes to serve a toolbox to a gateway."""

from collections.abc import Callable

import trio

from .._errors import UnknownTool
from .._protocol import eras
from .._protocol.codec import Json, as_object
from .._protocol.jsonrpc import is_id, method_not_found, notification
from .._protocol.peer import Incoming
from .._protocol.requests import Request
from .resources import Resources
from .tool import ToolContext
from .toolbox import Toolbox


class ToolServer:
    def __init__(self, toolbox: Toolbox, resources: Resources, log: Callable[[str], None]) -> None:
        self.listed = trio.Event()
        self._toolbox = toolbox
        self._resources = resources
        self._log = log
        self._requests: dict[ToolContext, Incoming] = {}

    async def on_request(self, request: Incoming) -> Json:
        match request.method:
            case "tools/call":
                return await self._call(request)
            case "initialize":
                return {
                    "protocolVersion": eras.LEGACY_VERSIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "toolbox", "version": eras.identity()["version"]},
                }
            case "tools/list":
                self.listed.set()
                return {"tools": [each.definition for each in self._toolbox.functions.values()]}
            case "ping":
                return {}
            case eras.LINGERING:
                for context, served in self._requests.items():
                    context.cancelled |= served.scope.cancel_called  # It may be shielded.
                calls = [call for call in list(self._toolbox.running) if call.cancelled]
                return {"lingers": request.params["request_id"] in [c.request_id for c in calls]}
        raise method_not_found(request.method)

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        pass

    def on_invalid(self, message: object) -> bool:
        return True

    async def _call(self, request: Incoming) -> Json:
        def notify(method: str, params: Json) -> None:
            if method != "notifications/progress":
                request.send(notification(method, params))
            elif is_id(token := meta.get("progressToken")):
                request.send(notification(method, params | {"progressToken": token}))

        name, meta = str(request.params.get("name")), as_object(request.params.get("_meta"))
        if (function := self._toolbox.functions.get(name)) is None:
            raise UnknownTool(f"Unknown tool: {name[:200]}")
        call = as_object(meta.get(eras.CALL_KEY))
        context = ToolContext(
            str(call.get("request_id", "")), str(call.get("agent", "")), notify, self._resources.get
        )
        arguments = as_object(request.params.get("arguments"))
        self._requests[context] = request
        try:
            return await self._toolbox.run(function, arguments, context, self._resources, self._log)
        finally:
            del self._requests[context]
