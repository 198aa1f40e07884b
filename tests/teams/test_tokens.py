"""`agents`, and tokens that no configuration can bring back."""

from contextlib import closing

import pytest

from hermes_actors import ConfigError, load_config, open_gateway
from hermes_actors._config.live import Proof
from hermes_actors._config.roster import digest_of
from hermes_actors._store.engines.connection import StoreError
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import agents, approvals
from hermes_actors._store.tables.agents import read as usual_read
from hermes_actors.testing import FaultyServer, is_running
from tests.chaos.rig import AGES, until
from tests.replicas.cluster import eventually, open_replicas, push
from tests.support.client import failure_of
from tests.support.gateway import open_web_gateway, report, run_command, write_config
from tests.support.web import http_client, open_http, ws_client
from tests.teams.people import post

slow = pytest.mark.slow
OLD, NEW = "the-old-token-of-the-bot", "the-new-token-of-the-bot"


async def statuses(gateway, *tokens):
    async with open_http() as http:
        return [(await post(http, gateway.url, it)).status_code for it in tokens]


@slow
async def test_a_token_from_its_making_to_its_end(tmp_path, home):
    settings = {"agents": {"bot": {"token": OLD}}, "roles": {"reader": {"allow": "one.echo"}}}
    async with open_web_gateway(tmp_path, {"one": FaultyServer().entry()}, **settings) as gateway:
        assert "--role" in (await run_command("agents", "add", "ci")).stderr
        ci = (await run_command("agents", "add", "ci", "--role", "reader")).stdout.strip()
        async with http_client(gateway, token=ci) as client:
            assert await client.tool_names() == ["mcp__one__echo"]

        first = await report("agents", "rotate", "bot", "--expires", "90d")
        assert await statuses(gateway, OLD, first["token"]) == [200, 200]
        second = await report("agents", "rotate", "bot", "--overlap", "0")
        assert await statuses(gateway, OLD, first["token"], second["token"]) == [401, 401, 200]
        await report("agents", "revoke", "bot", "--token", second["id"])
        assert await statuses(gateway, second["token"], ci, "hat_made_up") == [401, 200, 401]

        bot, added = await report("agents", "list")
        assert [it["state"] for it in bot["tokens"]] == ["expired", "expired", "revoked"]
        assert all(it["last_used_at"] for it in bot["tokens"])
        assert (added["kind"], added["roles"]) == ("added", ["reader"])
    kept = b"".join(it.read_bytes() for it in home.rglob("*") if it.is_file())
    assert [it for it in (OLD, ci, first["token"]) if it.encode() in kept] == []
    assert len(await report("audit", "--kind", "agent")) == 4


@slow
async def test_a_token_that_is_replaced_while_the_gateway_is_down_stays_dead(tmp_path):
    for token, expected in (
        (OLD, [200, 401]),
        (NEW, [401, 200]),
        (OLD, [401, 401]),
        (NEW, [401, 200]),
    ):
        async with open_web_gateway(tmp_path, {}, agents={"bot": {"token": token}}) as gateway:
            assert await statuses(gateway, OLD, NEW) == expected


@slow
async def test_suspending_and_revoking_reach_every_replica_and_outlast_a_rollback(tmp_path, url):
    async def all_say(*expected):
        for replica in replicas:
            await eventually(
                lambda it=replica: statuses(it, OLD, issued), lambda it: it == [*expected]
            )

    servers, bot = {"one": FaultyServer().entry()}, {"bot": {"token": OLD}}
    await push(url, tmp_path, servers, agents=bot)
    async with open_replicas(url, tmp_path, 2) as replicas:
        issued = (await report("agents", "add", "bot", "--store", url))["token"]
        async with (
            http_client(replicas[0], token=issued) as one,
            ws_client(replicas[1], token=OLD) as two,
        ):
            pids = [(await it.call("one.whoami"))["structuredContent"]["pid"] for it in (one, two)]
            calls = {
                it: await it.start(
                    "tools/call", progress=True, name="one.sleep", arguments={"seconds": AGES}
                )
                for it in (one, two)
            }
            for client, request_id in calls.items():
                await client.wait_for(lambda c=client, r=request_id: c.progress(r))
            await report("agents", "suspend", "bot", "--store", url)
            for client, request_id in calls.items():
                assert failure_of(await client.finish(request_id))["code"] == "outcome_unknown"
            await until(lambda: not any(map(is_running, pids)))
        await push(url, tmp_path, {}, agents=bot)
        await report("config", "rollback", "--store", url)
        await all_say(403, 403)
        await report("agents", "resume", "bot", "--store", url)
        await all_say(200, 200)

        await push(url, tmp_path, servers, agents={})
        await report("config", "rollback", "--store", url)
        await all_say(401, 401)


@slow
async def test_a_suspension_needs_no_configuration_and_holds_off_the_network_too(tmp_path):
    path = write_config(tmp_path, {"one": FaultyServer().entry()}, agents={"bot": {}})
    await report("agents", "add", "bot", "-c", path)
    async with open_gateway(load_config(path)) as gateway:
        await gateway.call("one.whoami", agent="bot")
        path.write_text('{"gateway": {"port": "${NOT_IN_THIS_SHELL}"}}')
        await report("agents", "suspend", "bot", "-c", path)
        await until(lambda: gateway._core.live.find("bot") is None)
        with pytest.raises(ConfigError, match="is suspended"):
            await gateway.call("one.whoami", agent="bot")


async def test_no_token_works_until_the_store_has_been_read(monkeypatch):
    def fail(*_):
        raise StoreError("it is away")

    settings = load_config({"gateway": {"tools": [], "agents": {"bot": {"token": OLD}}}})
    monkeypatch.setattr(agents, "read", fail)
    async with open_gateway(settings) as gateway:
        live, proof = gateway._core.live, Proof(digest=digest_of(OLD))
        assert (gateway.tools(agent="bot"), live.admit("bot", proof)) == ([], None)
        monkeypatch.setattr(agents, "read", usual_read)
        await live.wait_changed()
        assert live.admit("bot", proof).name == "bot"


async def test_what_a_change_of_configuration_revokes(home, each_store):
    def hold(holder="here", locked_out=(), **tokens):
        digests = {name: digest_of(it) for name, it in tokens.items()}
        return database.run_blocking(agents.hold, holder, digests, locked_out)

    with closing(Database(home, each_store)) as database:
        assert [hold(bot=OLD), hold(locked_out=["bot"]), hold(holder="there")] == [[]] * 3
        database.run_blocking(agents.suspend, "bot", True)
        assert hold(renamed=OLD) == []
        assert database.run_blocking(agents.read).members["renamed"].is_suspended
        assert [hold(renamed=NEW), hold(renamed=OLD), hold(renamed=NEW)] == [["renamed"], [], []]

        database.run_blocking(agents.issue, "ci")
        grant = {"id": "g", "agent": "ci", "tool": "t", "granted_by": "", "granted_at": 0}
        database.run_blocking(
            lambda db: db.insert(
                "grants", [grant | dict.fromkeys(["basis", "origin", "project"], "")]
            )
        )
        assert database.run_blocking(agents.revoke, "ci", None) == 1
        assert database.run_blocking(approvals.grants) == []
