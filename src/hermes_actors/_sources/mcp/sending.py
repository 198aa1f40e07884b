"""One request of a caller's to a server, and which outcome each way of ending is."""

from collections.abc import Mapping

import trio
from msgspec.structs import replace

from ..._calls.call import TOOLS_CALL, Call
from ..._calls.destination import Attempt
from ..._calls.outcome import Answered, Failed, Fault, Lost, NeverSent, Outcome, Refused, Unfinished
from ..._errors import (
    CHECK_ITS_EFFECT,
    OutcomeUnknown,
    Overloaded,
    RpcError,
    TooLarge,
    Unavailable,
)
from ..._http.statuses import TRANSIENT, is_server_failure
from ..._protocol import eras, tasks
from ..._protocol.codec import Json, as_object
from ..._protocol.headers import argument_rules
from ..._protocol.jsonrpc import HEADER_MISMATCH, INTERNAL_ERROR, URL_ELICITATION_REQUIRED
from ..._protocol.requests import (
    BadAnswer,
    BadStatus,
    Congested,
    ConnectionLost,
    MessageTooLarge,
    Unauthorized,
    WireError,
)
from ..oauth.credentials import Credentials, needs_login
from .connection_state import ConnectionState
from .following import asking_for_task, follow, task_in
from .lifecycle import Event
from .questions import no_input, questions_in
from .session import Session

# A server that hands back only its state is shedding load, so the next round waits.
_ROUND_PAUSE_SECONDS = 0.1
_KNOWN_TYPES = (None, "complete", "input_required")
_ADVICE = f"It {CHECK_ITS_EFFECT}"


async def send(state: ConnectionState, session: Session, call: Call, attempt: Attempt) -> Outcome:
    is_marked = call.method == TOOLS_CALL and call.tool.offered.marks_arguments
    headers = await _headers(session, call) if is_marked else {}
    try:
        if session.retired:  # That has happened since the checkout.
            raise ConnectionLost(session.peer.close_reason or "is being replaced")
        if "tasks" in session.greeting.capabilities:
            call = asking_for_task(session, call)
        result = await session.perform(call, attempt, headers)
        if "content" not in result and (task := task_in(result, call)):
            return await follow(state, session, call, attempt, task)
        if result.get("resultType") not in _KNOWN_TYPES and session.modern:
            _check_may_pass(result, call)
    except RpcError as error:
        if tasks.wants_extension(error) and _may_stand_in(call):
            attempt.is_sent, caller = False, replace(call.caller, on_task=lambda state: None)
            return await send(state, session, replace(call, caller=caller), attempt)
        if error.code == URL_ELICITATION_REQUIRED:
            session.questions.note_urls(as_object(error.data).get("elicitations"), call.caller)
        return _of_error(state, call, error, is_sent=attempt.is_sent)
    except Unauthorized as error:
        if (need := session.login_need) and not need.is_futile and session.credentials:
            session.credentials.offer_login()
        refusal = (Lost if attempt.is_sent else Refused)(needs_login(call.tool.source, str(error)))
        return await after_any_login(session.credentials, refusal, call)
    except WireError as error:
        if attempt.is_sent:
            return _of_loss(session, call.tool.source, error)
        return _of_failure_to_send(state, session, error)
    return (
        await _gather_input(session, call, result) if eras.needs_input(result) else Answered(result)
    )


def _check_may_pass(result: Json, call: Call) -> None:
    """A modern client can judge an extension's result, but any other would take it as complete."""
    if not call.caller.takes_input_required:
        raise BadAnswer(f"its resultType {str(result['resultType'])[:50]!r} is unknown")


def _may_stand_in(call: Call) -> bool:
    """Whether we follow a task for a client that cannot. A modern server seen as itself says no."""
    caller = call.caller
    return caller.on_task is None and not (caller.catalog.only and caller.takes_input_required)


async def after_any_login(credentials: Credentials | None, failure: Failed, call: Call) -> Failed:
    """If somebody is being asked to log in, the call waits for that and is then sent again."""
    if (
        credentials is None
        or (ended := credentials.offer_ended) is None
        or isinstance(failure, Lost)
    ):
        return failure
    call.note("waiting", "for a login")
    login = f"a login, which `hermes-actors login {call.tool.source}` also makes"
    with call.clock.paused(), call.waiting_for(login, is_urgent=True):
        await ended.wait()
    return replace(failure, resend=True)


