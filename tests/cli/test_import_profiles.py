"""`import --profiles`: one gateway for all of Hermes's bots, each with its own servers and keys."""

import json

import pytest
import yaml

from hermes_actors import load_config
from hermes_actors._cli.servers.importing import import_servers
from hermes_actors._config.personal import for_agent
from hermes_actors._errors import ConfigError
from hermes_actors.testing import FaultyServer
from tests.support.gateway import report, run_command
from tests.support.hosts import KEY

DB = {"command": "db-server", "env": {"TOKEN": "${TOKEN}"}}


@pytest.fixture
def profile(user):
    def save(name, servers, rest={}, **variables):  # noqa: B006
        folder = ".hermes" if name == "default" else f".hermes/profiles/{name}"
        user.save(f"{folder}/.env", "".join(f"{k}={v}\n" for k, v in variables.items()))
        return user.save(f"{folder}/config.yaml", yaml.dump({"mcp_servers": servers, **rest}))

    return save


@pytest.fixture
def take(capsys):
    def run(status=0, **options):
        ended = import_servers(**{"profiles": True, "yes": True, **options})
        said = "".join(capsys.readouterr())
        assert ended == status, said
        assert KEY not in said
        return said

    return run


def servers_of(name, path=None):
    """The servers that an agent is allowed and has the values for, as it would start them."""
    config, found = load_config(path), {}
    assert not config.refused
    agent = config.agents[name]
    for server in config.servers:
        if f"{server.name}.*" in agent.allow and set(server.agent_variables) <= set(agent.env):
            found[server.name] = for_agent(server, agent)
    return found


def files(home):
    return [(home / name).read_text() for name in ("config.yaml", ".env")]


@pytest.mark.slow
async def test_two_bots_call_one_entry_and_each_server_gets_its_own_key(profile, take, home):
    entry = FaultyServer().entry(env={"TOKEN": "${TOKEN}"})
    profile("default", {"db": entry})
    profile("a-b", {"db": entry}, TOKEN=f"{KEY}1", OTHER="x")
    profile("a_b", {"db": entry}, TOKEN=f"{KEY}2")
    assert "connect --agent a_b" in take()
    assert KEY not in files(home)[0]
    for agent, key in [("a-b", f"{KEY}1"), ("a_b", f"{KEY}2")]:
        result = await report("call", "db.whoami", "--agent", agent)
        env = json.loads(result["content"][0]["text"])["env"]
        assert [it for it in env.values() if KEY in it] == [key]
    assert (await run_command("call", "db.whoami", "--agent", "default")).returncode != 0


def test_a_profile_never_falls_back_to_anothers_key(profile, take, home, monkeypatch):
    lenient = {"command": "x", "args": ["${TOKEN:-none}"]}
    profile("default", {"db": DB}, TOKEN=KEY)
    profile("bare", {"db": DB, "lenient": lenient})
    profile("typed", {"solo": {"command": "x", "env": {"API_KEY": f"{KEY}3"}}})
    assert "--profiles" in take(profiles=False)  # This saves the root's TOKEN in our .env.
    monkeypatch.setenv("TOKEN", KEY)
    assert "until its .env has TOKEN" in take()
    assert servers_of("default")["db-profiles"].env == {"TOKEN": KEY}
    assert {k: v.args for k, v in servers_of("bare").items()} == {"lenient": ("none",)}
    assert servers_of("typed")["solo"].env == {"API_KEY": f"{KEY}3"}
    assert next(it for it in load_config().servers if it.name == "solo").is_personal
    assert KEY not in files(home)[0]


def test_filters_logins_and_identities_stay_each_profiles_own(profile, take, user):
    identity = {"name": "X-Bot", "value_from": "profile"}
    notes = {"url": "http://127.0.0.1:9/n", "auth": "oauth", "identity_header": identity}
    both = {"notes": notes, "far": {"url": "${FAR}", "timeout": 5, "tools": {}}}
    profile("default", both | {"db": DB}, TOKEN="t0", FAR="http://127.0.0.1:9/0")
    narrow = both | {"db": DB | {"tools": {"include": ["read"]}}, "off": DB}
    off = {"agent": {"disabled_toolsets": ["off"]}}
    profile("work", narrow, off, TOKEN="t1", FAR="http://127.0.0.1:9/1")
    path = user.home / "other.yaml"
    take(config=path, dry_run=True)
    assert not path.exists()
    assert "new, as db-work: another has its name" in take(config=path)
    root, work = servers_of("default", path), servers_of("work", path)
    assert (set(root), set(work)) == ({"db", "notes", "far"}, {"db-work", "notes", "far-work"})
    assert (root["db"].tools.include, work["db-work"].tools.include) == (None, ("read",))
    assert [it["notes"].headers["X-Bot"] for it in (root, work)] == ["default", "work"]
    assert root["notes"].login_holder != work["notes"].login_holder
    assert (work["far-work"].url, work["far-work"].oauth) == ("http://127.0.0.1:9/1", None)
    assert "Nothing is new" in take(config=path)
    profile("work", {}, TOKEN="t1")
    take(config=path)
    assert {it.name for it in load_config(path).servers} == {"db", "notes", "far"}


