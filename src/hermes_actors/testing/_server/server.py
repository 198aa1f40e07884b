"""What all clients of one server share: its offer, and who listens for changes to it."""

import queue
import threading
from collections.abc import Callable

from .process import Process
from .protocol import Json, Send, notification


class Listener:
    """A legacy session, or one `subscriptions/listen` request."""

    def __init__(self, send: Send, *, tools: bool, uris: list[str], tag: Json) -> None:
        self.tools = tools
        self.uris = set(uris)
        self._send = send
        self._tag = tag

    def notify(self, method: str, **params: object) -> None:
        self._send(notification(method, self._tag | params))


class Server:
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

    def announce_tools(self) -> int:
        """Returns how many listeners were told."""
        audience = [listener for listener in self.listeners.copy() if listener.tools]
        for listener in audience:
            listener.notify("notifications/tools/list_changed")
        return len(audience)

    def announce_resource(self, uri: str) -> int:
        """Returns how many listeners were told."""
        audience = [listener for listener in self.listeners.copy() if uri in listener.uris]
        for listener in audience:
            listener.notify("notifications/resources/updated", uri=uri)
        return len(audience)
