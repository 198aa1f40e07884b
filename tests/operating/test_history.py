"""What the history holds, whose records make room for others, and the ways to read it."""

import csv
import io
import json
import time
from contextlib import closing, suppress

import pytest
import trio

from hermes_actors import GatewayError, UnknownTool
from hermes_actors._observe import journal
from hermes_actors._observe.abridging import abridged
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import calls, pruning, writes
from hermes_actors.testing import FaultyServer
from tests.replicas.cluster import eventually
from tests.support.client import RpcFailure
from tests.support.gateway import (
    open_stdio_gateway,
    open_web_gateway,
    report,
    run_command,
    write_config,
)
from tests.support.web import JSON, bearer, open_http

slow = pytest.mark.slow
DAY = 24 * 3600


@slow
async def test_resource_reads_and_prompts_leave_records(tmp_path):
    server = FaultyServer(resources=True, prompts=True)
    async with open_stdio_gateway(write_config(tmp_path, {"one": server.entry()})) as (_, client):
        read = await client.request("resources/read", uri="faulty://shared")
        [prompt] = (await client.request("prompts/list"))["prompts"]
        await client.request("prompts/get", name=prompt["name"], arguments={"who": "you"})
        with pytest.raises(RpcFailure):
            await client.request("prompts/get", name="nothing")
    records = await report("calls")
    assert [(it["method"], it["outcome"], it["is_write"]) for it in records] == [
        ("resources/read", "ok", False),
        ("prompts/get", "ok", False),
        ("prompts/get", "rpc_error", False),
    ]
    assert json.loads(records[0]["arguments"]) == {"uri": "faulty://shared"}
    assert records[0]["result_bytes"] == len(records[0]["result"])
    assert json.loads(records[0]["result"])["contents"] == read["contents"]


@slow
async def test_a_record_keeps_every_arguments_name_and_the_results_size(rig):
    arguments = {"line": "é" * 50_000, "path": str(rig.folder / "note")}
    async with rig.open(one=rig.server().entry()) as gateway:
        await gateway.call("one.write", arguments)
    [record] = await report("calls")
    kept = json.loads(record["arguments"])
    assert (kept["path"], kept["line"][-2:]) == (arguments["path"], "é…")
    assert record["arguments_cut"]
    assert len(record["arguments"].encode()) < 2100
    assert 100_000 < record["result_bytes"] < 300_200


@pytest.mark.parametrize(
    "value",
    ["x" * 9000, "\U0001f600" * 900, '\\"\n' * 900, [[1] * 50] * 50, {"a": {"b": ["c" * 999] * 9}}],
    ids=["text", "emoji", "escapes", "lists", "objects"],
)
@pytest.mark.parametrize("is_ascii", [True, False])
def test_what_is_cut_short_is_still_json_with_all_its_names(value, is_ascii):
    whole = json.dumps({"first": value, "short": 17, "last": value}, ensure_ascii=is_ascii).encode()
    for budget in range(100, 400, 7):
        kept = json.loads(cut := abridged(whole, budget))
        assert (list(kept), kept["short"]) == (["first", "short", "last"], 17)
        assert len(cut) < 2 * budget


@slow
async def test_a_flood_of_refusals_is_summed(rig):
    async with rig.open({"agents": {"loop": {"allow": []}}}, one=rig.server().entry()) as gateway:
        for number in range(5000):
            with pytest.raises(UnknownTool):
                await gateway.call(f"nothing{number}", agent="loop")
    records = await report("calls", "--all")
    assert sum(it["count"] for it in records) == 5000
    assert len(records) < 500


@slow
async def test_a_flood_displaces_only_its_own_records(rig, home, each_store, monkeypatch):
    monkeypatch.setattr(journal, "_LOG_BYTES", 30_000)
    settings = {"agents": {"quiet": {}, "loud": {}}, "journal": {"max_bytes": 50_000}}
    async with rig.open(settings, one=rig.server().entry()) as gateway:
        for number in range(1005):
            await gateway.call("one.echo", {"text": ""}, agent="quiet" if number < 5 else "loud")
            rig.clock.jump(0.01)
    lines = "".join(path.read_text() for path in home.glob("logs/gateway.log*")).splitlines()
    logged = list(map(json.loads, lines))
    for records in (await report("calls", "--all"), logged):
        assert sum(it["agent"] == "quiet" for it in records) == 5
        assert 20 < len(records) < 400


@slow
async def test_a_clock_that_is_40_days_ahead_deletes_nothing_until_it_has_lasted(rig, monkeypatch):
    async def call_after(days):
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda now=time.time: now() + days * DAY)
            async with rig.open(one=rig.server().entry()) as gateway:
                await gateway.call("one.echo", {"text": str(days)})
        return [json.loads(it["arguments"])["text"] for it in await report("calls")]

    await call_after(0)
    assert await call_after(40) == ["0", "40"]
    assert await call_after(41.1) == ["40", "41.1"]


