"""A write's record is stored before it is sent."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from hermes_actors import Unavailable, load_config, open_gateway
from hermes_actors._calls import ledger
from hermes_actors.testing import kill
from tests.chaos.rig import AGES, until
from tests.replicas.cluster import eventually
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

pytestmark = pytest.mark.slow


def outcomes(records):
    return sorted((it["outcome"], it["may_have_run"]) for it in records)


async def test_a_kill_leaves_a_record_of_each_write_and_the_next_start_says_so(
    tmp_path, mail, each_store
):
    servers = mail.servers() | {"held": mail.server.entry(approval="required")}
    config = write_config(tmp_path, servers)
    async with open_stdio_gateway(config) as (gateway, client):
        for number in range(20):
            await mail.begin(client, f"mail {number}", AGES)
        for line in ("approved", "undecided"):
            arguments = mail.arguments(line, AGES)
            await client.start("tools/call", name="held.write", arguments=arguments)
        held = await eventually(lambda: report("approvals"), lambda it: len(it) == 2)
        await report("approve", next(it["id"] for it in held if "undecided" not in str(it)))
        await eventually(lambda: report("calls"), lambda _: "approved" in mail.runs())
        assert outcomes(await report("calls")) == [("running", False)] + [("running", True)] * 21
        kill(gateway.pid)

    news = "left the outcome of 21 writes unknown"
    async with open_stdio_gateway(config) as (gateway, _):
        await gateway.wait_stderr(news)
        assert news in " ".join((await run_command("status")).stdout.split())
    records = await report("calls")
    assert outcomes(records) == [("cancelled", False)] + [("outcome_unknown", True)] * 21
    lines = {json.loads(it["arguments"])["line"] for it in records if it["may_have_run"]}
    assert lines == mail.runs().keys()
    table = (await run_command("calls")).stdout.splitlines()
    assert {line.split()[-1] for line in table} == {"took", "unknown"}
    [event] = await report("audit", "--kind", "unclean_end")
    assert (event["count"], news in event["detail"]) == (21, True)
    async with open_stdio_gateway(config) as (gateway, client):
        await mail.send(client)
    assert "uncleanly" not in gateway.stderr


async def test_a_kill_with_no_later_start_is_found_by_a_command(tmp_path, mail):
    async with open_stdio_gateway(write_config(tmp_path, mail.servers())) as (gateway, client):
        await mail.begin(client, seconds=AGES)
        kill(gateway.pid)
    assert "left the outcome of 1 write unknown" in " ".join(
        (await run_command("status")).stdout.split()
    )
    [record] = await report("calls")
    assert "The tool may have run." in (await run_command("why", record["request_id"])).stdout


async def test_with_no_store_a_plain_write_goes_on_and_the_gap_is_shown(tmp_path, home, mail):
    async with open_stdio_gateway(write_config(tmp_path, mail.servers())) as (_, client):
        await mail.send(client, "before")
        with closing(sqlite3.connect(home / "state.db", isolation_level=None)) as rival:
            rival.execute("BEGIN EXCLUSIVE")
            for line in ("one", "two"):
                assert not (await mail.send(client, line)).get("isError")
        assert "has sent 2 writes whose records" in (await run_command("calls")).stderr
        assert "has sent 2 writes" in " ".join((await run_command("status")).stdout.split())
        ended = [("ok", True)] * 3
        records = await eventually(lambda: report("calls"), lambda it: outcomes(it) == ended)
    assert (
        "could not be stored first" in (await run_command("why", records[1]["request_id"])).stdout
    )


@pytest.mark.parametrize(("key", "approval"), [("k", "none"), (None, "required")])
async def test_with_no_store_a_write_with_a_key_or_an_approval_is_refused(
    home, mail, monkeypatch, key, approval
):
    def send():
        return gateway.call("mail.write", mail.arguments(), idempotency_key=key)

    async def approve(request):
        return True

    config = load_config({"mcp_servers": mail.servers(approval=approval)})
    async with open_gateway(config, on_approval=approve) as gateway:
        await gateway.call("mail.echo", {"text": ""})
        await report("calls")
        with (
            closing(sqlite3.connect(home / "state.db", isolation_level=None)) as rival,
            monkeypatch.context() as briefly,
        ):
            briefly.setattr(ledger, "PATIENCE_SECONDS", 0.1)
            rival.execute("BEGIN EXCLUSIVE")
            with pytest.raises(Unavailable, match="could not be recorded first") as caught:
                await send()
        assert (caught.value.may_have_run, mail.runs()) == (False, {})
        assert (await send()).text == "hello"


async def test_a_writes_record_reaches_the_file_in_the_background(tmp_path, mail, home):
    def outcomes_without_the_log():
        copy = shutil.copy(home / "state.db", tmp_path / "copy.db")
        db = sqlite3.connect(f"file:{copy}?immutable=1", uri=True)
        # The copy may have met a checkpoint halfway.
        with closing(db), suppress(sqlite3.DatabaseError):
            return db.execute("SELECT outcome FROM calls").fetchall()

    async with open_stdio_gateway(write_config(tmp_path, mail.servers())) as (_, client):
        await mail.send(client)
        await until(lambda: outcomes_without_the_log() == [("ok",)])
