"""The soak's checks can fail: each is shown evidence that has been doctored."""

from collections import Counter
from types import SimpleNamespace

import pytest
import trio
from attrs import evolve, frozen

from tests.soak.audit import Report
from tests.soak.holdings import Holdings, excesses, holdings_of
from tests.soak.processes import running
from tests.soak.team.judge import Evidence, judge
from tests.soak.team.wishes import Attempt, Wish, Wishes

LINE, OTHER = "line-0-end", "line-1-end"
RUN = {"instance": "a", "serves": "desk of ann in shop", "folder": "shop"}
RECORD = {"agent": "ann", "project": "shop-1a2b3c", "tool": "desk.write", "is_write": True}
RECORD |= {"arguments": LINE, "outcome": "ok", "may_have_run": True, "attempts": 1, "steps": []}
REPEAT = RECORD | {"outcome": "repeated", "attempts": 0}
HOLDINGS = Holdings(10**8, 10**8, 10**6, Counter(actor=200), 80, 14, [])


@frozen(eq=False)
class Link:
    name = agent = "ann"
    sort, project = "link", "shop"

    def choose_site(self, wanted):
        return SimpleNamespace(name="laptop")

    async def send(self, site, params, hangs_up):
        await trio.sleep_forever()


def checks(*, runs=(RUN,), records=(RECORD,), impostors=(), killed_at=(), hangs_up=True, **details):
    """For a wish that was sent at 10 s and again at 11 s, and was answered at 12 s."""
    site = SimpleNamespace(name="laptop", killed_at=killed_at)
    attempts = [Attempt(site, hangs_up, 10, 11), Attempt(site, False, 11, 12)]
    wish = evolve(
        Wish("write", Link(), [LINE], attempts=attempts, outcome="ok", ended=12), **details
    )
    findings, _ = judge(Evidence({LINE: wish}, {LINE: runs}, [], impostors, set(), records))
    return [check for check, _ in findings]


TWICE = {"runs": [RUN] * 2, "records": [RECORD] * 2}


@pytest.mark.parametrize(
    ("doctored", "expected"),
    [
        ({}, None),
        (TWICE, "write run twice"),
        (TWICE | {"killed_at": [11]}, None),
        (TWICE | {"killed_at": [9, 13]}, "write run twice"),
        (TWICE | {"killed_at": [11], "has_key": True}, "write run twice"),
        (TWICE | {"killed_at": [11], "hangs_up": False}, "write run twice"),
        ({"runs": []}, "wrong word on a write"),
        ({"records": [REPEAT]}, "unrecorded write"),
        ({"records": [RECORD | {"tool": "run_script"}]}, "unrecorded write"),
        ({"records": [RECORD | {"may_have_run": False}]}, "unrecorded write"),
        ({"records": [RECORD | {"agent": "bob"}]}, "record under another's name"),
        ({"runs": [RUN | {"serves": "desk of bob in shop"}]}, "call on another's instance"),
        ({"runs": [RUN | {"folder": "blog"}]}, "call on another's instance"),
        ({"impostors": [["ada", "grace", "ada"]]}, "call with another's credential"),
        ({"kind": "approval"}, "write without approval"),
    ],
)
def test_the_judge(doctored, expected):
    assert checks(**doctored) == ([expected] if expected else [])


def test_two_links_that_are_alike_may_not_share_an_instance():
    wishes = {line: Wish("write", Link(), [line]) for line in (LINE, OTHER)}
    records = [RECORD | {"arguments": line} for line in wishes]
    findings, _ = judge(Evidence(wishes, {it: [RUN] for it in wishes}, [], [], set(), records))
    assert [check for check, _ in findings] == ["call on another's instance"]


async def test_a_call_with_no_answer_has_hung(autojump_clock):
    wishes = Wishes(None, report := Report())
    await wishes.pursue(wishes.make("write", Link()))
    assert [it.partition(",")[0] for it in report.findings] == ["hung call"]


@pytest.mark.parametrize(
    ("growth", "expected"),
    [
        ({"resident": 12 * 10**7}, "memory grew"),
        ({"blocks": 1_060_000}, "memory grew"),
        ({"processes": 15}, "process left"),
    ],
)
def test_growth(growth, expected):
    assert [check for check, _ in excesses(HOLDINGS, evolve(HOLDINGS, **growth))] == [expected]


async def test_a_process_of_no_gateways_is_left_over(tmp_path):
    own = {"untrimmed": 1, "resident": 1, "blocks": 1, "tasks": {}, "descriptors": 1}
    folder = tmp_path.resolve()
    async with running(["cat"], cwd=folder) as gateway, running(["cat"], cwd=folder) as stray:
        (found,) = holdings_of(own, gateway.pid, folder).strays
        assert found.startswith(f"{stray.pid} ")
