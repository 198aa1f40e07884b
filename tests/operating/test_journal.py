"""Records of calls, and the store that holds them."""

import json
import sqlite3
import stat
from collections import Counter
from contextlib import closing, suppress

import pytest
import trio

from hermes_actors import CallError, GatewayError
from hermes_actors._observe import journal
from hermes_actors.testing import FaultyServer, kill
from tests.chaos.rig import PATIENCE, pid_of, until
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

pytestmark = pytest.mark.slow

SECRET = "hunter2-hunter2-77"


def logged(home):
    return [json.loads(line) for line in (home / "logs/gateway.log").read_text().splitlines()]


async def test_every_call_leaves_one_redacted_record(rig, home, each_store):
    server = rig.server()
    entry = server.entry(env={"API_KEY": SECRET}, timeout_ms=10_000, keeps_state=False)
    async with rig.open({"agents": {"a": {}}}, one=entry) as gateway:
        await gateway.call("mcp__one__echo", {"text": "x" * 1980 + SECRET + "y" * 9000}, agent="a")
        for tool in ("one.fail", "one.rpc_error", "one.echo", f"none{SECRET}\ud800"):
            with suppress(GatewayError):
                await gateway.call(tool)
        (await rig.start_write("one").under_way()).scope.cancel()
        async with rig.hold(server, "one.read"):
            kill(gateway.sources()["one"].pid)
            await server.wait_received(tool="read", count=2)
        lost = await rig.start("one.crash", stderr=SECRET).ended()

    records = await report("calls")
    assert records == logged(home)
    assert [(r["tool"], r["outcome"], r["attempts"]) for r in records if r["tool"][0] == "o"] == [
        ("one.echo", "ok", 1),
        ("one.fail", "tool_error", 1),
        ("one.rpc_error", "rpc_error", 1),
        ("one.echo", "validation_error", 0),
        ("one.write", "cancelled", 1),
        ("one.read", "ok", 2),
        ("one.crash", "outcome_unknown", 1),
    ]
    assert (records[0]["agent"], json.loads(records[0]["arguments"])["text"][-1]) == ("a", "…")
    assert "hunter2" not in json.dumps(records)
    assert each_store or stat.S_IMODE((home / "state.db").stat().st_mode) == 0o600

    story = (await run_command("why", lost.request_id[:8])).stdout
    assert "called one.crash" in story
    assert "not known to be safe to repeat" in story
    assert "Attempt 2" in (await run_command("why", records[-2]["request_id"])).stdout
    assert (await run_command("why", "nothing")).returncode == 1


async def test_payloads_can_be_left_out_and_history_is_bounded(rig, home, each_store):
    settings = {"journal": {"payloads": False, "max_bytes": 5000}}
    async with rig.open(settings, one=rig.server().entry()) as gateway:
        for _ in range(100):
            await gateway.call("one.echo", {"text": "private"})
    kept = await report("calls")
    assert 5 < len(kept) < 20
    assert kept == logged(home)[-len(kept) :]
    assert "private" not in json.dumps(logged(home))


async def test_a_locked_database_costs_no_call_and_drops_are_counted(
    rig, home, caplog, monkeypatch
):
    monkeypatch.setattr(journal, "_BACKLOG", 50)
    async with rig.open(one=rig.server().entry(pin=True)) as gateway:
        await pid_of(gateway, "one")
        await until(lambda: (home / "logs/gateway.log").exists())
        with closing(sqlite3.connect(home / "state.db", isolation_level=None)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            for _ in range(4):
                with trio.fail_after(PATIENCE):  # Each wait for the lock would take 2 s.
                    for _ in range(20):
                        await gateway.call("one.echo", {"text": ""})
                await rig.let_pass(1)
            await until(lambda: "database is locked" in caplog.text)
    kept = len(await report("calls"))
    assert 50 <= kept < 81 == len(logged(home))
    assert f"{81 - kept} call records never reached the store" in caplog.text


@pytest.mark.parametrize("fault", ["full", "corrupt", "newer", "no home"])
async def test_a_store_that_cannot_be_used_costs_no_call(rig, home, caplog, fault):
    if fault == "no home":
        home.write_text("a file")
    else:
        (home / "logs").mkdir(parents=True)
    if fault == "full":
        (home / "logs/gateway.log").symlink_to("/dev/full")
    elif fault == "corrupt":
        (home / "state.db").write_text("not a database" * 100)
    elif fault == "newer":
        with closing(sqlite3.connect(home / "state.db")) as future:
            future.execute("PRAGMA user_version = 999")
    async with rig.open(one=rig.server().entry(lazy=True)):
        await rig.write("one")
    assert "Call records cannot be written" in caplog.text
    listing = await run_command("calls")
    assert (listing.returncode, "Traceback" in listing.stderr) == (int(fault != "full"), False)


async def test_gateways_that_share_a_home_lose_nothing(tmp_path, home, each_store):
    config = write_config(tmp_path, {"one": FaultyServer().entry()})

    async def work():
        async with open_stdio_gateway(config) as (_, client):
            for _ in range(300):
                await client.call("one.echo", text="")

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(work)
    for records in (await report("calls", "-n", 1000), logged(home)):
        assert list(Counter((r["gateway"], r["session_id"]) for r in records).values()) == [300] * 3


async def test_the_ledger_after_200_kills_under_load(rig):
    ledger, seen, numbers = rig.folder / "ledger", {}, iter(range(10**9))
    has_answered = trio.Event()

    async def keep_calling(tool):
        while not is_over:
            line = f"{tool}-{next(numbers)}"
            try:
                await gateway.call(
                    f"one.{tool}", {"path": str(ledger), "line": line, "seconds": 0.003}
                )
                seen[line] = ("ok", True, None)
                has_answered.set()
            except CallError as error:
                seen[line] = (error.code, error.may_have_run, error.request_id)

    is_over = False
    entry = rig.server().entry(retry={"backoff_ms": 1}, breaker={"failures": 10**6})
    async with rig.open(one=entry) as gateway, trio.open_nursery() as nursery:
        for tool in ["write", "read"] * 4:
            nursery.start_soon(keep_calling, tool)
        for _ in range(200):
            await has_answered.wait()
            kill(pid := gateway.sources()["one"].pid)
            await until(lambda pid=pid: gateway.sources()["one"].pid not in (pid, None))
            has_answered = trio.Event()
        is_over = True
        assert gateway.sources()["one"].restarts == 200

    runs = Counter(rig.ledger())
    records = {json.loads(r["arguments"])["line"]: r for r in await report("calls", "-n", 10**6)}
    assert records.keys() == seen.keys() >= runs.keys()
    for line, (outcome, may_have_run, request_id) in seen.items():
        record = records[line]
        assert (record["outcome"], record["may_have_run"]) == (outcome, may_have_run)
        assert request_id in (None, record["request_id"])
        most = record["attempts"] if line.startswith("read") else 1
        assert (outcome == "ok") <= runs[line] <= most * may_have_run
    tally = Counter((line.split("-")[0], outcome) for line, (outcome, *_) in seen.items())
    print(tally, "reads run again:", sum(count > 1 for count in runs.values()))
    assert tally["write", "outcome_unknown"] >= 100
    assert max(runs.values()) > 1
