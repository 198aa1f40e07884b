"""One conversation with a server, from its handshake until its transport closes."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import trio

from ..._catalog.source import Call
from ..._config.models import Server
from ..._observe.source_log import SourceLog
from ..._observe.terminal import printable
from ..._wire import eras
from ..._wire.codec import Json, decode, encode
from ..._wire.framing import Fragment
from ..._wire.jsonrpc import method_not_found
from ..._wire.outbox import Outbox
from ..._wire.peer import Incoming, Peer
from ..._wire.requests import BadAnswer, Channel, MessageTooLarge, Request
from ..services import Services

_LOG_MESSAGE_BYTES = 2000


class Session:
    """The connection actor opens and closes it. Callers use it from their own tasks."""

    def __init__(
        self,
        server: Server,
        services: Services,
        log: SourceLog,
        on_notice: Callable[[str, Json], None],
        nursery: trio.Nursery,
    ) -> None:
        self.server = server
        self.services = services
        self.log = log
        self.max_message_bytes = (
            server.max_message_bytes or services.config.settings.max_message_bytes
        )
        self.peer = Peer(self, Outbox(), nursery)
        self.pid: int | None = None
        # Set by the handshake.
        self.version: str | None = None
        self.capabilities: Json = {}

        self.used_at = trio.current_time()
        self.too_old_at = math.inf
        # Until then, the server may still be at work on a call that its caller gave up.
        self.abandoned_work_until = -math.inf
        self.calls: dict[int, Call] = {}
        self._tokens = itertools.count(1)
        self._on_notice = on_notice
        self._idle = trio.lowlevel.ParkingLot()

    def attach(self, channel: Channel, *, pid: int | None = None) -> None:
        self.peer.channel = channel
        self.pid = pid

    def close(self, reason: str) -> None:
        """`reason` completes the sentence "The server ...", and must be clean."""
        self.peer.close(reason)

    @property
    def closed(self) -> bool:
        return self.peer.close_reason is not None

    @property
    def modern(self) -> bool:
        return self.version == eras.MODERN_VERSION

    def clean(self, text: str) -> str:
        """Make text from the server, or from its entry, fit for an error or a log."""
        return self.services.redactor.text(printable(text))[:2000]

    async def request(self, method: str, params: Json | None = None) -> Json:
        """Make a request of our own."""
        if self.modern:
            params = eras.with_meta(params or {}, eras.envelope({}))
        return await self.peer.request(method, params)

    async def perform(self, call: Call) -> Json:
        """Make a caller's request."""
        token = next(self._tokens)
        meta = eras.envelope({}) if self.modern else {}
        if call.caller.on_progress is not None:
            meta["progressToken"] = token  # Two clients may well have chosen the same one.
        request = Request(call.method, eras.with_meta(call.params, meta), call)
        self.calls[token] = call
        try:
            return await self.peer.perform(request)
        finally:
            del self.calls[token]
            self.used_at = trio.current_time()
            call.may_have_run |= request.sent
            if request.sent and not request.settled:
                self.abandoned_work_until = max(self.abandoned_work_until, call.deadline)
            if self._idle and not self.calls:
                self._idle.unpark_all()

    async def wait_idle(self) -> None:
        while self.calls:
            await self._idle.park()

    def receive_all(self, messages: Iterable[bytes | Fragment], *, cut_off: bool = False) -> None:
        for message in messages:
            self.receive(message, cut_off=cut_off)

    def receive(
        self, data: bytes | Fragment, *, cause: Request | None = None, cut_off: bool = False
    ) -> None:
        """Take one frame from the transport, whatever it holds."""
        if isinstance(data, Fragment):
            self._fail(data, cause, MessageTooLarge(data.size, self.max_message_bytes))
        elif b"{" not in data:
            self._note_noise(data)
        else:
            try:
                message = decode(data)
            except ValueError as error:
                if not cut_off:
                    self._salvage(data, cause, error)
            else:
                self.peer.receive(message, cause=cause)

    async def on_request(self, request: Incoming) -> Json:
        if request.method == "ping":
            return {}
        raise method_not_found(request.method)

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        if method == "notifications/progress":
            call = self._call_with_token(params.get("progressToken"))
            if call is not None and call.caller.on_progress is not None:
                call.caller.on_progress(params)
        elif method == "notifications/message":
            text = self.clean(encode(params.get("data")).decode()[: 2 * _LOG_MESSAGE_BYTES])
            self.log.note(f"{str(params.get('level'))[:20]}: {text}")
        else:
            self._on_notice(method, params)

    def on_invalid(self, message: object) -> bool:
        self._note_noise(encode(message))
        return False

    def _call_with_token(self, token: Any) -> Call | None:
        text = str(token) if isinstance(token, int | str) else ""
        return self.calls.get(int(text)) if text.isdecimal() and len(text) < 20 else None

    def _salvage(self, data: bytes, cause: Request | None, error: ValueError) -> None:
        # A banner with no newline of its own ends up in front of the next answer.
        start = data.find(b'{"', 1)
        try:
            message = decode(data[start:]) if start > 0 else None
        except ValueError:
            message = None
        if isinstance(message, dict) and "jsonrpc" in message and "method" not in message:
            self._note_noise(data[:start])
            self.peer.receive(message, cause=cause)
        elif (fragment := Fragment.of(data)).is_response:
            self._fail(fragment, cause, BadAnswer(f"it is not valid JSON: {error}"))
        else:
            self._note_noise(data)

    def _fail(self, fragment: Fragment, cause: Request | None, error: Exception) -> None:
        self.log.note(f"skipped a message: {error}")
        request = self.peer.pending(fragment.id) or cause
        if request is not None and fragment.is_response:
            request.settle(error)

    def _note_noise(self, data: bytes) -> None:
        if data.strip():
            self.log.write_line(b"(stdout) " + data)
