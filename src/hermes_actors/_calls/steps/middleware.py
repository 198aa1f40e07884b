"""The owner's own steps, each an `async def f(call, proceed)`."""

import logging
import math
from collections.abc import Awaitable, Sequence

import trio
from msgspec.structs import replace

from ..._errors import CHECK_ITS_EFFECT, CallError, Denied, RpcError
from ..._protocol.codec import Json, decode, decode_own, encode
from ..._protocol.content import ToolResult
from ..._protocol.payloads import opened, with_changes
from ..._toolbox.function import as_json, to_result
from ..._toolbox.middleware import Middleware, ToolCall
from ..._toolbox.toolbox import summary_of
from ..call import TOOLS_CALL, Call, Proceed, Step
from ..outcome import Answered, Outcome
from ..routes import Only, routed
from .repeats import Told
from .validation import arguments_of

logger = logging.getLogger(__name__)

Steps = Sequence[Step | Only]


class Middlewares:
    """The step that has the rest of the path go one of two ways.

    The `checks` must follow middleware, so that they see what it rewrote. The `deferrals` keep
    a result for later, so they must precede it, or it would never see that result. With no
    middleware the checks come first, which spares a call that they refuse from becoming a task.
    """

    def __init__(self, checks: Steps, deferrals: Steps, sending: Steps, last: Proceed) -> None:
        self._checks, self._deferrals, self._sending, self._last = checks, deferrals, sending, last
        self._plain = self._whole = routed([*checks, *deferrals, *sending], last)

    def use(self, functions: Sequence[Middleware]) -> None:
        """The first is the outermost. A call that is under way keeps those that it began with."""
        steps = [*self._deferrals, *map(_as_step, functions), *self._checks, *self._sending]
        self._whole = routed(steps, self._last) if functions else self._plain

    def proceed(self, call: Call) -> Awaitable[Outcome]:
        is_theirs = call.method == TOOLS_CALL and not call.tool.offered.is_built_in
        return self._whole(call) if is_theirs else self._plain(call)


def _as_step(function: Middleware) -> Step:
    def step(call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        return _Passage(function, call, proceed).run()

    return step


class _Passage:
    """One call's way through one middleware. What that leaves as it was keeps its bytes."""

    def __init__(self, function: Middleware, call: Call, proceed: Proceed) -> None:
        self._function, self._proceed = function, proceed
        self._name = getattr(function, "__name__", type(function).__name__)
        self._call = call.in_one_piece().noting_what_was_asked()
        self._outcome: Outcome | None = None
        self._is_over = False
        # Under asyncio, a `proceed` that was cancelled may still be ending when the next begins.
        self._turn = trio.Lock()
        self._own_time = trio.CancelScope()

    async def run(self) -> Outcome:
        call, record = self._call, self._call.record
        shown = ToolCall(
            tool=call.tool.address,
            arguments=arguments_of(call),
            agent=record.agent,
            request_id=record.request_id,
        )
        self._own_time.relative_deadline = call.plan.timeout
        try:
            with self._own_time:
                return self._as_outcome(await self._function(shown, self._go_on))
            why = f"has not ended within {call.plan.timeout:g} s"
        except (CallError, RpcError) as error:
            if self._outcome is not None and error is self._outcome.reply:
                return self._outcome
            # Another error may say that nothing was sent, as one from a call of its own does.
            if not isinstance(error, Denied) and not record.may_have_run:
                raise
            why = f"says: {error.message}"
            if not isinstance(error, Denied):
                why = f"has raised {type(error).__name__}"
                logger.warning("The middleware %s has raised", self._name, exc_info=True)
        except (Exception, SystemExit) as error:
            logger.warning("The middleware %s has raised", self._name, exc_info=True)
            why = f"has raised {summary_of(error)}"
        finally:
            self._is_over = True
        call.note("denied", f"since the middleware {self._name} {why}")
        fate = f"The call's result is withheld. It {CHECK_ITS_EFFECT}"
        fate = fate if record.may_have_run else "The call was not sent."
        raise Denied(f"{fate} The middleware {self._name} {why}")

    async def _go_on(self, shown: ToolCall) -> ToolResult:
        """The first result of a `Repeated` is given as a result, so that it is filtered too."""
        if not isinstance(shown, ToolCall) or shown.tool != self._call.tool.address:
            raise TypeError("proceed takes the call, or what its `replace` returns")
        async with self._turn:
            self._outcome = await self._send(self._call, shown)
        if (result := _result_in(self._outcome)) is None:
            assert isinstance(self._outcome.reply, Exception)
            raise self._outcome.reply
        return ToolResult(decode_own(encode(result)))

    async def _send(self, call: Call, shown: ToolCall) -> Outcome:
        if self._is_over or (call.plan.is_write and call.record.may_have_run):
            raise RuntimeError("proceed cannot run after the call, or again for a write")
        arguments = with_changes(call.params["arguments"], decode(encode(shown.arguments)))
        if arguments is not call.params["arguments"]:
            call.note("middleware", f"{self._name} has rewritten its arguments")
            call = replace(call, params={**call.params, "arguments": arguments})
        self._own_time.deadline = math.inf
        try:
            return await self._proceed(call)
        finally:
            self._own_time.deadline = trio.current_time() + call.plan.timeout

    def _as_outcome(self, value: object) -> Outcome:
        if value is None:
            raise TypeError("it has returned None, and not a result")
        is_result = isinstance(value, dict) and isinstance(value.get("content"), list)
        result = as_json(value) if is_result else to_result(value)
        if self._outcome is None or (before := _result_in(self._outcome)) is None:
            self._call.note("middleware", f"{self._name} has answered it")
            return Answered(result)
        if isinstance(self._outcome, Told):
            return self._outcome.with_result(result)
        changed = {k: it for k, it in result.items() if encode(it) != encode(opened(before.get(k)))}
        return replace(self._outcome, reply={k: changed.get(k, before.get(k)) for k in result})


def _result_in(outcome: Outcome) -> Json | None:
    if isinstance(outcome, Told):
        return outcome.result
    return outcome.reply if isinstance(outcome.reply, dict) else None
