"""Timeouts, retries, breakers and concurrency limits, end to end."""

import pytest

from hermes_actors import (
    BrokenCircuit,
    CallTimeout,
    OutcomeUnknown,
    Overloaded,
    RpcError,
    Unavailable,
)
from hermes_actors.testing import kill
from tests.chaos.rig import AGES, running, until

QUICKLY = {"retry": {"backoff_ms": 1}}


def rules(*policies, **settings):
    return {"policies": list(policies), **settings}


@pytest.mark.parametrize(
    ("tool", "keys", "runs"),
    [
        ("read", {}, 2),
        ("write", {}, 1),
        ("write", {"idempotent": True}, 2),
        ("read", {"idempotent": False}, 1),
        ("read", {"trust": "untrusted"}, 1),
        ("read", {"trust": "untrusted", "idempotent": True}, 2),
        ("read", {"retryable": False}, 1),
        ("read", {"retry": {"max_retries": 0}}, 1),
    ],
)
async def test_what_may_have_run_is_resent_only_if_that_is_safe(rig, tool, keys, runs):
    ledger = rig.folder / "ledger"
    ledger.touch()
    async with rig.open(one=rig.server().entry(**QUICKLY | keys)) as gateway:
        call = rig.start(f"one.{tool}", path=str(ledger), line="run", seconds=AGES)
        for count in range(1, runs + 1):
            await until(lambda count=count: len(rig.ledger()) == count)
            kill(gateway.sources()["one"].pid)
        assert isinstance(await call.ended(), OutcomeUnknown)
    assert len(rig.ledger()) == runs
    assert len(call.progress) <= 1  # Each attempt reports 0, and progress may only go up.


@pytest.mark.parametrize(
    ("tool", "status", "attempts"),
    [("http_error_read", status, 2) for status in (429, 500, 502, 503, 504)]
    + [("http_error_read", status, 1) for status in (400, 403, 404, 501)]
    + [("http_error", 429, 2), ("http_error", 503, 1)],
)
async def test_http_statuses(rig, tool, status, attempts):
    server = rig.server()
    async with server.listening("http") as remote, rig.open(one=remote.entry(**QUICKLY)):
        outcome = await rig.start(f"one.{tool}", status=status, times=1).ended()
    assert isinstance(outcome, dict) == (attempts == 2)
    assert len(server.received(tool=tool)) == attempts


async def test_retry_after_is_honoured_unless_it_outlasts_the_call(rig):
    server = rig.server()
    async with server.listening("http") as remote, rig.open(one=remote.entry()) as gateway:
        call = rig.start("one.http_error", status=429, retry_after=20, times=1)
        await server.wait_received(tool="http_error")
        await rig.let_pass(10)
        assert len(server.received(tool="http_error")) == 1
        rig.clock.rate = 20
        assert (await call.ended()).structured == {"refused": 1}
        rig.clock.rate = 1
        with pytest.raises(Overloaded, match="3600 s"):
            await gateway.call("one.http_error", {"status": 429, "retry_after": 3600})


async def test_later_rules_win_key_by_key_and_the_whole_call_is_bounded(rig):
    server = rig.server()
    settings = rules(
        {"match": "*", "retry": {"max_retries": 100, "backoff_ms": 1}, "timeout_ms": 600_000},
        {"match": "mcp__one__sleep", "timeout_ms": 20_000, "retry": {"backoff_ms": 0}},
        default_timeout_ms=1,
    )
    async with rig.open(settings, one=server.entry(timeout=79)):
        call = rig.start("one.sleep", seconds=AGES)
        for count in range(1, 5):
            await server.wait_received(tool="sleep", count=count)
            rig.clock.jump(20)
        error = await call.ended()
        assert (type(error), error.may_have_run) == (CallTimeout, True)
        assert "within 79 s" in str(error)
        assert (await rig.start_write("one", seconds=0.2).ended()).text == "line"
    assert len(server.received(tool="sleep")) == 4


