"""The team's part of a soak, from its first gateway to its verdict."""

from collections import Counter

import trio
from attrs import define, field

from tests.support.web import open_http
from tests.teams.people import call

from ..audit import HANG_SECONDS, Report
from ..holdings import WARM_UP, Holdings, excesses, holdings_of, settled
from ..processes import describe, survivors, working_in
from ..records import read_records
from .judge import Evidence, judge
from .office import PROBE_TOKEN
from .storm import Storm

# A server that was started for a link that never called it may stay for two minutes.
_SETTLING_SECONDS = 150


@define
class TeamOutcome:
    report: Report
    seconds: float = 0
    storm: Storm | None = None
    early: Holdings | None = None
    late: Holdings | None = None
    # What the OAuth server has seen.
    seen: dict = field(factory=dict)
    runs: int = 0
    excused: Counter = field(factory=Counter)


async def soak_the_team(office, outcome, seed, seconds):
    async def rage(seconds):
        began = trio.current_time()
        await storm.rage(seconds)
        outcome.seconds += trio.current_time() - began
        await storm.use_everything()

    outcome.storm = storm = Storm(office, outcome.report, seed)
    async with trio.open_nursery() as nursery:
        with trio.fail_after(3 * HANG_SECONDS):
            await office.push()
            for replica in office.replicas:
                await office.start(replica)
            for editor in storm.editors:
                nursery.start_soon(editor.run)
            for person in storm.people:
                await person.sign_in()
        for site in (office.steady, office.laptop):
            nursery.start_soon(storm.approve, site)
        await storm.use_everything()
        await rage(seconds * WARM_UP)
        outcome.early = await settled(lambda: _look(storm), None, _SETTLING_SECONDS)
        await rage(max(seconds - outcome.seconds, seconds * WARM_UP))
        outcome.late = await settled(lambda: _look(storm), outcome.early, _SETTLING_SECONDS)
        for finding in excesses(outcome.early, outcome.late):
            outcome.report.find(*finding)
        await _end(storm, outcome.report)
        nursery.cancel_scope.cancel()
    outcome.seen = await office.world.control()
    refreshes = ["refresh of a login"] * ("refresh_token" not in outcome.seen["grants"])
    if gaps := storm.gaps() + refreshes:
        outcome.report.find("never done", gaps)


def judge_the_team(office, outcome):
    storm, notes = outcome.storm, office.notes.read_text().split()
    records = [*read_records(office.steady.home, office.steady.store)]
    records += read_records(office.laptop.home)
    impostors, runs = outcome.seen.get("impostors", []), office.runs()
    evidence = Evidence(storm.wishes.by_line, runs, notes, impostors, storm.approved, records)
    findings, outcome.excused = judge(evidence)
    outcome.runs = len(notes) + sum(map(len, runs.values()))
    for path, text in office.logs().items():
        if (at := text.find("Traceback")) >= 0:
            findings.append(("error in the gateway", f"{path}: {text[max(0, at - 300) :][:3000]}"))
    for finding in findings:
        outcome.report.find(*finding)


async def _look(storm):
    office = storm.office
    async with open_http(trust_env=False) as http:
        with trio.fail_after(HANG_SECONDS):
            own = await call(http, office.steady.url, PROBE_TOKEN, "probe.holdings")
            links = [(await editor.caller()).process.pid for editor in storm.editors]
    others = [*links, *office.mortal.pids, *office.laptop.pids[:1]]
    return holdings_of(own["structuredContent"], office.steady.program.pid, office.folder, others)


async def _end(storm, report):
    """The laptop's gateway must end by itself, once its last link has."""
    office = storm.office
    with trio.fail_after(HANG_SECONDS):
        for editor in storm.editors:
            await editor.drop_link(is_killed=False, for_good=True)
    for replica in office.replicas:
        replica.program.process.terminate()
    await survivors(working_in(office.folder), HANG_SECONDS)
    for process in working_in(office.folder):
        report.find("process left", f"at the end: {describe(process)}")
    for replica in office.replicas:
        if status := replica.program.process.poll():
            report.find(f"exit status {status}", replica.name)
