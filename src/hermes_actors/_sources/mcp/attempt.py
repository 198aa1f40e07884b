"""One attempt at a call: its rounds of input, and what a failure to get an answer is called."""

from collections.abc import Mapping
from contextlib import nullcontext

import trio

from ..._catalog.calls import Call, Question
from ..._errors import (
    CHECK_ITS_EFFECT,
    CallError,
    NeedsLogin,
    OutcomeUnknown,
    Overloaded,
    RpcError,
    TooLarge,
    Unavailable,
)
from ..._http.statuses import TRANSIENT, is_server_failure
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.headers import argument_rules
from ..._protocol.jsonrpc import HEADER_MISMATCH, INTERNAL_ERROR, URL_ELICITATION_REQUIRED
from ..._protocol.requests import (
    Congested,
    ConnectionLost,
    MessageTooLarge,
    Refused,
    Unauthorized,
    WireError,
)
from ..oauth.credentials import needs_login
from .link import Link
from .session import Session

_MAX_ROUNDS = 32
# A server that hands back only its state is shedding load, so the next round waits.
_ROUND_PAUSE_SECONDS = 0.1
_MAX_SESSIONS = 4
_ADVICE = f"It {CHECK_ITS_EFFECT}"


async def attempt(link: Link, call: Call, params: Json) -> Json:
    questions, caller = link.owner.questions, call.caller
    for _ in range(_MAX_ROUNDS):
        result = await _send_logged_in(link, call, params)
        if not eras.needs_input(result):
            return result
        asked = [
            Question(str(as_object(it).get("method")), as_object(as_object(it).get("params")), key)
            for key, it in as_object(result.get("inputRequests")).items()
        ]
        if caller.takes_input_required and all(questions.may_pass(q, caller) for q in asked):
            return result
        params = {k: v for k, v in params.items() if k not in ("requestState", "inputResponses")}
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        if asked:
            params["inputResponses"] = await _answer_all(link, call, asked)
        else:
            await trio.sleep(_ROUND_PAUSE_SECONDS)
    raise OutcomeUnknown(
        f"The server {link.owner.name} asked for input {_MAX_ROUNDS} times over. {_ADVICE}"
    )


async def _answer_all(link: Link, call: Call, asked: list[Question]) -> Json:
    answers: Json = {}
    failures: list[Exception] = []

    async def answer(question: Question) -> None:
        try:
            answers[str(question.key)] = await link.owner.questions.answer(question, [call])
        except (RpcError, WireError) as error:
            failures.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for question in asked:
            nursery.start_soon(answer, question)
    if failures:  # The modern protocol has no way to tell a server of a refusal.
        call.was_answered = True
        raise Unavailable(
            f"The server {link.owner.name} needs input that it cannot be given. {failures[0]}",
            may_have_run=True,
        )
    return answers


async def _send_logged_in(link: Link, call: Call, params: Json) -> Json:
    """If somebody is being asked to log in, the call waits for that."""
    try:
        return await _send(link, call, params)
    except NeedsLogin:
        credentials = link.owner.credentials
        if credentials is None or (ended := credentials.offer_ended) is None:
            raise
    call.note("waiting", "for a login")
    with call.waiting_for_a_person():
        await ended.wait()
    call.has_waited = True
    return await _send(link, call, params)


async def _send(link: Link, call: Call, params: Json) -> Json:
    ran_before = call.may_have_run
    for _ in range(_MAX_SESSIONS):
        session = await _checkout(link, call)
        if call.caller.log_level is not None:
            await session.hear_logs(call.caller.log_level)
        call.may_have_run = False
        if not call.method.endswith("/list"):
            # The server has started well, so a call that crashes it must not get it parked. Lists
            # are left out, since each restart makes clients ask for them again.
            link.mark_healthy()
        try:
            result = await session.perform(call, params, await _headers(session, call))
        except RpcError as error:
            link.mark_healthy()
            raise _screen(link, call, error) from None
        except WireError as error:
            # A request that a dead session never took loses nothing by waiting for the next.
            if call.may_have_run or not isinstance(error, ConnectionLost) or not session.retired:
                failure = _explain(link, error, sent=call.may_have_run)
                if ran_before and not failure.may_have_run:
                    failure.may_have_run = True
                    failure.message += f" But an earlier round {CHECK_ITS_EFFECT}"
                _classify(session, call, error)
                _offer_login(session, error)
                raise failure from error
            reason = str(error)
        else:
            link.mark_healthy()
            return result
        finally:
            call.may_have_run |= ran_before
    raise link.unavailable(reason)


