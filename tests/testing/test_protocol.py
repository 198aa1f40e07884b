"""The faulty server speaks real MCP: the official client is content with it in both eras."""

import json

import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters, types

from hermes_actors.testing import FaultyServer

# The SDK deprecates the legacy methods, which are half of what is tested here.
pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

EXTRA = {"name": "extra", "inputSchema": {"type": "object"}}


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


def connect(server, **options):
    return Client(StdioServerParameters(**server.entry()), **options)


async def call(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


@pytest.mark.parametrize(
    ("script", "mode", "version"),
    [
        ({}, "auto", "2025-11-25"),
        ({"legacy_version": "2024-11-05"}, "auto", "2024-11-05"),
        ({"era": "modern"}, "auto", "2026-07-28"),
        ({"era": "both"}, "auto", "2026-07-28"),
        ({"era": "both"}, "legacy", "2025-11-25"),
    ],
)
async def test_the_version_follows_the_script(script, mode, version):
    async with connect(FaultyServer(name="one", **script), mode=mode) as client:
        assert (client.protocol_version, client.server_info.name) == (version, "one")
        assert (await call(client, "whoami"))["version"] == version


async def test_tools_are_listed_in_pages_and_called(era):
    async with connect(FaultyServer(era=era, tools=[EXTRA], page_size=7)) as client:
        pages = [await client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        assert [len(page.tools) for page in pages] == [7, 7, 6]
        tools = {tool.name: tool for page in pages for tool in page.tools}
        assert tools["echo"].input_schema["required"] == ["text"]
        assert tools["read"].annotations.read_only_hint
        assert not tools["write"].annotations.idempotent_hint

        assert (await client.call_tool("echo", {"text": "hé\n"})).content[0].text == "hé\n"
        assert await call(client, "extra", a=1) == {"name": "extra", "arguments": {"a": 1}}


async def test_errors_of_each_kind(era):
    async with connect(FaultyServer(era=era)) as client:
        assert (await client.call_tool("fail")).is_error
        for arguments in {}, {"text": 1}:
            result = await client.call_tool("echo", arguments)
            assert result.is_error
            assert "'text'" in result.content[0].text
        with pytest.raises(MCPError, match="oh no", check=lambda error: error.code == -32050):
            await call(client, "rpc_error", code=-32050, message="oh no")
        with pytest.raises(MCPError, match="Unknown tool: nope"):
            await call(client, "nope")


async def test_whoami_tells_how_the_server_was_started(era, tmp_path):
    entry = FaultyServer(era=era).entry(args=["a b"], cwd=str(tmp_path), env={"PORT": "8080"})
    async with Client(StdioServerParameters(**entry)) as client:
        result = await client.call_tool("whoami")
    me = result.structured_content
    assert me == json.loads(result.content[0].text)
    assert (me["era"], me["argv"], me["cwd"]) == (era, ["a b"], str(tmp_path))
    assert me["env"]["PORT"] == "8080"


async def test_progress_reaches_the_client(era):
    started = trio.Event()

    async def on_progress(progress, total, message):
        assert (progress, total) == (0, 60)
        started.set()

    async with connect(FaultyServer(era=era)) as client, trio.open_nursery() as calls:
        calls.start_soon(client.call_tool, "sleep", {"seconds": 60}, None, on_progress)
        await started.wait()
        calls.cancel_scope.cancel()


async def test_ask_returns_what_the_client_answered(era):
    async def sample(context, params):
        content = types.TextContent(type="text", text=f"{params.max_tokens} tokens")
        return types.CreateMessageResult(role="assistant", content=content, model="m")

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"asked": params.message})

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///notes")])

    async def ask(method, **params):
        answer = await call(client, "ask", method=method, params=params, if_capable=True)
        return answer["result"]

    async with connect(
        FaultyServer(era=era),
        sampling_callback=sample,
        elicitation_callback=elicit,
        list_roots_callback=list_roots,
    ) as client:
        sampled = await ask("sampling/createMessage", messages=[], maxTokens=5)
        assert sampled["content"]["text"] == "5 tokens"
        form = {"type": "object", "properties": {}}
        elicited = await ask("elicitation/create", message="Well?", requestedSchema=form)
        assert elicited["content"] == {"asked": "Well?"}
        assert (await ask("roots/list"))["roots"] == [{"uri": "file:///notes"}]


