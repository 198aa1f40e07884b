"""`gateway:`, where a mistake is fatal."""

import re

import pytest

from hermes_actors import ConfigError
from hermes_actors._config.models import Agent, Policy, PolicyRule, Retry

SERVER = "mcp_servers: {a: {command: x}}\n"


def test_settings_agents_and_policies_are_read(loader):
    config = loader.file("""
        gateway:
          port: "8902"
          naming: Dotted
          limits: {maxSessions: 3}
          agents:
            analyst: {token: "${TOKEN}", allow: [], deny: "a.*, b.*"}
          policies:
            - {match: "*", timeout_ms: 50, retry: {max_retries: 2}, approval: REQUIRED}
    """)
    settings = config.settings
    assert (settings.port, settings.naming, settings.limits.max_sessions) == (8902, "dotted", 3)
    analyst = Agent(name="analyst", token="tok3n-Value99", allow=(), deny=("a.*", "b.*"))
    assert config.agents == {"analyst": analyst}
    assert analyst.token in config.secrets
    policy = Policy(timeout_ms=50, retry=Retry(max_retries=2), approval="required")
    assert config.policies == (PolicyRule(match=("*",), policy=policy, name="policies[0] (*)"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gateway: {port: 70000}", "gateway.port: must be at most 65535"),
        ("gateway: {host: ''}", "gateway.host: is empty"),
        ("gateway: {tls: {key: k.pem}}", "gateway.tls: `cert` is missing"),
        ("gatewy: {port: 1}", "did you mean `gateway`?"),
        ("gateway: {agnets: {}}", "did you mean `agents`?"),
        ("gateway: {deny: [x]}", "rules belong in `gateway.agents`"),
        ("policies: [{match: x}]", "move it under `gateway:`"),
        ("servers: {agents: {x: {deny: [y]}}}", "stands among the servers"),
        ("gateway: {policies: [{approval: required}]}", "`match` is missing"),
        ("gateway: {policies: [{match: x, aproval: required}]}", "did you mean `approval`?"),
        ("gateway: {policies: [{match: x, approval: }]}", "approval: has no value"),
        ("gateway: {policies: [{match: []}]}", "match: is empty"),
        ("gateway: {agents: {x: {dney: [y]}}}", "did you mean `deny`?"),
        ("gateway: {agents: {x: {allow: }}}", "write [] for no tool"),
        ("gateway: {agents: {x: {deny: a.* b.*}}}", "could be one name or several"),
        ("gateway: {agents: {x: {deny: '${UNSET}'}}}", "the variable UNSET is not set"),
        ("gateway: {agents: {x: {token: ''}}}", "token - is empty"),
        ("gateway: {agents: {x: {token: $TOKEN}}}", "looks like a variable"),
        ("gateway: {agents: {x: {token: t}, y: {token: t}}}", "has the same token as `x`"),
        ("gateway: {agents: {x: {anonymous: y}, y: {anonymous: y}}}", "`x` is anonymous too"),
        ("gateway: {agents: {Owner: {}}}", "the built-in owner"),
        ("gateway: {agents: {x: {profile: work}}}", "use one of: harness"),
    ],
)
def test_a_mistake_is_fatal(loader, text, message):
    with pytest.raises(ConfigError, match=f"c.yaml, line 2: .*{re.escape(message)}"):
        loader.file(SERVER + text)


def test_hermess_own_gateway_keys_pass_in_silence(loader):
    text = SERVER + "gateway: {media_delivery: strict}"
    assert loader.file(text, "home/.hermes/config.yaml").warnings == ()
    assert "media_delivery: unknown key, ignored" in loader.file(text).warnings[0]


def test_an_isolation_that_is_incomplete_costs_its_server(loader):
    assert "`image` go together" in loader.refusal("command: x\nisolation: container")
    assert loader.server("command: x\nisolation: Process").command == "x"


def test_a_store_is_a_url_whose_password_is_a_secret(loader):
    config = loader.file(SERVER + "gateway: {store: 'postgres://me:hunter2-77@db/hermes'}")
    assert config.store.url == "postgresql://me:hunter2-77@db/hermes"
    assert "hunter2-77" in config.secrets
    assert "hunter2" not in repr(config)
    with pytest.raises(ConfigError, match="must start with postgresql://"):
        loader.file(SERVER + "gateway: {store: state.db}")