def fill(db, count):
    record = dict.fromkeys(["gateway", "session_id", "agent", "client", "project", "tool"], "x")
    record |= {"script": None, "count": 1, "tokens": 0}
    rows = (record | {"request_id": str(n), "outcome": "ok"} for n in range(count))
    with db.transaction("calls"):
        db.insert("calls", [calls.as_row(it, b"{}", (1, 1), 1) for it in rows])


def test_pruning_never_holds_the_store_for_more_than_500_rows(home, each_store):
    def count():
        return run(lambda db: db.rows("SELECT count(*) AS n FROM calls")[0]["n"])

    with closing(Database(home, each_store)) as database:
        (run := database.run_blocking)(fill, 1700)
        counts = []
        while run(pruning.step, pruning.Cut(pruning.CALLS, 2)):
            counts.append(count())
        assert [*counts, count()] == [1200, 700, 200, 0]


def test_the_agent_with_the_most_stored_answers_loses_its_oldest(home, each_store):
    def entry(agent, number):
        name, now = f"{agent}{number}", time.time()
        common = dict.fromkeys(["request_id", "mark", "digest", "gateway", "answer"], name)
        times = {"started_at": now + number, "expires_at": now + DAY}
        return writes.Entry(agent=agent, stage="answered", size=2**20, **common, **times)

    with closing(Database(home, each_store)) as database:
        for agent, count in [("few", 6), ("many", 253)]:
            for number in range(count):
                database.run_blocking(writes.restore, entry(agent, number))
        expired, [surplus], full = database.run_blocking(writes.survey)
    assert (expired, sorted(surplus), full) == ([], ["many0", "many1", "many2"], set())


@slow
async def test_filters_and_exports(rig, each_store):
    async def outcomes(*flags):
        return [it["outcome"] for it in await report("calls", *flags)]

    names = ["=cmd|' /C calc'!A0", "+1", "-2", "@SUM(A1)", "\t=1", "1e5", 'a,"b"\r\n=c']
    async with rig.open(one=rig.server().entry()) as gateway:
        await gateway.call("one.echo", {"text": "é"})
        await gateway.call("one.fail")
        await trio.sleep(0.002)
        between = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(now := time.time()))
        between += f"{now % 1:.6f}"[1:]
        for name in names:
            with suppress(GatewayError):
                await gateway.call(name)

    assert await outcomes("--until", between) == ["ok", "tool_error"]
    assert await outcomes("--until", between, "--failed", "--since", "1h") == ["tool_error"]
    assert await outcomes("--since", between) == ["unknown_tool"] * len(names)
    assert await outcomes("--until", "1h") == []
    assert "such as 90m" in " ".join((await run_command("calls", "--since", "noon")).stderr.split())
    assert await outcomes("--outcome", "tool_*") == ["tool_error"]
    assert "outcome_unknown" in (await run_command("calls", "--outcome", "unknown")).stderr

    lines = (await run_command("calls", "--all", "--format", "jsonl")).stdout.splitlines()
    assert list(map(json.loads, lines)) == await report("calls")
    text = (await run_command("calls", "--format", "csv")).stdout
    first, _, *rows = csv.DictReader(io.StringIO(text, newline=""))
    assert json.loads(first["arguments"]) == {"text": "é"}
    assert [row["tool"][0] for row in rows] == ["'"] * 6 + ["a"]


@slow
async def test_the_audit_trail(tmp_path, each_store):
    servers = {"one": FaultyServer().entry(approval="required")}

    async def decide(*words):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_command, "call", "one.echo", '{"text": ""}')
            [held] = await eventually(lambda: report("approvals"))
            await report(words[0], held["id"], *words[1:])

    async with open_web_gateway(tmp_path, servers) as gateway, open_http() as http:
        await decide("deny")
        await decide("approve", "--always")
        [grant] = await report("approvals", "--grants")
        await report("approvals", "--revoke", grant["id"])
        for _ in range(200):
            await http.post(gateway.url, headers=JSON | bearer("a-guess-at-a-token"), json={})
        write_config(tmp_path, {}, agents={"local": {"anonymous": True}})
        await report("reload")
    events = await report("audit", "--all")
    refused = [it for it in events if it["kind"] == "refused_token"]
    kinds = [it["kind"] for it in events if it not in refused]
    assert kinds == ["decision", "decision", "grant", "grant", "configuration"]
    assert (sum(it["count"] for it in refused), len(refused) < 50) == (200, True)
    assert "127.0.0.1" in refused[0]["detail"]
    assert "a-guess" not in str(events)
    text = (await run_command("audit", "--kind", "grant", "--format", "csv")).stdout
    assert [row["kind"] for row in csv.DictReader(io.StringIO(text))] == ["grant"] * 2
