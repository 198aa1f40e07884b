"""One conversation with a server, from its handshake until its transport closes."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from ..._catalog.calls import Call, Question
from ..._catalog.catalog import Notice
from ..._errors import RpcError
from ..._http.access import LoginNeeded
from ..._http.statuses import REFUSALS
from ..._platform.child import kill_group
from ..._protocol import eras
from ..._protocol.codec import Json, encode
from ..._protocol.jsonrpc import HEADER_MISMATCH
from ..._protocol.outbox import Outbox
from ..._protocol.peer import Incoming, Peer
from ..._protocol.requests import Channel, ConnectionLost, Refused, Request, WireError
from .attribution import Attribution
from .expiry import Refusal, suspect_expiry
from .reading import Reader

if TYPE_CHECKING:
    from .link import Link

_LOG_MESSAGE_BYTES = 2000
_MAX_RELAYED_LOG_BYTES = 256 * 1024
_SIDE_REQUEST_SECONDS = 10
# How long a probe may go unanswered before the server counts as unresponsive.
PROBE_SECONDS = 10


class Session:
    """The connection actor opens and closes it. Callers use it from their own tasks."""

    def __init__(self, link: "Link", nursery: trio.Nursery) -> None:
        self.server = link.server
        self.services = link.services
        self.log = link.log
        self.nursery = nursery
        self.transport = link.transport
        self.questions = link.owner.questions
        self.credentials = link.owner.credentials
        self.max_message_bytes = (
            self.server.max_message_bytes or self.services.config.settings.max_message_bytes
        )
        self.peer = Peer(self, Outbox(), nursery)
        self._reader = Reader(self.peer, self.log, self.max_message_bytes)
        self.receive = self._reader.receive
        self.pid: int | None = None
        # Set by the handshake.
        self.version: str | None = None
        self.capabilities: Json = {}
        self.instructions: str | None = None

        self.used_at = trio.current_time()
        self.too_old_at = math.inf
        # When the first call, and the first probe, was sent since the server last said anything.
        self.called_at = self.probed_at = -math.inf
        self.is_hung = False
        self.login_need: LoginNeeded | None = None
        # It is being replaced on purpose, so its end is no failure.
        self.is_replaced = False
        # Until then, the server may still be at work on a call that its caller gave up.
        self.abandoned_work_until = -math.inf
        self._attribution = Attribution(one_agent=self.server.connection == "per_agent")
        self.calls = self._attribution.calls
        self._link = link
        self._tokens = itertools.count(1)
        self._idle = trio.lowlevel.ParkingLot()
        self._retirement = trio.Event()
        self._log_level: str | None = None

    def attach(self, channel: Channel, *, pid: int | None = None) -> None:
        self.peer.channel = channel
        self.pid = pid

    def retire(self) -> None:
        """Take no more calls. Those in flight may finish."""
        self._retirement.set()

    def close(self, reason: str) -> None:
        """`reason` completes the sentence "The server ...", and must be clean."""
        self.peer.close(reason)
        self.retire()

    def kill(self, reason: str) -> None:
        """Close it, and give its process no grace."""
        if self.pid is not None and not self.closed:
            kill_group(self.pid)
        self.close(reason)

    async def wait_retired(self) -> None:
        await self._retirement.wait()

    @property
    def retired(self) -> bool:
        return self._retirement.is_set()

    @property
    def closed(self) -> bool:
        return self.peer.close_reason is not None

    @property
    def is_unresponsive(self) -> bool:
        is_overdue = self.peer.heard_at < self.probed_at <= trio.current_time() - PROBE_SECONDS
        return is_overdue and not self.retired

    @property
    def modern(self) -> bool:
        return self.version == eras.MODERN_VERSION

    def clean(self, text: str) -> str:
        """Make text from the server, or from its entry, fit for an error or a log."""
        return self.services.clean(text)

    def note_need(self, need: LoginNeeded) -> str:
        """Note that a request wanted a login, and return what to say of that."""
        assert self.credentials is not None
        self.login_need = need
        return self.credentials.advice(need)

    async def request(self, method: str, params: Json | None = None) -> Json:
        """Make a request of our own."""
        return await self._exchange(self._own_request(method, params))

    async def perform(self, call: Call, params: Json, headers: Mapping[str, str]) -> Json:
        """Make a caller's request."""
        caller, token, meta = call.caller, next(self._tokens), {}
        if self.modern:
            level = caller.on_log and (caller.log_level or eras.USUAL_LOG_LEVEL)
            meta = eras.envelope(self.questions.capabilities_for(caller), level)
        if caller.on_progress is not None:
            meta["progressToken"] = token  # Two clients may well have chosen the same one.
        request = Request(call.method, eras.with_meta(params, meta), call)
        request.headers = headers
        if self.called_at <= self.peer.heard_at:
            self.called_at = trio.current_time()
        self._attribution.begin(token, call)
        try:
            return await self._exchange(request)
        finally:
            abandoned = request.sent and not request.settled
            self._attribution.end(token, abandoned=abandoned)
            self.used_at = trio.current_time()
            call.may_have_run |= request.sent
            if abandoned:
                self.abandoned_work_until = max(self.abandoned_work_until, call.expires_at)
                self.questions.withdraw(call)
                self._link.owner.on_abandoned(self, call)
            if self._idle and not self.calls:
                self._idle.unpark_all()

    async def hear_logs(self, level: str) -> None:
        """Have a legacy server send this much at least. Each client is shown its own share."""
        wanted = min(level, self._log_level or eras.USUAL_LOG_LEVEL, key=eras.LOG_LEVELS.index)
        if wanted != self._log_level and not self.modern and "logging" in self.capabilities:
            with trio.move_on_after(_SIDE_REQUEST_SECONDS), suppress(RpcError, WireError):
                await self.request("logging/setLevel", {"level": wanted})
            self._log_level = wanted

    async def wait_idle(self) -> None:
        while self.calls:
            await self._idle.park()

    async def check_expiry(self) -> Refusal | None:
        """Probe the session, and retire it if the server refuses."""
        probe = self._own_request("server/discover" if self.modern else "ping", None)
        try:
            with trio.move_on_after(_SIDE_REQUEST_SECONDS):
                await self.peer.perform(probe)
        except (RpcError, Refused) as error:
            if refusal := suspect_expiry(probe, error, modern=self.modern):
                self.retire()
            return refusal
        except WireError:
            pass
        return None

    def on_gap(self) -> None:
        """Notifications may have been missed."""
        self._link.catch_up()

    async def on_request(self, request: Incoming) -> Json:
        if request.method == "ping":
            return {}
        question = Question(request.method, request.params)
        return await self.questions.answer(question, self._attribution.suspects(request.cause))

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        if method == "notifications/progress":
            call = self._call_with_token(params.get("progressToken"))
            if call is not None:
                call.report_progress(params)
        elif method == "notifications/message":
            self._relay_log(params, cause)
        else:
            self._link.on_notice(method, params)

    def on_invalid(self, message: object) -> bool:
        self._reader.note_noise(encode(message))
        return False

    def _own_request(self, method: str, params: Json | None) -> Request:
        if self.modern:
            params = eras.with_meta(params or {}, eras.envelope({}))
        return Request(method, params)

    async def _exchange(self, request: Request) -> Json:
        try:
            return await self.peer.perform(request)
        except (RpcError, Refused) as error:
            if self._is_refusal(request, error):
                request.sent = False
            refusal = suspect_expiry(request, error, modern=self.modern)
            if refusal and self.transport != "stdio" and refusal == await self.check_expiry():
                request.sent &= request.status not in REFUSALS
                raise ConnectionLost(self.clean(f"refused our session: {error}")) from None
            raise

    def _is_refusal(self, request: Request, error: RpcError | Refused) -> bool:
        """Whether `error` proves that the request did not run."""
        if isinstance(error, Refused):
            return error.status in REFUSALS
        # Only 2026-07-28 reserves this code, and only with HTTP 400. Elsewhere a tool may use it.
        return self.modern and request.status == 400 and error.code == HEADER_MISMATCH

    def _relay_log(self, params: Json, cause: Request | None) -> None:
        text = self.clean(encode(params.get("data")).decode()[: 2 * _LOG_MESSAGE_BYTES])
        if len(encode(params)) > _MAX_RELAYED_LOG_BYTES:  # Redacting it would hold up every call.
            level = params.get("level") if params.get("level") in eras.LOG_LEVELS else "info"
            params = {"level": level, "data": f"{text}…"}
        self.log.note(f"{str(params.get('level'))[:20]}: {text}")
        params = self.services.redactor.json(params)
        if calls := self._attribution.suspects(cause):
            if calls[-1].caller.on_log is not None:
                calls[-1].caller.on_log(params)
        else:
            source, audience = self._link.owner.name, self._attribution.may_hear
            notice = Notice(source, "notifications/message", params, audience)
            self.services.catalog.announce(notice)

    def _call_with_token(self, token: Any) -> Call | None:
        text = str(token) if isinstance(token, int | str) else ""
        return self.calls.get(int(text)) if text.isdecimal() and len(text) < 20 else None
