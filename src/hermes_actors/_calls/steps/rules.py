"""Rules on a call's arguments, and rates."""

import math
import time
from collections.abc import Awaitable

from attrs import evolve
from msgspec.structs import replace

from ..._errors import Denied, RateLimited, Unavailable
from ..._store.engines.connection import StoreError
from ..._store.tables import rates
from ..._store.tables.rates import Quota, Take, Windows
from ..call import TOOLS_CALL, Call, Proceed
from ..ledger import Ledger
from ..outcome import Outcome


def ruled_on(call: Call) -> Call:
    """Return the call, held for approval if a rule wants that. Raises `Denied`."""
    arguments = call.arguments if call.method == TOOLS_CALL else call.params
    breaches = []
    for rule, check in call.plan.checks:
        if not check.passes(arguments):
            breaches.append(breach := f"the rule {rule.name} says that {check}")
            if rule.otherwise == "deny":
                call.note("denied", f"since {breach}")
                raise Denied(f"The call was not sent, since {breach}.")
    if not breaches:
        return call
    call.note("rule", f"it needs approval, since {(breach := '; '.join(breaches))}")
    return replace(call, plan=evolve(call.plan, needs_approval=True, breach=breach))


class Rules:
    """The step after validation, which so sees the arguments as they will be sent.

    A call that is denied counts toward no rate.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # As the store last had them. What is full here is full there, so a flood asks it nothing.
        self._windows: Windows = {}

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if call.plan.checks:
            call = ruled_on(call)
        return self._count(call, proceed) if call.plan.quotas else proceed(call)

    async def _count(self, call: Call, proceed: Proceed) -> Outcome:
        full = rates.fullest(self._windows, call.plan.quotas, time.time()) or await self._take(call)
        if full is not None:
            quota, wait = full
            call.note("denied", told := f"{quota.source} allows {quota.rate.as_typed}")
            advice = f"Try again in {math.ceil(wait)} s."
            raise RateLimited(f"The call was not sent, since {told}. {advice}", wait)
        # It has been counted once, so its rounds of input must not come back as new calls.
        return await proceed(call.in_one_piece())

    async def _take(self, call: Call) -> tuple[Quota, float] | None:
        """While the store is away, a write is refused, and a read is counted here alone."""
        take, is_write = Take(call.plan.quotas), call.plan.is_write
        try:
            await self._ledger.count(take, call.caller.session_id, may_fail=not is_write)
        except StoreError as error:
            if is_write:
                why = f"its rate cannot be checked. Try again later. The cause: {error}"
                raise Unavailable(f"The call was not sent, because {why}") from None
            call.note("rule", "its rate is counted by this gateway alone, while the store is away")
            if (full := rates.fullest(self._windows, take.quotas, time.time())) is None:
                rates.add_call(self._windows, take.quotas, time.time())
            return full
        self._windows |= {it.key: take.windows.get(it.key, []) for it in take.quotas}
        return take.full
