"""One client's conversation with the server, over any transport.

Messages are taken in order on the transport's thread. Requests are answered there too, except
for the tools that wait, which get a thread each, and in serial mode, where one worker takes all.
"""

import itertools
import threading
from typing import Any

from . import methods, tools
from .process import raw_bytes
from .protocol import Code, Json, NoReply, NotJson, RpcError, Send, as_object
from .server import Link, Listener, Request, Server


class Session:
    """A conversation. `send` carries the messages that belong to no request."""

    def __init__(self, server: Server, send: Send) -> None:
        self.server = server
        self.id: str | None = None  # A transport that has session ids sets it.
        # What a legacy client has told us. A modern one repeats it in every request.
        self.version: str | None = None
        self.capabilities: Json = {}
        self.log_level = "debug"
        self.listener = Listener(send, tools=True, uris=[], tag={})

        self._open: dict[object, Request] = {}
        self._question_ids = itertools.count(1)
        self._questions: dict[object, tuple[threading.Event, Json]] = {}

    def take(self, message: Any, link: Link) -> None:
        """Take one message. `link` carries its response and whatever else it causes."""
        match message:
            case NotJson():
                link.send(RpcError(Code.PARSE_ERROR, "Parse error").response(None))
            case {"method": str(), "id": str() | int()}:
                self._schedule(Request(self, message, link))
            case {"method": str(method)} if "id" not in message:
                self._take_notification(method, as_object(message.get("params")))
            case {"result": _} | {"error": _}:
                self._take_answer(message)
            case _:
                link.send(RpcError(Code.INVALID_REQUEST, "Invalid request").response(None))

    def close(self) -> None:
        """Cancel the open requests, and stop listening for changes."""
        self.server.listeners.discard(self.listener)
        for request in self._open.copy().values():
            request.cancel()

    def ask(self, request: Request, question: Json) -> Json:
        """Send a legacy client a request of ours, and wait for its `result` or `error`."""
        question_id = next(self._question_ids)
        answered, answer = self._questions[question_id] = threading.Event(), {}
        request.send({"jsonrpc": "2.0", "id": question_id, **question})
        try:
            request.wait(answered)
        except NoReply:
            request.notify("notifications/cancelled", requestId=question_id)
            raise
        finally:
            del self._questions[question_id]
        return answer

    def _take_answer(self, message: Json) -> None:
        question_id = message.get("id")
        if isinstance(question_id, int) and (question := self._questions.get(question_id)):
            answered, answer = question
            answer |= {key: message[key] for key in ("result", "error") if key in message}
            answered.set()

    def _take_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "notifications/cancelled", {"requestId": str() | int() as request_id}:
                if request := self._open.pop(request_id, None):
                    request.cancel()
            case "notifications/initialized", _:
                self._exit_if("exit_after_handshake")

    def _schedule(self, request: Request) -> None:
        self._open[request.id] = request
        tool = tools.called_by(request)
        if self.server.script.serial and tool not in tools.SETTING_HTTP_STATUS:
            self.server.backlog.put(lambda: self._answer(request))
        elif tool is not None and tool.waits:
            threading.Thread(target=self._answer, args=[request], daemon=True).start()
        else:
            self._answer(request)

    def _answer(self, request: Request) -> None:
        try:
            result = methods.handle(request)
        except NoReply:
            pass
        except RpcError as error:
            request.send(error.response(request.reply_id))
        except Exception as error:  # A fault that nobody ordered must not pass for a hang.
            self.server.process.write_stderr(raw_bytes(f"{request.method}: {error!r}\n"))
            request.send(RpcError(Code.INTERNAL_ERROR, repr(error)).response(request.reply_id))
        else:
            request.send(request.response(result))
            if request.method == "server/discover" and request.modern:
                self._exit_if("exit_after_handshake")
            elif request.method == "tools/list" and "nextCursor" not in result:
                self._exit_if("exit_after_listing")
        if request.listener is None:
            self._open.pop(request.id, None)

    def _exit_if(self, moment: str) -> None:
        if self.server.script.on_start == moment:
            self.server.process.exit()
