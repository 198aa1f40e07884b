"""One request from a client, and everything that is sent on its behalf."""

import threading
from typing import TYPE_CHECKING, Any

from .link import Link
from .protocol import (
    CACHEABLE_METHODS,
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    LOG_LEVEL_KEY,
    SERVER_INFO_KEY,
    VERSION_KEY,
    Json,
    NoReply,
    RpcError,
    as_object,
    notification,
)
from .server import Listener

if TYPE_CHECKING:
    from .session import Session


class Request:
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
        return self.meta.get(LOG_LEVEL_KEY) if self.modern else self.session.log_level

    @property
    def reply_id(self) -> object:
        return str(self.id) if self.script.string_ids else self.id

    def text_param(self, name: str) -> str:
        if isinstance(value := self.params.get(name), str):
            return value
        raise RpcError(INVALID_PARAMS, f"{self.method} needs the text parameter {name!r}")

    def page(self, key: str, items: list[Any]) -> Json:
        """The result of a list method."""
        cursor = self.params.get("cursor", "0")
        if not (isinstance(cursor, str) and cursor.isdecimal()):
            raise RpcError(INVALID_PARAMS, f"Invalid cursor: {cursor!r}")
        start = int(cursor)
        end = start + (self.script.page_size or len(items) or 1)
        result: Json = {key: items[start:end]}
        if end < len(items) or self.script.endless_cursor:
            result["nextCursor"] = str(end)
        return result

    def response(self, result: Json) -> Json:
        if self.modern:
            defaults = {"resultType": "complete", "_meta": {SERVER_INFO_KEY: self.server.info}}
            result = defaults | result
            if self.method in CACHEABLE_METHODS:
                result |= {"ttlMs": 0, "cacheScope": "public"}
        return {"jsonrpc": "2.0", "id": self.reply_id, "result": result}

    def notify(self, method: str, **params: object) -> None:
        self.send(notification(method, params))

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
