"""What a link remembers of the conversation, so that it can outlive a gateway. It does no I/O."""

import secrets
from typing import Any

from ..._errors import CHECK_ITS_EFFECT, CallError, OutcomeUnknown, RpcError
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.content import error_result
from ..._protocol.jsonrpc import (
    INTERNAL_ERROR,
    error_response,
    is_id,
    notification,
    result_response,
)

_OWN_ID = f"link-{secrets.token_hex(8)}"
# These change nothing, so the next gateway can simply be asked again.
_REPEATABLE = ("initialize", "server/discover", "ping", "subscriptions/listen", "logging/setLevel")


class Memory:
    """Watches the messages of both sides, and says what to send when a gateway is replaced."""

    def __init__(self) -> None:
        # The requests that set a session up, each as it was last made.
        self._setup: dict[tuple[str, str], Json] = {}
        self._unanswered: dict[object, Json] = {}
        # The gateway's questions: its own id, by the one that the client is shown.
        self._questions: dict[str, object] = {}
        self._generation = 0

    @property
    def awaits_answers(self) -> bool:
        return any(it["method"] != "subscriptions/listen" for it in self._unanswered.values())

    def from_client(self, message: Any) -> Any:
        """Return what to send on, which may be `message` itself, or `None`."""
        if isinstance(message, list) and message:
            return [it for each in message if (it := self.from_client(each)) is not None] or None
        fields = as_object(message)
        params, method = as_object(fields.get("params")), fields.get("method")
        if method == "notifications/cancelled" and is_id(params.get("requestId")):
            self._unanswered.pop(params["requestId"], None)
        elif isinstance(method, str) and is_id(fields.get("id")):
            self._unanswered[fields["id"]] = fields
        elif method is None and isinstance(fields.get("id"), str):
            own = self._questions.pop(fields["id"], None)
            return None if own is None else fields | {"id": own}
        return message

    def from_gateway(self, message: Any) -> Any:
        if isinstance(message, list):
            return list(map(self.from_gateway, message))
        fields = as_object(message)
        params = as_object(fields.get("params"))
        if fields.get("method") == "notifications/cancelled":
            self._questions.pop(shown := self._shown(params.get("requestId")), None)
            return fields | {"params": params | {"requestId": shown}}
        if "method" in fields and "id" in fields:
            # The next gateway counts from 1 again, and must not get an answer meant for this.
            self._questions[shown := self._shown(fields["id"])] = fields["id"]
            return fields | {"id": shown}
        if "method" not in fields and str(fields.get("id")).startswith(_OWN_ID):
            return None
        if (request := self._unanswered.pop(fields.get("id"), None)) and "result" in fields:
            self._note_setup(request)
        return message

    def on_loss(self) -> list[Json]:
        """Return what the client must be told now that the gateway is gone."""
        lost = [it for it in self._unanswered.values() if not _is_repeatable(it["method"])]
        ending = f"The gateway ended before it answered. The call {CHECK_ITS_EFFECT}"
        answers = [failure(self._unanswered.pop(it["id"]), OutcomeUnknown(ending)) for it in lost]
        questions, self._questions = self._questions, {}
        self._generation += 1
        return answers + [
            notification("notifications/cancelled", {"requestId": q}) for q in questions
        ]

    def give_up(self, error: CallError) -> list[Json]:
        """Return the answers to all that waited for a gateway that has not come."""
        waiting, self._unanswered = self._unanswered, {}
        return [failure(request, error) for request in waiting.values()]

    def replay(self) -> list[Json]:
        """Return what a new gateway must be sent first."""
        setup = [it | {"id": f"{_OWN_ID}-{n}"} for n, it in enumerate(self._setup.values())]
        return [*setup, *self._unanswered.values()]

    def news(self) -> list[Json]:
        """Return what tells the client that the new gateway may offer other things."""
        was_legacy = ("initialize", "") in self._setup
        streams = [
            key for key, it in self._unanswered.items() if it["method"] == "subscriptions/listen"
        ]
        notices = []
        for kind in eras.LISTS:
            method = f"notifications/{kind}/list_changed"
            notices += [notification(method)] * was_legacy
            for stream in streams:
                wanted = as_object(
                    as_object(self._unanswered[stream].get("params")).get("notifications")
                )
                if wanted.get(f"{kind}ListChanged") is True:
                    notices.append(notification(method, {"_meta": {eras.SUBSCRIPTION_KEY: stream}}))
        return notices

    def _note_setup(self, request: Json) -> None:
        method, uri = request["method"], str(as_object(request.get("params")).get("uri", ""))
        if method in ("initialize", "logging/setLevel", "resources/subscribe"):
            self._setup[method, uri] = request
        elif method == "resources/unsubscribe":
            self._setup.pop(("resources/subscribe", uri), None)

    def _shown(self, question_id: object) -> str:
        return f"{self._generation}-{question_id}"


def failure(request: Json, error: CallError) -> Json:
    method = request["method"]
    if method != "tools/call":
        return error_response(request["id"], RpcError(INTERNAL_ERROR, str(error)))
    result = error_result(error)
    is_modern = eras.is_modern(method, as_object(request.get("params")))
    return result_response(
        request["id"], eras.modern_result(method, result) if is_modern else result
    )


def _is_repeatable(method: str) -> bool:
    return method in _REPEATABLE or method.endswith("/list")
