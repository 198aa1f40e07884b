"""What a method or a tool works with: its request, and the server that all requests share."""

import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .process import Process
from .protocol import CAPABILITIES_KEY, VERSION_KEY, Code, Json, NoReply, RpcError, Send, as_object

if TYPE_CHECKING:
    from .session import Session

_LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
_SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
_CACHEABLE_METHODS = (
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
)


class Listener:
    """A legacy session, or one `subscriptions/listen` request."""

    def __init__(self, send: Send, *, tools: bool, uris: list[str], tag: Json) -> None:
        self.tools = tools
        self.uris = set(uris)
        self._send = send
        self._tag = tag

    def notify(self, method: str, **params: object) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": self._tag | params})


class Server:
    """What all clients share: what is offered, and who listens for changes to it."""

    def __init__(self, process: Process, *, on_network: bool) -> None:
        self.on_network = on_network
        self.process = process
        self.script = process.script
        self.info = {"name": self.script.name, "version": "1.0.0"}
        self.extra_tools = list(self.script.tools)
        self.listeners: set[Listener] = set()
        self.streams: set[Callable[[], None]] = set()
        """For each stream of notifications on the network, the function that ends it."""
        self.forget_sessions: Callable[[], int] = lambda: 0
        """Set by a transport that has session ids. Returns how many there were."""
        self.refusals: dict[str, int] = {}
        """How often each `http_error` call has been refused since it last succeeded."""
        self.backlog: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        """The work of a serial server."""
        if self.script.serial:
            threading.Thread(target=self._work_serially, daemon=True).start()

    def _work_serially(self) -> None:
        while True:
            self.backlog.get()()

    def capabilities(self) -> Json:
        capabilities: Json = {"tools": {"listChanged": True}, "logging": {}}
        if self.script.resources:
            capabilities |= {"resources": {"subscribe": True}, "completions": {}}
        if self.script.prompts:
            capabilities |= {"prompts": {}, "completions": {}}
        return capabilities

    def announce(self, wants: Callable[[Listener], bool], method: str, **params: object) -> int:
        """Notify the listeners that want it, and return how many they are."""
        listeners = list(filter(wants, self.listeners.copy()))
        for listener in listeners:
            listener.notify(method, **params)
        return len(listeners)


class Link:
    """The way back to the client that sent a message. Each transport has its own kind."""

    headers: dict[str, str] | None = None
    """Those of the HTTP request or the WebSocket handshake, with names in lower case."""
    end_stream: Callable[[], None] | None = None
    """Its entry in `Server.streams`, if replies travel on such a stream."""

    def send(self, message: Json) -> None:
        raise NotImplementedError

    def cut(self, response: Json) -> None:
        """Send half of the response, and hang up."""
        raise RpcError(Code.INVALID_PARAMS, "This transport has no connection to cut")

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        """Answer with an HTTP status in place of a message."""
        raise RpcError(Code.INVALID_PARAMS, "This transport has no HTTP status for a call")


class Request:
    """One request from a client, and everything that is sent on its behalf."""

    def __init__(self, session: "Session", message: Json, link: Link) -> None:
        self.session = session
        self.server = session.server
        self.script = session.server.script
        self.process = session.server.process
        self.link = link
        self.send = link.send
        self.id = message["id"]
        self.method: str = message["method"]
        self.params = as_object(message.get("params"))
        self.meta = as_object(self.params.get("_meta"))
        era = self.script.era
        self.modern = era == "modern" or (era == "both" and VERSION_KEY in self.meta)
        self.listener: Listener | None = None
        self._cancelled = False
        self._wakeup: threading.Event | None = None

    @property
    def capabilities(self) -> Json:
        """What the client says that it can do."""
        return as_object(self.meta[CAPABILITIES_KEY]) if self.modern else self.session.capabilities

    @property
    def log_level(self) -> str | None:
        return self.meta.get(_LOG_LEVEL_KEY) if self.modern else self.session.log_level

    @property
    def reply_id(self) -> object:
        return str(self.id) if self.script.string_ids else self.id

    def text_param(self, name: str) -> str:
        if isinstance(value := self.params.get(name), str):
            return value
        raise RpcError(Code.INVALID_PARAMS, f"{self.method} needs the text parameter {name!r}")

    def page(self, key: str, items: list[Any]) -> Json:
        """The result of a list method."""
        cursor = self.params.get("cursor", "0")
        if not (isinstance(cursor, str) and cursor.isdecimal()):
            raise RpcError(Code.INVALID_PARAMS, f"Invalid cursor: {cursor!r}")
        start = int(cursor)
        end = start + (self.script.page_size or len(items) or 1)
        result: Json = {key: items[start:end]}
        if end < len(items) or self.script.endless_cursor:
            result["nextCursor"] = str(end)
        return result

    def response(self, result: Json) -> Json:
        if self.modern:
            defaults = {"resultType": "complete", "_meta": {_SERVER_INFO_KEY: self.server.info}}
            result = defaults | result
            if self.method in _CACHEABLE_METHODS:
                result |= {"ttlMs": 0, "cacheScope": "public"}
        return {"jsonrpc": "2.0", "id": self.reply_id, "result": result}

    def notify(self, method: str, **params: object) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def report_progress(self, progress: float, total: float) -> None:
        if (token := self.meta.get("progressToken")) is not None:
            self.notify(
                "notifications/progress", progressToken=token, progress=progress, total=total
            )

    def cancel(self) -> None:
        self._cancelled = True
        if self._wakeup is not None:
            self._wakeup.set()
        if self.listener is not None:
            self.server.listeners.discard(self.listener)

    def stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise NoReply

    def wait(self, event: threading.Event, seconds: float | None = None) -> None:
        """Wait for the event or the time. A cancellation sets the event and ends the request."""
        self._wakeup = event
        self.stop_if_cancelled()
        event.wait(seconds)
        self.stop_if_cancelled()
