"""One soak, from its folder to its verdict."""

import signal
import traceback
from contextlib import AsyncExitStack

import trio
from attrs import define, field

from .audit import HANG_SECONDS, Audit
from .chance import Chance
from .gateway import Gateway
from .holdings import Holdings, excesses, measure
from .processes import describe, end_all_in, working_in
from .sources import attached_agent, open_sources
from .storm import Storm

# The share of the time that comes before the early look at the gateway's holdings.
_WARM_UP = 0.25


@define
class Outcome:
    seed: int
    audit: Audit
    left_out: list[str] = field(factory=list)
    seconds: float = 0
    writes: int = 0
    early: Holdings | None = None
    late: Holdings | None = None
    ending: str | None = None


async def soak(folder, seed, seconds, say=print):
    (ledger := folder / "ledger").touch()
    gateway, outcome = Gateway(folder / "gateway"), Outcome(seed, Audit(ledger, say))
    try:
        async with AsyncExitStack() as stack:
            gateway.sources, outcome.left_out = await open_sources(stack, gateway, ledger)
            async with gateway.running():
                async with attached_agent(gateway) as agent, trio.open_nursery() as nursery:
                    gateway.sources.append(agent)
                    nursery.start_soon(_hear_surprises, gateway, outcome.audit)
                    await _storm_and_measure(gateway, outcome, seconds)
                    nursery.cancel_scope.cancel()
                await _end(gateway, outcome)
    except Exception as error:
        cause = "".join(traceback.format_exception(_first_leaf(error)))
        outcome.audit.find("cut short", f"{cause}The gateway's last words:\n{gateway.last_words()}")
    finally:
        end_all_in(gateway.folder)
    outcome.writes = outcome.audit.check_ledger()
    return outcome


async def _storm_and_measure(gateway, outcome, seconds):
    async def rage(seconds, **options):
        began = trio.current_time()
        await storm.rage(seconds, **options)
        outcome.seconds += trio.current_time() - began

    audit, names = outcome.audit, [source.name for source in gateway.sources]
    storm = Storm(gateway, audit, outcome.seed)
    async with storm.hitting(*names):
        pass  # They are starting.
    if audit.findings:
        return
    await rage(seconds * _WARM_UP)
    outcome.early = await measure(storm)
    await rage(seconds * (1 - _WARM_UP), until_complete=True)
    outcome.late = await measure(storm, outcome.early)
    for finding in excesses(outcome.early, outcome.late):
        audit.find(*finding)
    if gaps := storm.gaps():
        audit.find("never done", gaps)


async def _hear_surprises(gateway, audit):
    while True:
        for text in (await gateway.orders.request("surprises"))["texts"]:
            audit.find("error in the gateway", text)
        await trio.sleep(0.5)


async def _end(gateway, outcome):
    outcome.ending = Chance(outcome.seed, "ending").choice(["EOF", "SIGTERM", "SIGKILL"])
    if outcome.ending == "EOF":
        await gateway.process.stdin.aclose()
    else:
        gateway.process.send_signal(signal.Signals[outcome.ending])
    with trio.move_on_after(HANG_SECONDS):
        await gateway.process.wait()
        while working_in(gateway.folder):  # noqa: ASYNC110
            await trio.sleep(0.1)
    for process in working_in(gateway.folder):
        outcome.audit.find("process left", f"after {outcome.ending}: {describe(process)}")
    if outcome.ending != "SIGKILL" and (status := gateway.process.returncode):
        outcome.audit.find(f"exit status {status}", gateway.last_words())


def _first_leaf(error):
    return _first_leaf(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
