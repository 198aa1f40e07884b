"""One conversation with a server, from its handshake until its transport closes."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Protocol

import trio
from attrs import field, frozen

from ..._calls.call import Call
from ..._calls.client import Question
from ..._calls.destination import Attempt
from ..._errors import RpcError
from ..._http.access import LoginNeeded
from ..._http.statuses import REFUSALS
from ..._observe.source_log import SourceLog
from ..._platform.child import kill_group
from ..._protocol import eras, tasks
from ..._protocol.codec import Json, encode
from ..._protocol.jsonrpc import HEADER_MISMATCH, METHOD_NOT_FOUND
from ..._protocol.outbox import Outbox
from ..._protocol.peer import Incoming, Peer
from ..._protocol.requests import BadStatus, Channel, ConnectionLost, Request, WireError
from ..oauth.credentials import Credentials
from ..services import Services
from .lifecycle import Event
from .questions import Questions
from .reading import Reader
from .spec import Spec
from .workload import Workload

_LOG_MESSAGE_BYTES = 2000
_MAX_RELAYED_LOG_BYTES = 256 * 1024
_SIDE_REQUEST_SECONDS = 10
# A session that has been unused for this long may be hung up on.
_ROUTINE_HANGUP_SECONDS = 5
_SESSION_WORDS = re.compile(r"session|initiali[sz]", re.IGNORECASE)
_RELATED = frozenset({tasks.RELATED_KEY})
_ABOUT_THE_REQUEST = (408, 413, 429)


@frozen(kw_only=True)
class Transport:
    """A way to carry a session, with the traits that the rest of the code goes by."""

    # Attaches a channel to the session and feeds it, for the length of the block.
    open: "Callable[[Session], AbstractAsyncContextManager[None]]"
    # We do not run the server. It comes back by itself, and it can let a session expire.
    is_remote: bool = False
    # Each request takes its own way, with its own headers, so none waits behind another.
    has_own_streams: bool = False
    is_legacy_only: bool = False
    # What to try if the server turns this one down.
    fallback: "Transport | None" = None
    # Told of each call that was sent, and then given up.
    on_abandoned: "Callable[[Session, Call], None]" = lambda session, call: None


@frozen
class Greeting:
    """What a server said of itself in the handshake."""

    version: str | None
    capabilities: Json
    instructions: str | None = None
    info: Json = field(factory=dict)


class Listener(Protocol):
    """Takes what a server says that belongs to no call."""

    def on_notice(self, method: str, params: Json) -> None: ...

    def on_log(self, params: Json, is_for: Callable[[str], bool]) -> None: ...

    def on_url_opened(self, params: Json, opener: str | None) -> None: ...

    def on_gap(self, capabilities: Json) -> None:
        """Notifications may have been missed."""


class Session:
    """The connection actor opens and closes it. Callers use it from their own tasks.

    Anyone may end it, with the event that the actor is to feed for that. The first ending holds,
    so a session that was replaced on purpose never counts as lost when its process then exits.
    """

    def __init__(
        self,
        spec: Spec,
        transport: Transport,
        nursery: trio.Nursery,
        *,
        services: Services,
        log: SourceLog,
        questions: Questions,
        credentials: Credentials | None,
        listener: Listener,
    ) -> None:
        self.spec, self.server = spec, (server := spec.server)
        self.transport, self.nursery = transport, nursery
        self.services, self.log = services, log
        self.questions, self.credentials, self.listener = questions, credentials, listener
        self.max_message_bytes = (
            server.max_message_bytes or services.config.settings.max_message_bytes
        )
        self.peer = Peer(self, Outbox(), nursery)
        self.workload = Workload()
        self._reader = Reader(self.peer, log, self.max_message_bytes)
        self.receive = self._reader.receive

        self.pid: int | None = None
        self.greeting = Greeting(None, {})
        # What a server on Streamable HTTP calls this session, if it keeps sessions at all.
        self.id: str | None = None
        self.login_need: LoginNeeded | None = None
        self.ending: Event | None = None
        self._ended = trio.Event()
        self._log_level: str | None = None

    @property
    def version(self) -> str | None:
        return self.greeting.version

    @property
    def modern(self) -> bool:
        return self.greeting.version == eras.MODERN_VERSION

    @property
    def is_stateless(self) -> bool:
        """Whether the server keeps nothing for this session, so that its end loses nothing."""
        return self.transport.has_own_streams and self.id is None

    @property
    def retired(self) -> bool:
        return self.ending is not None

    @property
    def heard_at(self) -> float:
        return self.peer.heard_at

    @property
    def closed(self) -> bool:
        return self.peer.close_reason is not None

    def attach(self, channel: Channel, *, pid: int | None = None) -> None:
        self.peer.channel, self.pid = channel, pid

    def greet(self, greeting: Greeting) -> None:
        """End the handshake."""
        self.greeting = greeting
        if not self.modern:
            self.peer.notify("notifications/initialized")

    def retire(self, ending: Event) -> None:
        """Take no more calls. Those in flight may finish."""
        self.ending = self.ending or ending
        self._ended.set()

    def close(self, reason: str, ending: Event = Event.FAILED) -> None:
        """Fail its calls too. `reason` is clean, and completes the sentence "The server ..."."""
        self.peer.close(reason)
        self.retire(ending)

    def hang_up(self, reason: str) -> None:
        """Close it for a transport whose other end has gone.

        A remote server that hangs up on a session which nobody is using is not failing.
        """
        quiet_for = trio.current_time() - self.workload.used_at
        is_routine = (
            self.version and quiet_for > _ROUTINE_HANGUP_SECONDS and not self.workload.calls
        )
        self.close(reason, Event.EXPIRED if is_routine else Event.FAILED)

    def kill(self, reason: str) -> None:
        """Close it, and give its process no grace."""
        if self.pid is not None and not self.closed:
            kill_group(self.pid)
        self.close(reason)

    async def wait_retired(self) -> Event:
        await self._ended.wait()
        assert self.ending is not None
        return self.ending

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
        try:
            return await self.peer.perform(request := self._own_request(method, params))
        except (RpcError, BadStatus) as error:
            raise await self._judge(request, error) from None

    async def probe(self, method: str) -> None:
        """Ask for a sign of life, which an error is too. Raises `WireError` if there is none."""
        with suppress(RpcError):
            await self.request(method)
        # An error that comes with an HTTP status has not passed through the peer.
        self.peer.heard_at = trio.current_time()

    async def perform(self, call: Call, attempt: Attempt, headers: Mapping[str, str]) -> Json:
        """Make a caller's request."""
        caller, meta = call.caller, {}
        if self.modern:
            level = caller.on_log and (caller.log_level or eras.USUAL_LOG_LEVEL)
            meta = eras.envelope(self.questions.capabilities_for(caller), level)
        request = Request(call.method, context=call)
        request.on_late = call.on_late and partial(call.on_late, call.record)
        attempt.token = token = self.workload.begin(call, self.peer.heard_at)
        try:
            if caller.on_progress is not None:
                meta["progressToken"] = token  # Two clients may well have chosen the same one.
            request.params, request.headers = eras.with_meta(call.params, meta), headers
            return await self.peer.perform(request)
        except (RpcError, BadStatus) as error:
            raise await self._judge(request, error) from None
        finally:
            attempt.is_sent = request.sent
            is_abandoned = request.sent and not request.settled
            self.workload.end(token, is_abandoned=is_abandoned)
            if is_abandoned:
                self.questions.withdraw(call)
                self.transport.on_abandoned(self, call)

    async def ask_about(self, call: Call, method: str, params: Json) -> Json:
        """Make a request about the task that a call has become."""
        if self.modern:
            params = eras.with_meta(
                params, eras.envelope(self.questions.capabilities_for(call.caller))
            )
        return await self.peer.perform(Request(method, params, context=call))

    async def hear_logs(self, level: str) -> None:
        """Have a legacy server send this much at least. Each client is shown its own share."""
        wanted = min(level, self._log_level or eras.USUAL_LOG_LEVEL, key=eras.LOG_LEVELS.index)
        if (
            wanted != self._log_level
            and not self.modern
            and "logging" in self.greeting.capabilities
        ):
            with trio.move_on_after(_SIDE_REQUEST_SECONDS), suppress(RpcError, WireError):
                await self.request("logging/setLevel", {"level": wanted})
            self._log_level = wanted

    async def check_expiry(self) -> "_Gist | None":
        """Probe the session, and retire it if the server refuses."""
        probe = self._own_request("server/discover" if self.modern else "ping", None)
        try:
            with trio.move_on_after(_SIDE_REQUEST_SECONDS):
                await self.peer.perform(probe)
        except (RpcError, BadStatus) as error:
            if gist := _suspect_expiry(probe, error, modern=self.modern):
                self.retire(Event.EXPIRED)
            return gist
        except WireError:
            pass
        return None

    def on_gap(self) -> None:
        self.listener.on_gap(self.greeting.capabilities)

    async def on_request(self, request: Incoming) -> Json:
        if request.method == "ping":
            return {}
        if (
            call := self.workload.tasks.get(task_id := tasks.related_id(request.params) or "")
        ) is None:
            question = Question(request.method, request.params)
            return await self.questions.answer(question, self.workload.suspects(request.cause))
        params = eras.without_meta(request.params, _RELATED)
        answer = await self.questions.answer(Question(request.method, params), [call])
        return eras.with_meta(answer, {tasks.RELATED_KEY: {"taskId": task_id}})

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        if method == "notifications/progress":
            call = self.workload.find(params.get("progressToken"))
            if call is not None and call.caller.on_progress is not None:
                call.caller.on_progress(
                    eras.without_meta(params, _RELATED) if self.workload.tasks else params
                )
        elif method == "notifications/tasks/status":
            call = self.workload.tasks.get(str(params.get("taskId")))
            if call is not None and call.caller.on_task is not None:
                call.caller.on_task(params)
        elif method == "notifications/message":
            self._relay_log(params, cause)
        elif method == "notifications/elicitation/complete":
            self.listener.on_url_opened(params, self.questions.take_opener(params))
        else:
            self.listener.on_notice(method, params)

    def on_invalid(self, message: object) -> bool:
        self._reader.note_noise(encode(message))
        return False

    def _own_request(self, method: str, params: Json | None) -> Request:
        if self.modern:
            # A server may list its Apps only for a client that can show them.
            declared = self.questions.declared_capabilities(self.spec.features)
            extensions = {key: it for key, it in declared.items() if key == "extensions"}
            params = eras.with_meta(params or {}, eras.envelope(extensions))
        return Request(method, params)

    async def _judge(self, request: Request, error: RpcError | BadStatus) -> Exception:
        """Settle whether a request that met `error` has run, and return what to raise."""
        if self._is_refusal(request, error):
            request.sent = False
        gist = _suspect_expiry(request, error, modern=self.modern)
        if gist and self.transport.is_remote and gist == await self.check_expiry():
            request.sent &= request.status not in REFUSALS
            return ConnectionLost(self.clean(f"refused our session: {error}"))
        return error

    def _is_refusal(self, request: Request, error: RpcError | BadStatus) -> bool:
        """Whether `error` proves that the request did not run."""
        if isinstance(error, BadStatus):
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
        if not (calls := self.workload.suspects(cause)):
            self.listener.on_log(params, self.workload.may_hear)
        elif calls[-1].caller.on_log is not None:
            calls[-1].caller.on_log(params)


# An error's HTTP status and JSON-RPC code.
_Gist = tuple[int | None, int | None]


def _suspect_expiry(request: Request, error: Exception, *, modern: bool) -> _Gist | None:
    """Return the gist of `error` if it could mean that the session is gone.

    Servers say that in many ways. It is believed only if a probe is refused in the same way.
    """
    status, code = request.status, error.code if isinstance(error, RpcError) else None
    if code == METHOD_NOT_FOUND or (modern and code is not None and status is None):
        return None
    is_client_error = status is not None and 400 <= status < 500
    if (is_client_error and status not in _ABOUT_THE_REQUEST) or _SESSION_WORDS.search(str(error)):
        return status, code
    return None