async def _checkout(link: Link, call: Call) -> Session:
    while True:
        if (session := link.live_session()) is None:
            call.has_waited = True
            with call.waiting_its_turn() if link.is_expected else nullcontext():
                session = await link.checkout()
        call.has_waited |= link.owner.adopt_listing(link, session)
        if not await call.confirm_if_waited() or not session.retired:
            return session


async def _headers(session: Session, call: Call) -> Mapping[str, str]:
    if not session.modern or session.transport != "http" or call.tool is None:
        return {}
    tool = session.services.catalog.find(call.tool.address) or call.tool
    if not tool.offered.marks_arguments:
        return {}
    rules = await argument_rules()
    marks = rules.x_mcp_header_map(tool.definition["inputSchema"])
    try:
        return dict(rules.mcp_param_headers(marks, as_object(call.params.get("arguments"))))
    except UnicodeEncodeError:
        return {}  # A lone surrogate has no place in a header, as the server will tell the caller.


def _screen(link: Link, call: Call, error: RpcError) -> Exception:
    """Two errors are not for the caller's eyes."""
    name = link.owner.name
    if error.code == HEADER_MISMATCH and not call.may_have_run:
        link.tools_are_stale.set()
        call.was_answered, call.retry_after = True, 0
        return Unavailable(f"The server {name} seems to have changed this tool. Try again. {error}")
    if error.code == URL_ELICITATION_REQUIRED and not link.server.elicitation.allow_url:
        return RpcError(
            INTERNAL_ERROR,
            f"The server {name} wants a URL opened, which needs `elicitation: {{allow_url: true}}`",
        )
    return error


def _offer_login(session: Session, error: WireError) -> None:
    need = session.login_need if isinstance(error, Unauthorized) else None
    if need is not None and not need.is_futile and session.credentials is not None:
        session.credentials.offer_login()


def _classify(session: Session, call: Call, error: WireError) -> None:
    if isinstance(error, Refused):
        call.was_answered = not is_server_failure(error.status)
        if error.status in TRANSIENT:
            call.retry_after = error.retry_after or 0
    elif isinstance(error, ConnectionLost):
        call.retry_after, call.was_cut_off = 0, True
        if call.may_have_run and session.closed and not session.is_replaced:
            call.crashes += 1


def _explain(link: Link, error: WireError, *, sent: bool) -> CallError:
    name = link.owner.name
    match error:
        case MessageTooLarge():
            what = "answer" if sent else "request"
            advice = "Ask for less, or raise max_message_bytes."
            return TooLarge(f"The {what} is {error}. {advice}", may_have_run=sent)
        case Congested():
            return Overloaded(
                f"The server {name} is not reading its input, so the call was not sent. "
                "Try again later."
            )
        case Unauthorized():
            return needs_login(name, str(error))
        case Refused(status=status) if not sent:
            kind = {413: TooLarge, 429: Overloaded}.get(status, Unavailable)
            wait = f" Try again in {error.retry_after:.0f} s." if error.retry_after else ""
            return kind(f"The call was refused, and did not run.{wait} The server {name} {error}")
        case ConnectionLost() if not sent:
            return link.unavailable(str(error))
        case ConnectionLost() | Refused():
            return OutcomeUnknown(f"The call got no answer. {_ADVICE} The server {name} {error}")
    return OutcomeUnknown(f"The answer of {name} cannot be read: {error}. {_ADVICE}")
