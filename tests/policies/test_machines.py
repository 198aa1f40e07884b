"""The policies as pure state machines."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._calls.steps.attempts import RetryRule
from hermes_actors._calls.steps.breaker import Breaker
from hermes_actors._calls.steps.concurrency import FairQueue, QueueFull


def run(breaker, now, *outcomes):
    for answered in outcomes:
        breaker.settle(breaker.admit(now), now, answered=answered)


def test_a_breaker_opens_on_failures_in_a_row_and_lets_one_probe_through():
    breaker = Breaker(3, 30)
    run(breaker, 0, False, False, True, False, None, False)
    assert breaker.state(0) == "closed"
    straggler = breaker.admit(0)
    run(breaker, 10, False)
    breaker.settle(straggler, 11, answered=True)
    assert (breaker.state(39), breaker.wait(39), breaker.admit(39)) == ("open", 1, None)

    probe = breaker.admit(40)
    assert (probe.is_probe, breaker.state(40), breaker.admit(1000)) == (True, "half_open", None)
    breaker.settle(probe, 41, answered=None)
    run(breaker, 42, False)
    assert breaker.admit(71) is None
    run(breaker, 72, True, False, False)
    assert breaker.state(72) == "closed"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, 1),
        ({"attempts": 2}, 2),
        ({"attempts": 2, "chance": 0.5}, 1.5),
        ({"attempts": 3}, "used up"),
        ({"retry_after": 7, "chance": 0.9}, 7),
        ({"retry_after": 7, "left": 5}, "outlast"),
        ({"retry_after": None}, "no better"),
        ({"may_have_run": True}, "not known to be safe"),
    ],
)
def test_retry_decisions(change, expected):
    facts = {"attempts": 1, "may_have_run": False, "retry_after": 0, "left": math.inf, "chance": 0}
    verdict = RetryRule(max_retries=2, backoff=1, idempotent=False).decide(**facts | change)
    assert expected in verdict if isinstance(expected, str) else verdict == expected


def test_agents_take_turns_in_a_queue_that_is_bounded_for_each():
    queue = FairQueue(1)
    entered = [queue.enter(ticket, ticket[0], 3) for ticket in ["a0", "a1", "a2", "a3", "b1", "b2"]]
    assert entered == [True] + [False] * 5
    with pytest.raises(QueueFull):
        queue.enter("a4", "a", 3)
    assert queue.leave("a2", "a") == []
    order = ["a0"]
    while admitted := queue.leave(order[-1], order[-1][0]):
        order += admitted
    assert order == ["a0", "a1", "b1", "a3", "b2"]


@given(st.integers(1, 3), st.lists(st.sampled_from("ab") | st.integers(0, 20), max_size=60))
def test_a_queue_never_exceeds_its_limit_nor_leaves_a_place_empty(limit, steps):
    queue, present, running = FairQueue(limit), [], set()
    for number, step in enumerate(steps):
        if isinstance(step, str):
            present.append(ticket := (step, number))
            running |= {ticket} if queue.enter(ticket, step, 100) else set()
        elif present:
            ticket = present.pop(step % len(present))
            running = running - {ticket} | set(queue.leave(ticket, ticket[0]))
        assert len(running) == queue.running == min(limit, len(present))
        assert queue.depth == len(present) - len(running)
