"""`config push`, `history` and `rollback`."""

import json
from contextlib import closing

import pytest
import trio

from hermes_actors._config.pushed import check_draft
from hermes_actors._store.engines.connection import StoreError
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import configs, replicas
from hermes_actors.testing import FaultyServer
from tests.replicas.cluster import eventually, open_replicas, push
from tests.support.gateway import ANONYMOUS, report, run_command, write_config
from tests.support.postgres import PASSWORD, sql
from tests.support.web import http_client

pytestmark = pytest.mark.slow


async def sources_of(replica):
    async with http_client(replica, era="modern") as client:
        return {name.split("__")[1] for name in await client.tool_names()}


async def test_versions_reach_every_replica_that_can_apply_them(url, tmp_path):
    entry = FaultyServer().entry()
    assert (await push(url, tmp_path, {"one": entry}))["version"] == 1
    async with open_replicas(url, tmp_path, 2, ONLY_HERE="a-value-of-ours") as (first, second):
        pushed = await push(url, tmp_path, {"two": entry})
        assert [it["config_version"] for it in pushed["replicas"]] == [2, 2]
        assert await sources_of(first) == await sources_of(second) == {"two"}
        assert (await push(url, tmp_path, {"two": entry}))["version"] == 2

        needy = entry | {"env": {"VALUE": "${ONLY_HERE}"}}
        pushed = await push(url, tmp_path, {"one": entry, "three": needy}, status=1)
        outcomes = {it["gateway"]: it for it in pushed["replicas"]}
        assert (outcomes[first.id]["config_version"], outcomes[second.id]["config_version"]) == (
            3,
            2,
        )
        assert (await sources_of(first), await sources_of(second)) == ({"one", "three"}, {"two"})
        await second.wait_stderr("nothing was reloaded: version 3 .* ONLY_HERE is not set")
        for command in (["config", "history"], ["tree"]):
            done = await run_command(*command, "--store", url)
            assert "ONLY_HERE is not set" in done.stdout + done.stderr
        assert "${ONLY_HERE}" in (await run_command("config", "history", 3, "--store", url)).stdout

        (tmp_path / "home-1/.env").write_text("ONLY_HERE=mended")
        assert (await run_command("reload", env=second.env)).returncode == 0
        assert await sources_of(second) == {"one", "three"}

        for restored, sources in [(2, {"two"}), (1, {"one"})]:
            done = await run_command("config", "rollback", "--json", env=first.env)
            assert json.loads(done.stdout)["restores"] == restored
            assert await sources_of(first) == await sources_of(second) == sources
        assert "no earlier" in (await run_command("config", "rollback", "--store", url)).stderr
        assert "no version 9" in (await run_command("config", "rollback", 9, "--store", url)).stderr
        history = await report("config", "history", "--store", url)
        assert [len(it["replicas"]) for it in history] == [0, 0, 0, 0, 2]
    assert "a-value-of-ours" not in str(sql(url, "SELECT * FROM configs"))
    assert sql(url, "SELECT * FROM replicas") == []


async def test_a_server_that_is_slow_to_start_does_not_hold_up_the_next_version(url, tmp_path):
    def store(servers):
        text = write_config(tmp_path, servers, agents=ANONYMOUS).read_text()
        database.run_blocking(configs.push, "c.json", text, "a test")

    async def wait_for(version):
        await eventually(
            lambda: database.run(replicas.trees),
            lambda trees: [it["config_version"] for it in trees] == [version],
        )

    with closing(Database(tmp_path, url)) as database:
        store({})
        async with open_replicas(url, tmp_path, 1) as (replica,):
            store({"slow": FaultyServer(start_delay=600).entry()})
            await wait_for(2)
            store({})
            await wait_for(3)
            first = await replica.wait_stderr("reloaded: .*")
    assert "version 2: a newer one came" in first[0]


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("model: {api_key: sk-or-v1-9fQ2x7Lm0aZ4}", True),
        ("# api_key: sk-or-v1-9fQ2x7Lm0aZ4\nmodel: x", True),
        ("gateway: {store: 'postgresql://me:plain-words@db/x'}", True),
        ("gateway: {store: 'postgresql://me:${DB_PASSWORD}@db/x'} # The token expires.", False),
    ],
)
def test_a_push_of_hermess_file_warns_of_its_env_and_of_secrets_anywhere(tmp_path, text, is_secret):
    (file := tmp_path / "config.yaml").write_text(text)
    _, warnings = check_draft(file, {"HERMES_HOME": str(tmp_path)})
    assert "do not read Hermes's .env" in str(warnings)
    assert ("seems to hold a secret" in str(warnings)) == is_secret


