"""What all clients of one server share: its offer, and who listens for changes to it."""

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
    def __init__(self, process: Process) -> None:
        self.process = process
        self.script = process.script
        self.info = {"name": self.script.name, "version": "1.0.0"}
        self.extra_tools = list(self.script.tools)
        self.listeners: set[Listener] = set()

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