async def _headers(session: Session, call: Call) -> Mapping[str, str]:
    if not session.modern or not session.transport.has_own_streams:
        return {}
    rules = await argument_rules()
    marks = rules.x_mcp_header_map(call.tool.offered.definition["inputSchema"])
    try:
        return dict(rules.mcp_param_headers(marks, call.arguments))
    except UnicodeEncodeError:
        return {}  # A lone surrogate has no place in a header, as the server will tell the caller.


async def _gather_input(session: Session, call: Call, result: Json) -> Outcome:
    """A modern server needs input. The client can be left to give it, or we get it here."""
    questions, caller = session.questions, call.caller
    asked = questions_in(result)
    if caller.takes_input_required and all(questions.may_pass(it, caller) for it in asked):
        shown = (questions.shown_to(caller, it) for it in asked)
        signed = {it.key: {"method": it.method, "params": it.params} for it in shown if it.as_sent}
        return Answered(
            result | {"inputRequests": result["inputRequests"] | signed} if signed else result
        )
    inputs = {"requestState": result["requestState"]} if "requestState" in result else {}
    if not asked:
        await trio.sleep(_ROUND_PAUSE_SECONDS)
        return Unfinished(result, inputs)
    try:
        return Unfinished(
            result, inputs | {"inputResponses": await questions.answer_all(asked, call)}
        )
    except (RpcError, WireError) as error:
        return no_input(call.tool.source, error)


def _of_error(state: ConnectionState, call: Call, error: RpcError, *, is_sent: bool) -> Outcome:
    """A server's own error goes to the caller, but for two."""
    name = call.tool.source
    if error.code == HEADER_MISMATCH and not is_sent:
        state.notices.doubt_tools()
        changed = f"The server {name} seems to have changed this tool. Try again. {error}"
        return Refused(Unavailable(changed), retry_after=0)
    if error.code == URL_ELICITATION_REQUIRED and not state.spec.server.elicitation.allow_url:
        needs = "`elicitation: {allow_url: true}`"
        error = RpcError(
            INTERNAL_ERROR, f"The server {name} wants a URL opened, which needs {needs}"
        )
    return Answered(error)


def _of_loss(session: Session, name: str, error: WireError) -> Lost:
    no_answer = OutcomeUnknown(f"The call got no answer. {_ADVICE} The server {name} {error}")
    match error:
        case MessageTooLarge():
            return Lost(_too_large("answer", error))
        case BadStatus(status=status):
            fault = Fault.SILENT if is_server_failure(status) else None
            return Lost(no_answer, fault, _retry_after(error))
        case ConnectionLost():
            is_on_purpose = session.ending in (Event.REPLACED, Event.LOGIN_CHANGED)
            has_crashed = session.closed and not is_on_purpose
            return Lost(no_answer, Fault.CRASHED if has_crashed else Fault.CUT_OFF, 0)
    unreadable = f"The answer of {name} cannot be read: {error}. {_ADVICE}"
    return Lost(OutcomeUnknown(unreadable), Fault.SILENT)


def _of_failure_to_send(state: ConnectionState, session: Session, error: WireError) -> Failed:
    server = f"The server {state.registration.name}"
    match error:
        case MessageTooLarge():
            return NeverSent(_too_large("request", error))
        case Congested():
            why = f"{server} is not reading its input, so the call was not sent."
            return NeverSent(Overloaded(f"{why} Try again later."))
        case BadStatus(status=status):
            kind = {413: TooLarge, 429: Overloaded}.get(status, Unavailable)
            wait = f" Try again in {error.retry_after:.0f} s." if error.retry_after else ""
            refusal = kind(f"The call was refused, and did not run.{wait} {server} {error}")
            return Refused(refusal, retry_after=_retry_after(error))
    # A request that a dead session never took loses nothing by waiting for the next.
    return NeverSent(state.unavailable(str(error)), Fault.DOWN, 0, resend=session.retired)


def _too_large(what: str, error: MessageTooLarge) -> TooLarge:
    return TooLarge(f"The {what} is {error}. Ask for less, or raise max_message_bytes.")


def _retry_after(error: BadStatus) -> float | None:
    return error.retry_after or 0 if error.status in TRANSIENT else None
