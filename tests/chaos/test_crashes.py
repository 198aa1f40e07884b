import psutil
import pytest

from hermes_actors import CallTimeout, OutcomeUnknown, RpcError
from hermes_actors.testing import freeze, is_running, kill
from tests.chaos.rig import AGES, pid_of, running, until

SECRET = "correct-horse-battery-staple"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_twenty_kills_in_a_row_cost_only_the_calls_in_flight(rig, era):
    victim = rig.server(era=era)
    async with rig.open(victim=victim.entry(), sibling=rig.server().entry()) as gateway:
        await gateway.wait_started()
        tools = gateway.tools()
        sibling = await pid_of(gateway, "sibling")
        bystander = await rig.start_write("sibling", "bystander").under_way()
        open_files = psutil.Process().num_fds()
        for round_ in range(20):
            call = await rig.start_write("victim", f"lost {round_}").under_way()
            kill(gateway.sources()["victim"].pid)
            error = await call.ended()
            assert isinstance(error, OutcomeUnknown)
            assert "SIGKILL" in str(error)
            assert gateway.tools() == tools
            await rig.write("victim", f"kept {round_}")  # It waits for the restart.

        lines = [f"{fate} {round_}" for round_ in range(20) for fate in ["lost", "kept"]]
        assert rig.ledger() == ["bystander", *lines]
        assert gateway.sources()["victim"].restarts == 20
        assert [psutil.pid_exists(start.pid) for start in victim.starts()] == [False] * 20 + [True]
        assert psutil.Process().num_fds() <= open_files + 2  # A log file may be open just now.
        assert bystander.outcome is None
        assert await pid_of(gateway, "sibling") == sibling


async def test_every_caller_learns_at_once_how_the_server_ended(rig):
    # The grandchild keeps the pipes open, so their end cannot be what tells the gateway.
    server = rig.server(grandchild="group", grandchild_holds_stdout=True)
    # Nor can a ping or a timeout.
    entry = server.entry(env={"API_TOKEN": SECRET}, keepalive_interval=AGES, timeout=AGES)
    token = "ghp_" + "a1B2" * 9
    last_words = "old news\n" + "filler\n" * 100 + f"\x1b[31mfatal: {SECRET} or {token} refused"
    async with rig.open(one=entry) as gateway:
        calls = [await rig.start_write("one").under_way() for _ in range(3)]
        calls.append(rig.start("one.crash", status=3, stderr=last_words))
        errors = [await call.ended() for call in calls]
        await rig.write("one")
        reports = [*map(str, errors), gateway.sources()["one"].last_error]

    assert all(isinstance(error, OutcomeUnknown) and error.may_have_run for error in errors)
    assert not any("old news" in report for report in reports)
    for report in [*reports, rig.log("one")]:
        assert "exited with status 3" in report
        assert "fatal: " in report
        assert " refused" in report
        assert not any(text in report for text in [SECRET, token, "\x1b"])


async def test_an_error_quotes_only_the_process_that_died(rig):
    async with rig.open(one=rig.server().entry()):
        assert "first" in str(await rig.start("one.crash", stderr="first\n").ended())
        error = str(await rig.start("one.crash", stderr="second\n", signal="TERM").ended())
        assert "SIGTERM" in error
        assert "second" in error
        assert "first" not in error


async def test_a_server_that_closes_its_stdout_is_replaced(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        pid = await pid_of(gateway, "one")
        error = await rig.start("one.close_stdout").ended()
        assert isinstance(error, OutcomeUnknown)
        assert "closed its stdout" in str(error)
        assert await pid_of(gateway, "one") != pid
        assert not is_running(pid)


async def test_a_call_that_was_still_queued_goes_to_the_next_process(rig):
    server = rig.server()
    async with rig.open(one=server.entry(supports_parallel_tool_calls=False)) as gateway:
        first = await rig.start_write("one", "first").under_way()
        queued = rig.start_write("one", "queued", seconds=0)
        await rig.let_pass(1)
        kill(gateway.sources()["one"].pid)
        assert isinstance(await first.ended(), OutcomeUnknown)
        assert (await queued.ended()).text == "queued"
        assert rig.ledger() == ["first", "queued"]


async def test_errors_that_a_server_reports_are_not_failures_of_the_server(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        pid = await pid_of(gateway, "one")
        for _ in range(12):
            assert (await gateway.call("one.fail")).is_error
            with pytest.raises(RpcError, match="failed as asked"):
                await gateway.call("one.rpc_error")
        assert await pid_of(gateway, "one") == pid


async def test_a_frozen_server_with_a_full_pipe_holds_up_nobody(rig):
    frozen = rig.server()
    async with rig.open(frozen=frozen.entry(timeout=60), healthy=rig.server().entry()) as gateway:
        pid = await running(gateway, "frozen")
        healthy = await running(gateway, "healthy")
        with freeze(pid):
            stuck = rig.start_write("frozen", "x" * 2_000_000, seconds=0)
            await rig.let_pass(1)
            behind = rig.start_write("frozen", "behind", seconds=0)
            for _ in range(50):
                assert await pid_of(gateway, "healthy") == healthy
            assert (stuck.outcome, behind.outcome) == (None, None)

            rig.clock.jump(60)
            errors = [await stuck.ended(), await behind.ended()]
            assert all(isinstance(error, CallTimeout) for error in errors)
            assert [error.may_have_run for error in errors] == [True, False]

        # The half-written request was finished, so the stream is still in step.
        assert await pid_of(gateway, "frozen") == pid
        assert len(frozen.received(tool="write")) == 1


async def test_a_frozen_server_with_a_full_pipe_does_not_hold_up_the_stop(rig):
    async with rig.open(frozen=rig.server().entry()) as gateway:
        pid = await running(gateway, "frozen")
        psutil.Process(pid).suspend()
        await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        rig.start_write("frozen", "x" * 2_000_000)
        await rig.let_pass(1)
    assert not is_running(pid)
