"""What `chaos` and the pytest plugin allow a server."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
import trio

from hermes_actors import load_config
from hermes_actors._chaos.examination import Examination
from hermes_actors._observe.redaction import Redactor
from hermes_actors._platform.sweep import find_family
from hermes_actors.testing import _leaks
from tests.cli.test_chaos import BUSY, CANCELLED
from tests.limits.test_waits import LEGACY, serve_legacy

pytestmark = pytest.mark.slow

MARK = "a mark that no process has"


async def examined(home, entry, *named):
    config = load_config({"mcp_servers": {"one": entry}})
    examination = Examination(config, config.entries[0], [(name, {}) for name in named])
    await examination.run(home, Redactor())
    return examination


def verdicts_of(examination):
    return {it.check: it.verdict for it in examination.findings}


async def serve_slowly(nursery, delays, answers=LEGACY):
    async def prepare(message, _):
        await trio.sleep(delays.get(message.get("method"), 0))

    return await serve_legacy(
        nursery, prepare, answers | {"tools/call": {"result": {"content": []}}}
    )


@pytest.mark.parametrize(
    ("seconds", "settings"),
    [(9.9, []), (10.1, ["lazy"]), (11.9, ["lazy"]), (12.1, ["lazy", "connect_timeout"])],
)
async def test_chaos_calls_a_start_of_over_10_s_slow(
    racing_clock, nursery, home, seconds, settings
):
    url = await serve_slowly(nursery, {"initialize": seconds})
    assert list((await examined(home, {"url": url, "connect_timeout": 24})).settings) == settings


@pytest.mark.parametrize(("seconds", "verdict"), [(1.9, "yes"), (2.1, "no")])
async def test_chaos_gives_a_ping_2_s(racing_clock, nursery, home, seconds, verdict):
    url = await serve_slowly(nursery, {"ping": seconds})
    assert verdicts_of(await examined(home, {"url": url}))["answers pings"] == verdict


@pytest.mark.parametrize(
    ("seconds", "verdict", "failures"),
    [(0.49, "not tried", []), (0.51, "yes", []), (29.9, "yes", []), (30.1, "not tried", ["send"])],
)
async def test_chaos_needs_a_call_of_half_a_second_and_gives_it_30(
    racing_clock, nursery, home, seconds, verdict, failures
):
    url = await serve_slowly(nursery, {"tools/call": seconds})
    examination = await examined(home, {"url": url}, "send")
    assert (verdicts_of(examination)[BUSY], list(examination.failures)) == (verdict, failures)


async def test_chaos_calls_five_read_only_tools_of_each_sort(racing_clock, nursery, home):
    sorts = {"bare": {}, "timed": {"seconds": {"type": "number"}}}
    tools = [
        {
            "name": f"{sort}{number}",
            "inputSchema": {"type": "object", "properties": properties},
            "annotations": {"readOnlyHint": True},
        }
        for sort, properties in sorts.items()
        for number in range(6)
    ]
    url = await serve_slowly(nursery, {}, LEGACY | {"tools/list": {"result": {"tools": tools}}})
    called = (await examined(home, {"url": url})).called
    assert called == [f"{sort}{number}" for sort in sorts for number in range(5)]


@pytest.mark.parametrize(
    ("seconds", "needed"), [(1.9, ""), (2.1, "SIGTERM"), (3.9, "SIGTERM"), (4.1, "SIGKILL")]
)
async def test_chaos_gives_a_process_2_s_and_2_more_after_sigterm(racing_clock, seconds, needed):
    assert (await watched("exec sleep 100", seconds)).signal == needed


@pytest.mark.parametrize(("seconds", "left"), [(1.9, 0), (2.1, 1)])
async def test_chaos_counts_what_is_left_after_2_s(racing_clock, seconds, left):
    assert len((await watched("sleep 100 &", seconds)).left) == left


async def watched(script, seconds):
    """Return what `chaos` makes of a family that ignores SIGTERM, and ends after `seconds`."""

    async def end():
        await trio.sleep(seconds)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await trio.to_thread.run_sync(wait_until_gone)

    def wait_until_gone():
        while find_family([process.pid], MARK, ()):
            time.sleep(0.005)

    config = load_config({"mcp_servers": {"one": {"command": "sh"}}})
    examination = Examination(config, config.entries[0], [])
    command = ["sh", "-c", f"trap '' TERM; echo; {script}"]
    options = {"stdout": subprocess.PIPE, "start_new_session": True}
    with await trio.to_thread.run_sync(lambda: subprocess.Popen(command, **options)) as process:
        process.stdout.readline()
        if script.endswith("&"):
            process.wait()
        examination._watched = process.pid
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end)
            await examination._watch_ending(process.pid, MARK)
    return examination._ending


@pytest.mark.parametrize(("size", "verdict"), [(199_920, "yes"), (200_000, "no")])
async def test_chaos_allows_under_400_kb_on_stderr(rig, size, verdict):
    """The server is started twice, and writes lines of 80 bytes."""
    entry = rig.server(stderr_flood=size).entry(trust="untrusted")
    examination = await examined(rig.home, entry)
    assert verdicts_of(examination)["writes little to stderr"] == verdict


@pytest.mark.parametrize(("seconds", "verdict"), [(0.49, "no"), (0.6, "yes")])
async def test_chaos_wants_a_server_to_stay_up_half_a_second(
    racing_clock, nursery, home, monkeypatch, seconds, verdict
):
    async def end_later(examination):
        session = await examination._session()
        await trio.sleep(seconds)
        session.close("has ended")

    def starts(examination):
        nursery.start_soon(end_later, examination)
        return usual(examination)

    usual = Examination._starts
    monkeypatch.setattr(Examination, "_starts", starts)
    examination = await examined(home, {"url": await serve_slowly(nursery, {})})
    assert verdicts_of(examination)["starts"] == verdict


@pytest.mark.parametrize(("seconds", "verdict"), [(1.4, "no"), (1.6, "yes")])
async def test_chaos_watches_a_cancelled_call_for_its_usual_time_and_half_a_second(
    racing_clock, nursery, home, seconds, verdict
):
    async def prepare(message, _):
        if message.get("method") == "tools/call":
            await trio.sleep(delays.pop(0))

    delays = [1, 1, 1 / 3 + seconds]  # The third call is cancelled after a third of the usual time.
    url = await serve_legacy(nursery, prepare, LEGACY | {"tools/call": {"result": {"content": []}}})
    assert verdicts_of(await examined(home, {"url": url}, "send"))[CANCELLED] == verdict


@pytest.mark.parametrize(("seconds", "is_leak"), [(4.9, False), (5.1, True)])
def test_a_process_may_outlive_its_test_by_5_s(monkeypatch, seconds, is_leak):
    def sleep(_):
        clock.now += 0.07
        if clock.now >= seconds:
            process.kill()
            process.wait()

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr(_leaks, "time", clock)
    outcome = pytest.raises(AssertionError, match="sleep 100") if is_leak else nullcontext()
    with outcome, _leaks.no_leaks():
        process = subprocess.Popen(["sleep", "100"])
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize(("failures", "verdict"), [(3, "yes"), (4, "no")])
async def test_chaos_gives_a_killed_server_four_starts(rig, failures, verdict):
    starts = shlex.quote(str(rig.folder / "starts"))
    (script := rig.folder / "server").write_text(
        f"#!/bin/sh\necho >> {starts}\nn=$(wc -l < {starts})\n"
        f"[ $n -gt 1 ] && [ $n -le {failures + 1} ] && exit 1\n"
        f"exec {shlex.join(rig.server().command)}\n"
    )
    script.chmod(0o700)
    entry = {"command": str(script), "trust": "untrusted", "protocol": "legacy"}
    assert verdicts_of(await examined(rig.home, entry))["starts again after a kill"] == verdict