async def test_a_breaker_counts_only_silence_and_is_for_one_tool(rig):
    server = rig.server()
    async with rig.open(one=server.entry(timeout_ms=10_000, retryable=False)) as gateway:
        for _ in range(6):
            assert (await gateway.call("one.fail")).is_error
            with pytest.raises(RpcError):
                await gateway.call("one.rpc_error")
        for _ in range(5):
            call = await rig.start_write("one").under_way()
            rig.clock.jump(11)
            assert isinstance(await call.ended(), CallTimeout)
        refused = await rig.start_write("one").ended()
        assert (type(refused), refused.may_have_run) == (BrokenCircuit, False)
        assert (await gateway.call("one.echo", {"text": "fine"})).text == "fine"

        rig.clock.jump(30)
        async with rig.hold(server, "one.write"):  # This is the probe.
            assert isinstance(await rig.start_write("one").ended(), BrokenCircuit)
        await rig.write("one")
    assert len(server.received(tool="write")) == 7


async def test_a_breaker_that_an_outage_opened_ends_with_the_outage(rig):
    outage = rig.folder / "outage"
    entry = rig.server(fail_while=outage).entry(breaker={"failures": 1, "cooldown_ms": 10**9})
    async with rig.open(one=entry) as gateway:
        outage.touch()
        kill(pid := await running(gateway, "one"))
        rig.clock.rate = 100
        await until(lambda: gateway.sources()["one"].state == "parked")
        for error in (Unavailable, BrokenCircuit):
            with pytest.raises(error):
                await gateway.call("one.whoami")
        rig.clock.rate = 1
        outage.unlink()
        rig.clock.jump(31)
        await running(gateway, "one", other_than=pid)
        assert not (await gateway.call("one.whoami")).is_error


@pytest.mark.parametrize("place", ["entry", "source rule", "tool rule"])
async def test_a_concurrency_limit_queues_and_then_refuses(rig, place):
    limit = {"max_concurrency": 2}
    match = {"entry": [], "source rule": ["one"], "tool rule": ["one.*"]}[place]
    settings = rules(*({"match": each, **limit} for each in match), limits={"max_queued": 2})
    async with rig.open(settings, one=rig.server().entry(**({} if match else limit))):
        first = [await rig.start_write("one", line).under_way() for line in "ab"]
        queued = []
        for line in "cd":
            queued.append(rig.start_write("one", line))
            await rig.let_pass(0)
        assert isinstance(await rig.start_write("one").ended(), Overloaded)
        other = await rig.start("one.echo", text="").ended()
        assert isinstance(other, Overloaded) == (place != "tool rule")

        queued[0].scope.cancel()
        first[0].scope.cancel()
        await queued[1].under_way()
        late = rig.start_write("one", "late")
        await rig.let_pass(0)
    assert rig.ledger() == ["a", "b", "d"]
    assert not late.progress


async def test_the_wait_in_a_queue_counts_toward_the_whole_call(rig):
    settings = rules({"match": "one.write", "timeout": 5})
    async with rig.open(settings, one=rig.server().entry(max_concurrency=1)):
        await rig.start("one.sleep", seconds=AGES).under_way()
        call = rig.start_write("one")
        await rig.let_pass(6)
        error = await call.ended()
        assert (type(error), error.may_have_run) == (CallTimeout, False)


async def test_a_pattern_that_covers_nothing_is_reported(rig, caplog):
    agents = {"a": {"allow": ["one.*", "mcp__one__echo"], "deny": ["one.wrte"]}}
    async with rig.open(
        rules({"match": ["one", "two.*"]}, agents=agents), one=rig.server().entry()
    ):
        await until(lambda: caplog.messages)
    assert caplog.messages == [
        "policies: the pattern 'two.*' covers no tool",
        "agents.a.deny: the pattern 'one.wrte' covers no tool",
    ]
