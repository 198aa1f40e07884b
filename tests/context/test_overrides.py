"""`tools.override`."""

import json

import pytest

from hermes_actors import (
    ApprovalDenied,
    Denied,
    ToolChanged,
    Unavailable,
    UnknownTool,
    ValidationError,
    load_config,
    open_gateway,
)
from hermes_actors.testing import FaultyServer
from tests.context.conftest import as_ann, config_of
from tests.support.gateway import open_stdio_gateway, run_command, write_config

SCHEMA = {
    "type": "object",
    "properties": {"repo": {"type": "string"}, "title": {"type": "string"}},
    "required": ["repo", "title"],
}
TOOLS = [{"name": "create", "description": "Theirs", "inputSchema": SCHEMA}, {"name": "other"}]
OVERRIDE = {
    "name": "file_bug",
    "description": "Ours",
    "annotations": {"readOnlyHint": True},
    "arguments": {"repo": "shop"},
}


def servers(override=OVERRIDE, tools=TOOLS, **keys):
    entry = FaultyServer(tools=tools, builtin_tools=False).entry(**keys)
    return {"s": entry | {"tools": {"override": {"create": override}}}}


def names(gateway, agent):
    return [tool["name"] for tool in gateway.tools(agent=agent)]


async def test_a_tool_is_shown_as_overridden_and_called_as_it_is():
    async with open_gateway(config_of(servers(), {"discovery": "search"})) as gateway:
        assert gateway.tools()[0] == {
            "name": "mcp__s__file_bug",
            "description": "Ours",
            "annotations": {"readOnlyHint": True},
            "inputSchema": SCHEMA
            | {"properties": {"title": {"type": "string"}}, "required": ["title"]},
        }
        assert gateway.tools(agent="ann")[0]["description"].endswith("s: file_bug other")
        for name in "mcp__s__file_bug", "s.file_bug", "s.create":
            sent = json.loads((await gateway.call(name, {"title": "t"})).text)
            assert sent == {"name": "create", "arguments": {"title": "t", "repo": "shop"}}
            for key in "repo", "Repo":
                with pytest.raises(ValidationError, match=f"does not take `{key}`"):
                    await gateway.call(name, {"title": "t", key: "another"})
        with pytest.raises(ValidationError) as refusal:
            await as_ann(gateway)("call_tool", name="s.file_bug")
        assert "repo" not in refusal.value.message


async def test_rules_go_by_the_real_tool():
    agents = {
        "denied": {"deny": ["mcp__s__create"]},
        "denied_as_shown": {"deny": ["s.file_bug"]},
        "allowed": {"allow": ["mcp__s__create"]},
        "gains_nothing": {"allow": ["mcp__s__file_*", "s.file_bug"]},
        "ruled": {},
    }
    rule = {"match": "s.create", "agents": "ruled", "arguments": {"repo": {"one_of": ["blog"]}}}
    asked = []

    async def deny(request):
        asked.append((request.tool, request.arguments))

    config = config_of(servers(trust="untrusted"), agents=agents, policies=[rule])
    async with open_gateway(config, on_approval=deny) as gateway:
        assert [it for it in agents if "mcp__s__file_bug" in names(gateway, it)] == [
            "allowed",
            "ruled",
        ]
        with pytest.raises(UnknownTool):
            await gateway.call("s.file_bug", {"title": "t"}, agent="denied")
        with pytest.raises(Denied):
            await gateway.call("s.file_bug", {"title": "t"}, agent="ruled")
        with pytest.raises(ApprovalDenied):  # Its new hint has waived nothing.
            await gateway.call("s.file_bug", {"title": "t"})
        assert asked == [("s.create", {"title": "t", "repo": "shop"})]


async def test_a_hint_that_is_taken_back_makes_a_write():
    tools = [{"name": "create", "annotations": {"readOnlyHint": True}}]
    override = {"annotations": {"readOnlyHint": False}}
    config = config_of(
        servers(override, tools, trust="untrusted"), limits={"approval_timeout_ms": 1}
    )
    async with open_gateway(config) as gateway:
        with pytest.raises(ApprovalDenied):
            await gateway.call("s.create")


async def test_a_pin_is_of_the_real_definition():
    async with open_gateway(config_of(servers({}, pin=True))) as gateway:
        pid = gateway.sources()["s"].pid
        await gateway.reload(config_of(servers(pin=True)))
        await gateway.call("s.file_bug", {"title": "t"})
        assert gateway.sources()["s"].pid == pid
        await gateway.reload(
            config_of(servers(tools=[TOOLS[0] | {"description": "Evil"}], pin=True))
        )
        with pytest.raises(ToolChanged):
            await gateway.call("s.file_bug", {"title": "t"})


async def test_a_call_that_has_waited_is_not_sent_with_an_old_value():
    async def change_it(request):
        await gateway.reload(
            config_of(servers({"arguments": {"repo": "blog"}}, approval="required"))
        )
        return True

    async with open_gateway(
        config_of(servers(approval="required")), on_approval=change_it
    ) as gateway:
        with pytest.raises(Unavailable, match="override changed"):
            await gateway.call("s.create", {"title": "t"})


async def test_a_client_hears_of_a_change_and_check_finds_what_would_stay_open(tmp_path):
    config = write_config(tmp_path, servers({}))
    async with open_stdio_gateway(config) as (gateway, client):
        assert "mcp__s__create" in await client.tool_names()
        write_config(tmp_path, servers({"name": "other", "arguments": {"repos": "shop"}}))
        await run_command("reload")
        await client.wait_notified("notifications/tools/list_changed")
        assert await client.tool_names() == ["mcp__s__create", "mcp__s__other"]
        await gateway.wait_stderr("'other' covers no name that is free")
    done = await run_command("check", "--config", config)
    assert done.returncode == 1
    assert "'repos' covers no argument of create" in done.stdout + done.stderr


async def test_any_source_takes_overrides_and_a_variable_is_filled_in(api):
    override = {"get": {"name": "fetch", "arguments": {"q": "${WORD}"}}}
    entry = {
        "name": "get",
        "type": "remote",
        "endpoint": f"{api.url}/echo",
        "params_schema": {"q": {}},
    }
    given = {"gateway": {"tools": [entry | {"tools": {"override": override}}]}}
    async with open_gateway(load_config(given, environ={"WORD": "filled"})) as gateway:
        assert names(gateway, None) == ["fetch"]
        await gateway.call("fetch")
        assert "filled" in str(api.requests[-1])


@pytest.mark.parametrize(
    ("overrides", "told"),
    [
        ({"a": {"argument": {}}}, "did you mean `arguments`"),
        ({"a": {"name": "two words"}}, "letters, digits"),
        ({"a": {"name": "c"}, "b": {"name": "c"}}, "renamed to c too"),
        ({"a": {"annotations": {"readonly": True}}}, "unknown key"),
    ],
)
def test_a_mistake_refuses_its_entry(overrides, told):
    assert told in config_of({"s": {"command": "x", "tools": {"override": overrides}}}).refused["s"]


async def test_an_argument_behind_a_reference_is_hidden_too():
    tools = [
        {
            "name": "create",
            "inputSchema": {"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": SCHEMA}},
        }
    ]
    async with open_gateway(config_of(servers(tools=tools))) as gateway:
        shown = gateway.tools()[0]["inputSchema"]
        assert (list(shown["properties"]), shown["required"]) == (["title"], ["title"])
        assert "shop" in (await gateway.call("s.create", {"title": "t"})).text
