"""From a list of steps to the one function that a call goes down."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from attrs import frozen

from .call import Call, Proceed, Step
from .outcome import Outcome


@frozen
class Only:
    """A step that is left out where `applies` is false.

    That is decided once for each plan, so it may go by a call's plan, tool and agent alone.
    """

    applies: Callable[[Call], object]
    step: Step


def chained(steps: Sequence[Step], last: Proceed) -> Proceed:
    """Python calls a function several times as fast as a `partial` or a callable object."""
    if not steps:
        return last
    first, rest = steps[0], chained(steps[1:], last)
    step = first if inspect.isroutine(first) else first.__call__
    return lambda call: step(call, rest)


def routed(steps: Sequence[Step | Only], last: Proceed) -> Proceed:
    """Like `chained`, for steps that come after a call's tool and plan have been found."""
    chains: dict[tuple[Step, ...], Proceed] = {}

    def choose(call: Call) -> Proceed:
        wanted = (it for it in steps if not isinstance(it, Only) or it.applies(call))
        chosen = tuple(it.step if isinstance(it, Only) else it for it in wanted)
        return chains.get(chosen) or chains.setdefault(chosen, chained(chosen, last))

    def proceed(call: Call) -> Awaitable[Outcome]:
        known = call.plan.route
        chain: Proceed = known.get(proceed) or known.setdefault(proceed, choose(call))
        return chain(call)

    return proceed
