"""A database that is stopped, frozen, or upgraded by a newer program."""

from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import replicas
from hermes_actors.testing import FaultyServer, freeze
from tests.replicas.cluster import TOKEN, eventually, open_balancer, open_replicas, push
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config
from tests.support.postgres import PASSWORD, sql
from tests.support.web import http_client

pytestmark = pytest.mark.slow

POLICIES = [{"match": "*.whoami", "approval": "required"}, {"match": "*.sleep", "mode": "async"}]


@contextmanager
def stopped(postgres):
    postgres.stop()
    yield
    postgres.start()


@contextmanager
def frozen(postgres):
    with ExitStack() as stack:
        for process in postgres.processes():
            with suppress(ProcessLookupError):  # A backend may have ended since it was listed.
                stack.enter_context(freeze(process.pid))
        yield


@pytest.mark.parametrize("away", [stopped, frozen])
async def test_calls_go_on_what_is_unsafe_is_refused_and_all_resumes(own_postgres, tmp_path, away):
    url, server = own_postgres.new_database(), FaultyServer(journal=tmp_path / "journal")
    servers = {"one": server.entry(), "pinned": FaultyServer().entry(pin=True)}
    config = write_config(tmp_path, servers, store=url, policies=POLICIES)
    async with open_stdio_gateway(config) as (gateway, client):
        await client.tool_names()
        with away(own_postgres):
            # Its pin was read before the store went away.
            assert text_of(await client.call("pinned.echo", text="a")) == "a"
            for number in range(20):
                assert text_of(await client.call("one.echo", text=str(number))) == str(number)
            calls = [
                await client.start("tools/call", name=name, arguments=arguments)
                for name, arguments in [
                    ("one.whoami", {}),
                    ("one.sleep", {"seconds": 0}),
                ]
            ]
            refusals = [failure_of(await client.finish(call)) for call in calls]
            assert [(it["code"], it["may_have_run"]) for it in refusals] == [
                ("approval_denied", False),
                ("unavailable", False),
            ]
            await gateway.wait_stderr("Calls go on")
            assert "cannot be used" in (await report("tree"))["store_error"]
        await gateway.wait_stderr("The store is back")
        assert not server.received(tool="whoami") + server.received(tool="sleep")
        echoes = await eventually(lambda: report("calls", "--tool", "one.echo"), lambda it: it[19:])
        assert len(echoes) == 20
    assert PASSWORD not in gateway.stderr


async def test_a_gateway_with_its_own_file_starts_without_the_database(own_postgres, tmp_path):
    servers = {"one": FaultyServer().entry(), "pinned": FaultyServer().entry(pin=True)}
    config = write_config(tmp_path, servers, store=own_postgres.url())
    own_postgres.stop()
    async with open_stdio_gateway(config) as (gateway, client):
        assert text_of(await client.call("one.echo", text="a")) == "a"
        refusal = failure_of(await client.call("pinned.echo", text=""))
        assert (refusal["code"], refusal["may_have_run"]) == ("unavailable", False)
        own_postgres.start()
        await gateway.wait_stderr("The store is back")
        await eventually(
            lambda: client.call("pinned.echo", text=""), lambda it: "isError" not in it
        )
    assert len(await report("calls", "--config", config, "--tool", "one.echo")) == 1


async def test_an_older_program_refuses_a_newer_schema(url, tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry()}, store=url, policies=POLICIES)
    async with open_stdio_gateway(config) as (gateway, client):
        await client.call("one.sleep", seconds=0)
        sql(url, "INSERT INTO migrations VALUES (999)")
        await gateway.wait_stderr("newer hermes-actors.*Calls go on")
        assert "newer hermes-actors" in text_of(await client.call("one.sleep", seconds=0))
        assert text_of(await client.call("one.echo", text="a")) == "a"
    for command in (["run", "--stdio"], ["calls"]):
        done = await run_command(*command, "--config", config)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert "upgrade this one" in done.stderr


@pytest.mark.parametrize(
    ("joined", "seen", "silent_is"),
    [(60, 0, "gone"), (60, 7, "missing"), (1, 0, "missing")],
    ids=["the other was heard all along", "both were silent", "the other is just back"],
)
async def test_a_replica_is_gone_only_if_another_was_heard_meanwhile(
    url, tmp_path, joined, seen, silent_is
):
    with closing(Database(tmp_path, url)) as witness:
        await witness.run(replicas.report, "0000000a")

        def after_a_silence(db):
            ago = "now() - ?::INTEGER * INTERVAL '1 second'"
            with db.transaction("the clock stands still"):
                db.execute(f"UPDATE replicas SET joined_at = {ago}, seen_at = {ago}", joined, seen)
                db.execute(f"INSERT INTO replicas VALUES ('b', 1, {ago}, {ago})", 60, 7)
                before = db.standing("b")
                replicas.report(db, "0000000a")
                return before, db.standing("b")

        assert await witness.run(after_a_silence) == (silent_is, silent_is)


async def test_a_replica_that_is_stopped_costs_the_balancer_no_call(url, tmp_path):
    limits = {"shutdown_notice_ms": 5000}  # With room for a busy machine.
    await push(url, tmp_path, {"one": FaultyServer().entry()}, limits=limits)
    async with (
        open_replicas(url, tmp_path, 2) as (first, second),
        open_balancer(tmp_path, [first, second]) as balancer,
        http_client(balancer, token=TOKEN, era="modern") as client,
    ):
        first.process.terminate()
        while first.process.poll() is None:
            assert text_of(await client.call("one.echo", text="served")) == "served"
        assert first.process.returncode == 0
        second.process.kill()
