"""What a link remembers of the conversation, so that it can outlive a gateway. It does no I/O."""

import os
from collections.abc import Collection
from typing import Any, NamedTuple

from .._errors import CHECK_ITS_EFFECT, CallError, OutcomeUnknown, RpcError
from .._protocol import eras
from .._protocol.jsonrpc import (
    INTERNAL_ERROR,
    RequestId,
    error_response,
    is_id,
    notification,
    result_response,
)
from .._protocol.results import error_result
from .._protocol.values import Json, as_object, encode_plainly
from .messages import decode, peek_response, split_batch, with_id

_OWN_ID = f"link-{os.urandom(8).hex()}"
_CALL = "tools/call"
_LISTEN = "subscriptions/listen"
_CANCELLED = "notifications/cancelled"
# These change nothing, so the next gateway can simply be asked again.
_REPEATABLE = (
    *("initialize", "server/discover", "ping", _LISTEN, "logging/setLevel"),
    *("tasks/get", "tasks/result"),
)


class _Request(NamedTuple):
    """A request of the client's, and the bytes that it came as, which are what is replayed."""

    id: RequestId
    method: str
    is_modern: bool
    line: bytes

    @property
    def params(self) -> Json:
        return as_object(decode(self.line).get("params"))


class Memory:
    """Watches the lines of both sides, and says what to send when a gateway is replaced."""

    def __init__(self, *, is_for_one_source: bool) -> None:
        # The sources on which the client has made a write, as the gateway last named them.
        self.stateful: list[str] = []
        self._is_for_one_source = is_for_one_source
        # The kinds of list that the client may be told have changed.
        self._lists: Collection[str] = eras.LISTS
        # The requests that set a session up, each as it was last made.
        self._setup: dict[tuple[str, str], _Request] = {}
        self._initialized: bytes | None = None
        self._unanswered: dict[object, _Request] = {}
        # The requests whose answers are on their way to the client.
        self._leaving: list[_Request] = []
        # The gateway's questions: its own id, by the one that the client is shown.
        self._questions: dict[str, object] = {}
        self._generation = 0

    @property
    def awaits_answers(self) -> bool:
        return any(it.method != _LISTEN for it in self._unanswered.values())

    def from_client(self, line: bytes, message: Any) -> bytes | None:
        """Return what to send on, if anything. `message` is what `line` says."""
        if not (isinstance(message, list) and message):
            return self._one_from_client(line, as_object(message))
        members = zip(split_batch(line), message, strict=True)
        kept = [
            it for part, each in members if (it := self._one_from_client(part, as_object(each)))
        ]
        return b"[%s]" % b",".join(kept) if kept else None

    def from_gateway(self, line: bytes) -> bytes | None:
        """Return what to show the client, if anything."""
        if response := peek_response(line):
            return line if self._settle(*response, line) else None
        message = decode(line)
        if isinstance(message, list):  # It answers a batch, and we send none of our own.
            for part, each in zip(split_batch(line), message, strict=True):
                self._settle(each.get("id"), "result" in each, part)
            return line
        method, params = message.get("method"), as_object(message.get("params"))
        if method is None:
            return line if self._settle(message.get("id"), "result" in message, line) else None
        if method == eras.STATEFUL:
            self.stateful = params["sources"]
            return None
        if method == _CANCELLED:
            self._questions.pop(shown := self._shown(params.get("requestId")), None)
            return encode_plainly(message | {"params": params | {"requestId": shown}})
        if "id" in message:
            # The next gateway counts from 1 again, and must not get an answer meant for this.
            self._questions[shown := self._shown(message["id"])] = message["id"]
            return with_id(line, shown)
        return line

    def on_loss(self) -> list[Json]:
        """Return what the client must be told now that the gateway is gone."""
        lost = [it for it in self._unanswered.values() if not _is_repeatable(it.method)]
        ending = f"The gateway ended before it answered. The call {CHECK_ITS_EFFECT}"
        answers = [self._fail(request, OutcomeUnknown(ending)) for request in lost]
        questions, self._questions = self._questions, {}
        self._generation += 1
        return answers + [notification(_CANCELLED, {"requestId": it}) for it in questions]

    def give_up(self, error: CallError) -> list[Json]:
        """Return the answers to all that waited for a gateway that has not come."""
        return [self._fail(request, error) for request in list(self._unanswered.values())]

    def note_delivered(self) -> None:
        """Every answer that has been given out is written to the client."""
        self._leaving.clear()

    def farewell(self) -> list[Json]:
        """Return what tells the gateway of the answers that the client will never get."""
        lost = [it for it in (*self._leaving, *self._unanswered.values()) if it.method == _CALL]
        return [notification(_CANCELLED, {"requestId": it.id}) for it in lost]

    def replay(self) -> list[bytes]:
        """Return what a new gateway must be sent first."""
        setup = [
            it._replace(line=with_id(it.line, f"{_OWN_ID}-{number}"))
            for number, it in enumerate(self._setup.values())
        ]
        requests = [*setup, *self._unanswered.values()]
        opening = [it.line for it in requests if it.method == "initialize"]
        if opening and self._initialized is not None:
            opening.append(self._initialized)
        return opening + [it.line for it in requests if it.method != "initialize"]

    def news(self) -> list[Json]:
        """Return what tells the client that the new gateway may offer other things."""
        was_legacy = ("initialize", "") in self._setup
        streams = [it for it in self._unanswered.values() if it.method == _LISTEN]
        notices = []
        for kind in self._lists:
            method = f"notifications/{kind}/list_changed"
            notices += [notification(method)] * was_legacy
            notices += [
                notification(method, {"_meta": {eras.SUBSCRIPTION_KEY: stream.id}})
                for stream in streams
                if as_object(stream.params.get("notifications")).get(f"{kind}ListChanged") is True
            ]
        return notices

    def _one_from_client(self, line: bytes, fields: Json) -> bytes | None:
        params, method = as_object(fields.get("params")), fields.get("method")
        if method == _CANCELLED and is_id(params.get("requestId")):
            self._unanswered.pop(params["requestId"], None)
        elif isinstance(method, str) and is_id(fields.get("id")):
            request = _Request(fields["id"], method, eras.is_modern(method, params), line)
            self._unanswered[request.id] = request
        elif method == "notifications/initialized":
            self._initialized = line
        elif method is None and isinstance(fields.get("id"), str):
            own = self._questions.pop(fields["id"], None)
            return None if own is None else with_id(line, own)
        return line

    def _settle(self, request_id: object, has_result: bool, response: bytes) -> bool:
        """Note a response, and return whether it is for the client and not for us."""
        if (request := self._unanswered.pop(request_id, None)) is None:
            return not str(request_id).startswith(_OWN_ID)
        self._leaving.append(request)
        if has_result:
            self._note_setup(request, response)
        return True

    def _note_setup(self, request: _Request, response: bytes) -> None:
        method = request.method
        if method in ("initialize", "server/discover") and self._is_for_one_source:
            capabilities = as_object(as_object(decode(response)["result"]).get("capabilities"))
            self._lists = [kind for kind in eras.LISTS if capabilities.get(kind) is not None]
        if method in ("initialize", "logging/setLevel"):
            self._setup[method, ""] = request
        elif method == "resources/subscribe":
            self._setup[method, str(request.params.get("uri"))] = request
        elif method == "resources/unsubscribe":
            self._setup.pop(("resources/subscribe", str(request.params.get("uri"))), None)

    def _fail(self, request: _Request, error: CallError) -> Json:
        self._leaving.append(self._unanswered.pop(request.id))
        if request.method != _CALL:
            return error_response(request.id, RpcError(INTERNAL_ERROR, str(error)))
        self.stateful = []  # This tells the client of the loss, so the next gateway need not.
        result = error_result(error)
        return result_response(
            request.id, eras.modern_result(request.method, result) if request.is_modern else result
        )

    def _shown(self, question_id: object) -> str:
        return f"{self._generation}-{question_id}"


def _is_repeatable(method: str) -> bool:
    return method in _REPEATABLE or method.endswith("/list")
