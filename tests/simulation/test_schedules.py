"""The real gateway passes its schedules, and one with a planted bug does not."""

from collections import Counter

import pytest

from hermes_actors._calls import outcome
from hermes_actors._calls.ledger import Ledger
from hermes_actors._calls.steps import repeats
from hermes_actors._calls.write import Write
from hermes_actors._protocol.receipts import Receipt
from tests.simulation import judging
from tests.simulation.schedule import run_schedule
from tests.simulation.world import ODDS, simulating

_EACH = 250


@pytest.fixture(autouse=True)
def _simulated():
    with simulating():
        yield


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("first", range(0, 2000, _EACH))
def test_no_promise_is_broken(first):
    tally = Counter()
    for seed in range(first, first + _EACH):
        run = run_schedule(seed)
        assert not run.findings, f"See: python -m tests.simulation --first {seed}"
        tally += run.tally
    assert tally.keys() >= {*ODDS, "store failure", "repeated", "replay"}


def test_a_seed_repeats_its_run_exactly():
    there = [run_schedule(seed) for seed in range(8)]
    back = [run_schedule(seed) for seed in reversed(range(8))]
    assert there == back[::-1]
    assert len({str(it.trace) for it in there}) == 8


def sends_before_it_stores(patch):
    async def hurry(ledger, claim, session, *, may_fail):
        ledger._batch.claims[claim] = None
        ledger._batch.is_awaited = True
        ledger._wake()

    patch(Ledger, "claim", hurry)


def takes_every_answer_as_arrived(patch):
    patch(Receipt, "lose", Receipt.arrive)


def takes_a_waiting_caller_as_gone(patch):
    patch(Ledger, "_vouch", lambda *_: None)
    patch(repeats, "_VOUCH_SECONDS", -1)


def does_not_store_an_approval(patch):
    patch(Write, "mark_sent", lambda write: None)


def takes_a_lost_request_as_never_sent(patch):
    patch(outcome, "_HARMLESS", outcome._HARMLESS | {outcome.Lost})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "harm"),
    [
        (sends_before_it_stores, judging.UNRECORDED),
        (takes_every_answer_as_arrived, judging.SECOND_RUN),
        (takes_a_waiting_caller_as_gone, judging.SWALLOWED),
        (does_not_store_an_approval, judging.SECOND_RUN),
        (takes_a_lost_request_as_never_sent, judging.UNTRUE),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, harm):
    plant(monkeypatch.setattr)
    runs = ((seed, run_schedule(seed)) for seed in range(1000))
    seed, run = next((seed, it) for seed, it in runs if harm in str(it.findings))
    assert run_schedule(seed) == run