def test_a_later_import_follows_the_profiles(profile, take, home):
    profile("default", {"db": DB}, TOKEN=f"{KEY}old")
    take()
    before = files(home)
    assert ("Nothing is new" in take(), files(home)) == (True, before)

    profile("default", {"db": DB}, TOKEN=f"{KEY}new")
    profile("work", {"db": DB}, TOKEN=f"{KEY}work")
    assert "The TOKEN of the profile default has changed" in take()
    assert servers_of("default")["db"].env == {"TOKEN": f"{KEY}new"}
    assert f"{KEY}old" not in files(home)[1]

    profile("default", {"db": DB | {"args": ["-v"]}})
    profile("work", {"db": DB | {"args": ["-v"]}}, TOKEN=f"{KEY}work")
    assert "default no longer has a TOKEN" in take()
    assert (servers_of("default"), servers_of("work")["db"].args) == ({}, ("-v",))
    assert f"{KEY}new" not in files(home)[1]

    # Its servers are replaced by the entry that was printed, and then its key changes.
    link = yaml.safe_load(take().partition("(connect --agent work):")[2])["mcp_servers"]
    profile("work", link, TOKEN=f"{KEY}later")
    take()
    assert servers_of("work")["db"].env == {"TOKEN": f"{KEY}later"}
    profile("work", link)
    assert "Nothing is new" in take()


def test_a_change_in_a_profile_undoes_no_limit_of_the_users(profile, take, home):
    profile("default", {"db": DB}, TOKEN=KEY)
    take()
    ours = yaml.safe_load(files(home)[0])
    ours["mcp_servers"]["db"]["tools"] = {"exclude": ["drop"]}
    (home / "config.yaml").write_text(yaml.dump(ours))
    assert "Nothing is new" in take()
    profile("default", {"db": DB | {"args": ["-v"]}}, TOKEN="for-another-server")
    assert "you have edited our db" in take(status=1)
    assert yaml.safe_load(files(home)[0]) == ours
    assert servers_of("default")["db"].env == {"TOKEN": KEY}


def test_an_entry_that_a_new_profile_takes_is_not_changed_for_an_old_one(profile, take):
    profile("default", {"db": DB}, TOKEN="t0")
    take()
    profile("default", {"db": DB | {"args": ["--admin"]}}, TOKEN="t0")
    profile("work", {"db": DB}, TOKEN="t1")
    take()
    assert servers_of("work")["db"].args == ()
    assert {k: v.args for k, v in servers_of("default").items()} == {"db-default": ("--admin",)}


@pytest.mark.slow
async def test_a_stored_agents_token_opens_no_profile_of_its_name(profile, take, home):
    home.mkdir(exist_ok=True)
    (home / "config.yaml").write_text("gateway:\n  roles:\n    guest: {allow: []}\n")
    assert (await run_command("agents", "add", "work", "--role", "guest")).returncode == 0
    profile("work", {"db": DB}, TOKEN=KEY)
    assert "that profile's agent is work-profile" in take()
    assert set(load_config().agents) == {"default", "work-profile"}


def test_a_bad_profile_or_name_costs_nobody_else(profile, take, home):
    home.mkdir(exist_ok=True)
    (home / "config.yaml").write_text("gateway:\n  agents:\n    lead: {deny: [x]}\n")
    for name in ("owner", "lead", "broken"):
        path = profile(name, {"db": DB}, TOKEN=f"key-of-{name}")
    path.write_text("mcp_servers: {db: [")
    said = take(status=1)
    assert any("broken" in it and "not imported" in it for it in said.splitlines())
    assert "lead has no `allow`" in said
    agents = load_config().agents
    assert set(agents) == {"lead", "default", "lead-profile", "owner-profile"}
    assert (agents["lead"].env, agents["default"].allow) == ({}, ())
    assert servers_of("owner-profile")["db"].env == {"TOKEN": "key-of-owner"}
    assert "Nothing is new" in take(status=1)
    with pytest.raises(ConfigError, match="takes no file"):
        take(files=[path])