async def test_a_role_that_is_given_only_the_schema_is_enough(url, tmp_path):
    sql(url, f"CREATE ROLE {(role := url.rpartition('/')[2])} LOGIN PASSWORD '{PASSWORD}'")
    own = url.replace("gateway:", f"{role}:")
    with pytest.raises(StoreError, match="CREATE SCHEMA hermes_actors AUTHORIZATION"):
        await Database(tmp_path, own).run(configs.newest)
    sql(url, f"CREATE SCHEMA hermes_actors AUTHORIZATION {role}")
    with closing(Database(tmp_path, own)) as database:
        assert await database.run(replicas.report, "0000000a") == replicas.News(False, 0, [])


async def test_what_only_a_replica_can_know_does_not_stop_a_push(url, tmp_path):
    (file := tmp_path / "team.yaml").write_text(
        f"""
        mcp_servers:
          remote: {{url: "${{URL}}", timeout: "${{SECONDS}}", headers: {{Key: "${{file:key}}"}}}}
          local: {{command: "${{TOOL}}", env_file: absent.env, env: {{API_KEY: sk-typed-1234567}}}}
        gateway:
          store: ${{DATABASE}}
          port: ${{PORT}}
          secrets: {{command: touch {tmp_path}/ran}}
          agents: {{a: {{token: "${{A}}", can_approve: "${{MAY}}"}}, b: {{token: "${{B}}"}}}}
          tools: [{{name: p, type: local, entry: plugins/absent.py}}]
        """
    )
    done = await run_command("config", "push", file, "--store", url)
    assert (done.returncode, done.stderr.count("warning")) == (0, 1), done.stderr
    assert "seems to hold a secret" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("mcp_servers: {a: [", "invalid YAML"),
        ('mcp_servers: {a: {url: "${URL}", timeout: soon}}', "a.timeout: expected a plain number"),
        ('gateway: {port: "${PORT}", agents: {a: {alow: []}}}', "did you mean `allow`"),
    ],
)
async def test_a_mistake_is_not_pushed(url, tmp_path, text, message):
    (file := tmp_path / "c.yaml").write_text(text)
    done = await run_command("config", "push", file, "--store", url)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert await report("config", "history", "--store", url) == []


async def test_pushes_at_once_get_a_number_each(url, tmp_path):
    async with trio.open_nursery() as nursery:
        for port in range(1, 5):
            (folder := tmp_path / str(port)).mkdir()
            nursery.start_soon(lambda folder=folder, port=port: push(url, folder, {}, port=port))
    assert sql(url, "SELECT version FROM configs ORDER BY 1") == [(1,), (2,), (3,), (4,)]
    assert sql(url, "SELECT version FROM migrations ORDER BY 1") == [(1,), (2,)]


async def test_a_store_that_cannot_be_used_is_named_without_its_password(url, postgres):
    latin = postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    for wrong, status, message in [
        (url, 2, "config push"),
        (url.replace("postgresql", "postgres+psycopg2"), 2, "config push"),
        (url.replace("postgresql", "mysql"), 2, "must start with postgresql://"),
        (url.replace(PASSWORD, f"{PASSWORD}x"), 1, "password authentication failed"),
        (url.replace(PASSWORD, f"a@{PASSWORD}"), 2, "%40"),
        (url.replace(PASSWORD, f"{PASSWORD}/a"), 2, "%2F"),
        (url.replace(PASSWORD, f"{PASSWORD}%"), 2, "%25"),
        (f"{url}?colour=red", 2, "unknown parameter, colour"),
        (f"{url}x", 1, "does not exist"),
        (latin, 1, "create it as UTF8"),
    ]:
        done = await run_command("run", "--stdio", "--store", wrong)
        assert (done.returncode, message in done.stderr) == (status, True), done.stderr
        assert PASSWORD not in done.stderr
    assert "needs a shared store" in (await run_command("config", "history")).stderr


async def test_a_replica_that_cannot_load_the_newest_version_starts_on_the_others(url, tmp_path):
    await push(url, tmp_path, {})
    async with open_replicas(url, tmp_path, 1):
        await push(url, tmp_path, {}, naming="${NAMING}", status=1)
        async with open_replicas(url, tmp_path / "later", 1) as (later,):
            await later.wait_stderr("nothing was reloaded: .* the variable NAMING is not set")
    alone = await run_command("run", "--stdio", "--store", url)
    assert (alone.returncode, "NAMING" in alone.stderr) == (2, True)


async def test_a_database_that_is_made_anew_does_not_pass_for_the_old_one(url, tmp_path):
    await push(url, tmp_path, {"old": FaultyServer().entry()})
    async with open_replicas(url, tmp_path, 1) as (replica,):
        sql(url, "DELETE FROM configs")
        for _ in "12":  # The second report was begun after that.
            sql(url, "DELETE FROM replicas")
            await eventually(lambda: trio.to_thread.run_sync(sql, url, "SELECT 1 FROM replicas"))
        assert (await push(url, tmp_path, {"new": FaultyServer().entry()}))["version"] == 1
        await eventually(lambda: sources_of(replica), lambda names: names == {"new"})
