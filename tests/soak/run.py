"""One soak, from its folder to its verdict. It has two parts, which run side by side.

The lone gateway has every kind of source and front, and faults inside it. The team has replicas,
links, people and scripts, and gateways that are killed.
"""

import signal
import traceback
from contextlib import AsyncExitStack, contextmanager

import pytest
import trio
from attrs import define, field

from .audit import HANG_SECONDS, Audit, Report
from .chance import Chance
from .gateway import Gateway
from .holdings import WARM_UP, Holdings, excesses, measure
from .processes import describe, end_all_in, working_in
from .records import read_records
from .sources import attached_agent, open_sources
from .storm import Storm
from .team.office import open_office
from .team.run import TeamOutcome, judge_the_team, soak_the_team

PARTS = ("lone", "team")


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
    team: TeamOutcome | None = None

    @property
    def findings(self):
        return self.audit.findings + (self.team.report.findings if self.team else [])


async def soak(folder, seed, seconds, say=print, parts=PARTS):
    (ledger := folder / "ledger").touch()
    gateway, outcome = Gateway(folder / "gateway"), Outcome(seed, Audit(ledger, say))
    async with AsyncExitStack() as stack:
        try:
            if "team" in parts:
                office = await stack.enter_async_context(open_office(folder / "team"))
                outcome.team = TeamOutcome(Report(say))
        except pytest.skip.Exception as missing:
            outcome.left_out.append(f"the team: {missing}")
        async with trio.open_nursery() as nursery:
            if "lone" in parts:
                nursery.start_soon(_soak_the_lone_gateway, gateway, outcome, seconds)
            if outcome.team:
                with _finding_errors(
                    outcome.team.report, lambda: f"See the logs in {office.folder}"
                ):
                    await soak_the_team(office, outcome.team, seed, seconds)
        # These hold up the loop, so they wait until no call is left to be timed.
        outcome.writes = outcome.audit.check_ledger(read_records(gateway.folder / "home"))
        if outcome.team:
            judge_the_team(office, outcome.team)
    return outcome


@contextmanager
def _finding_errors(report, last_words):
    try:
        yield
    except Exception as error:
        cause = "".join(traceback.format_exception(_first_leaf(error)))
        report.find("cut short", f"{cause}{last_words()}")


async def _soak_the_lone_gateway(gateway, outcome, seconds):
    with _finding_errors(outcome.audit, lambda: f"Its last words:\n{gateway.last_words()}"):
        async with AsyncExitStack() as stack:
            stack.callback(end_all_in, gateway.folder)
            gateway.sources, left_out = await open_sources(stack, gateway, outcome.audit.ledger)
            outcome.left_out += left_out
            async with gateway.running():
                async with attached_agent(gateway) as agent, trio.open_nursery() as nursery:
                    gateway.sources.append(agent)
                    nursery.start_soon(_hear_surprises, gateway, outcome.audit)
                    await _storm_and_measure(gateway, outcome, seconds)
                    nursery.cancel_scope.cancel()
                await _end(gateway, outcome)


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
    await rage(seconds * WARM_UP)
    outcome.early = await measure(storm)
    await rage(seconds * (1 - WARM_UP), until_complete=True)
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
