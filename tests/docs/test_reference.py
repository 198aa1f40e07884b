"""The keys in docs/configuration.md against the loader, in both directions."""

import re
from typing import Literal, get_args, get_origin

import attrs
import pytest
import yaml

from hermes_actors import load_config, open_gateway
from hermes_actors._config import models, secrets_command
from hermes_actors._config.entries import apis, rules, tools
from hermes_actors._config.hosts import dialects, sections
from tests.docs.manual import ROOT, spans, tables

TABLES = tables("docs/configuration.md", after="## Every key")
# Nested in the model of a server, but documented apart or written in a form of their own.
OPAQUE = {"policy", "oauth", "isolation", "client_cert", "roots", "rate"}
INHERITED = "as for a server"
DEPENDS = {("Isolation", "type"), ("`local`", "isolation"), ("`local`", "image")}


@attrs.frozen
class Key:
    default: object = None
    choices: tuple = ()


def leaves_of(kind):
    yield kind
    if get_origin(kind) is not Literal:
        for part in get_args(kind):
            yield from leaves_of(part)


def keys_of(model):
    """By dotted name."""
    keys = {}
    for field in (it for it in attrs.fields(model) if it.metadata != models.NO_KEY):
        leaves = list(leaves_of(field.type))
        nested = [each for each in leaves if isinstance(each, type) and attrs.has(each)]
        if nested and field.name not in OPAQUE and nested[0] is not models.Bounds:
            keys |= {f"{field.name}.{name}": key for name, key in keys_of(nested[0]).items()}
        else:
            is_plain = isinstance(field.default, str | int | float) and field.default != ""
            choices = [c for each in leaves if get_origin(each) is Literal for c in get_args(each)]
            keys[field.name] = Key(field.default if is_plain else None, tuple(choices))
    return keys


def accepted(names, model):
    """The keys that the loader takes, with what `model` says of each."""
    known = keys_of(model)
    keys = {}
    for name in names:
        nested = {key: value for key, value in known.items() if key.startswith(f"{name}.")}
        keys |= nested or {name: known.get(name, Key())}
    return keys


def without(names, *unwanted):
    return [name for name in names if name not in unwanted]


POLICY = list(attrs.fields_dict(models.Policy))
OURS_AMONG_THEIRS = ("enabled", "env_file")
THEIRS_AMONG_OURS = ("scopes", "oauth_resource")
SERVER = accepted(
    [*without(dialects._OURS, *POLICY, *THEIRS_AMONG_OURS), *OURS_AMONG_THEIRS], models.Server
) | {"enabled": Key(True), "tools.override": Key()}
SEARCH = {f"search.{name}": key for name, key in keys_of(models.Search).items()}
SECRETS = {"secrets.command": Key(), "secrets.timeout": Key(secrets_command._TIMEOUT_SECONDS)}
EXPECTED = {
    "Gateway": accepted(without(sections._GATEWAY_KEYS, "secrets", "search"), models.Settings)
    | SECRETS
    | SEARCH,
    "Servers": SERVER,
    "Agents": keys_of(models.Agent),
    "Sign-in": keys_of(models.Auth),
    "Alerts": keys_of(models.Notify),
    "OAuth": keys_of(models.OAuth) | {"cimd": Key(True), "enabled": Key(True)},
    "Isolation": keys_of(models.Isolation),
    "Other sources": accepted(without(tools._COMMON_KEYS, *POLICY), models.OwnEntry)
    | {"type": Key(choices=tuple(tools.KINDS)), "tools.override": Key()},
    "An API's `auth`": accepted(apis.AUTH_KEYS, models.Credential),
    "The sampling model": keys_of(models.ModelEndpoint),
    **{
        f"`{name}`": {key: keys_of(kind.model).get(key, Key()) for key in kind.keys}
        for name, kind in tools.KINDS.items()
    },
}


def rows_of(heading):
    return {
        key: (default, about) for keys, default, about in TABLES[heading] for key in spans(keys)
    }


def stated(default):
    return yaml.safe_load(spans(default)[0]) if spans(default) else None


def test_every_table_is_checked():
    others = {"Policy keys", "Other hosts' keys", "Environment variables"}
    assert TABLES.keys() == EXPECTED.keys() | others


@pytest.mark.parametrize("heading", EXPECTED)
def test_a_table_has_the_loaders_keys_defaults_and_choices(heading):
    rows, expected = rows_of(heading), EXPECTED[heading]
    assert rows.keys() == expected.keys()
    for name, (default, about) in rows.items():
        key = expected[name]
        if default == INHERITED:
            assert key.default in (None, SERVER.get(name, Key()).default), name
            continue
        if (heading, name) not in DEPENDS:
            assert (bool(default), stated(default)) == (key.default is not None, key.default), name
        assert set(key.choices) <= set(spans(default + about)), name


async def test_the_policy_table_has_the_models_keys_and_the_defaults_that_calls_get():
    """Their defaults are not in the model, so the test compares what a tool comes to."""
    rows, expected = rows_of("Policy keys"), keys_of(models.Policy)
    assert rows.keys() == {*rules.RULE_KEYS, *expected}
    rule = {"match": "spelt_out"}
    for name, (default, about) in rows.items():
        assert set(expected.get(name, Key()).choices) <= set(spans(default + about)), name
        *parents, last = name.split(".")
        if default:
            (rule.setdefault(parents[0], {}) if parents else rule)[last] = stated(default)

    def spelt_out():
        pass

    def left_out():
        pass

    config = load_config({"gateway": {"tools": [], "policies": [rule]}})
    async with open_gateway(config, tools=[spelt_out, left_out]) as gateway:
        await gateway.wait_started()
        core = gateway._core
        one, other = (tool.plan for tool in core.catalog.tools())
    assert attrs.evolve(one, has_usual_timeout=True) == other
    unstated = {name for name in expected if not rows[name][0]}
    assert unstated == {"timeout_ms", "idempotent", "max_concurrency", "approval"}


def test_every_key_of_another_host_is_listed():
    listed = {key for keys, _ in TABLES["Other hosts' keys"] for key in spans(keys)}
    known = {*dialects._TRANSLATED, *dict(dialects._ALIASES), *dialects._IGNORED}
    assert listed == (known | {*THEIRS_AMONG_OURS}) - {*OURS_AMONG_THEIRS}


def test_the_variables_are_those_that_the_code_names():
    listed = {name for names, _ in TABLES["Environment variables"] for name in spans(names)}
    code = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    ours = set(re.findall(r"\bHERMES_ACTORS_\w+", code))
    assert {name for name in listed if name.startswith("HERMES_ACTORS_")} == ours
    assert [name for name in listed if name.startswith("HERMES_") and name not in code] == []