async def test_ask_can_respect_capabilities(era):
    async with connect(FaultyServer(era=era)) as client:
        with pytest.raises(MCPError, match="did not declare roots"):
            await call(client, "ask", method="roots/list", if_capable=True)


async def test_ask_returns_a_legacy_clients_refusal():
    async with connect(FaultyServer()) as client:
        assert "code" in (await call(client, "ask", method="roots/list"))["error"]


async def test_log_messages_respect_the_level(era):
    send, messages = trio.open_memory_channel(10)
    async with connect(
        FaultyServer(era=era), logging_callback=send.send, log_level="warning"
    ) as client:
        if era == "legacy":
            await client.set_logging_level("warning")
        assert await call(client, "log", level="info", data="quiet") == {"sent": False}
        assert await call(client, "log", level="warning", data={"a": 1}) == {"sent": True}
        assert (await messages.receive()).data == {"a": 1}


async def test_resources_prompts_and_completions_name_their_server(era):
    server = FaultyServer(name="one", era=era, resources=True, prompts=True)
    async with connect(server) as client:
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        assert uris == ["faulty://shared", "faulty://one/about"]
        [template] = (await client.list_resource_templates()).resource_templates
        for uri in *uris, template.uri_template.format(id=7):
            assert (await client.read_resource(uri)).contents[0].text == f"{uri} from one"
        with pytest.raises(MCPError) as missing:
            await client.read_resource("faulty://two/about")
        assert missing.value.code == {"legacy": -32002, "modern": -32602}[era]

        [prompt] = (await client.list_prompts()).prompts
        greeting = await client.get_prompt(prompt.name, {"who": "you"})
        assert greeting.messages[0].content.text == "Hello you from one"
        for reference in (
            types.PromptReference(name="greet"),
            types.ResourceTemplateReference(uri=template.uri_template),
        ):
            completed = await client.complete(reference, {"name": "who", "value": "any"})
            assert completed.completion.values == ["anyone"]


async def test_what_is_off_is_neither_declared_nor_served(era):
    async with connect(FaultyServer(era=era, resources=True, templates=False)) as client:
        assert client.server_capabilities.resources is not None
        assert client.server_capabilities.prompts is None
        for listing in client.list_prompts, client.list_resource_templates:
            with pytest.raises(MCPError, match="Method not found"):
                await listing()


async def test_a_legacy_session_hears_of_changes():
    send, heard = trio.open_memory_channel(10)
    async with connect(FaultyServer(resources=True), message_handler=send.send) as client:
        await call(client, "set_tools", tools=[EXTRA])
        assert (await heard.receive()).method == "notifications/tools/list_changed"
        await client.subscribe_resource("faulty://shared")
        await call(client, "touch", uri="faulty://shared")
        assert (await heard.receive()).params.uri == "faulty://shared"
        await client.unsubscribe_resource("faulty://shared")
        assert await call(client, "touch", uri="faulty://shared") == {"notified": 0}


async def test_a_modern_client_hears_of_changes_only_while_it_listens(tmp_path):
    server = FaultyServer(era="modern", resources=True, journal=tmp_path / "journal")
    async with connect(server) as client:
        async with client.listen(
            tools_list_changed=True, resource_subscriptions=["faulty://shared"]
        ) as events:
            await call(client, "set_tools", tools=[EXTRA])
            assert type(await anext(events)).__name__ == "ToolsListChanged"
            assert (await client.list_tools()).tools[-1].name == "extra"
            assert await call(client, "touch", uri="faulty://other") == {"notified": 0}
            await call(client, "touch", uri="faulty://shared")
            assert (await anext(events)).uri == "faulty://shared"
        await server.wait_received("notifications/cancelled")
        assert await call(client, "set_tools", tools=[]) == {"notified": 0}
