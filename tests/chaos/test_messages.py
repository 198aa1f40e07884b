import time

import pytest

from hermes_actors import OutcomeUnknown, TooLarge
from tests.chaos.rig import pid_of, until
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, write_config

MB = 1024 * 1024

# The long ones come first, since a flood pushes older lines out of the log.
JUNK = [
    '{"a":' * 100_000,
    *('{"a":' * depth + "1" + "}" * depth for depth in [200, 900, 990, 1400, 5000]),
    "",
    "Listening on stdio {port: 0}",
    "\udcff\udcfe not UTF-8",
    '{"level": "info", "id": 1, "message": "a JSON log line"}',
    '{"jsonrpc": "2.0", "id": 99999, "result": {}}',
    '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
    '{"jsonrpc": "2.0", "id": [1], "result": {}}',
    '{"jsonrpc": "2.0", "method": "notifications/unheard_of", "params": 7}',
    '{"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": {}}}',
    '{"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "\\ud800"}}',
    '{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": []}}',
    '{"jsonrpc": "2.0", "method": "unheard_of", "id": "x"}',
    '{"cut": "sho',
    "[1, {}, null]",
    "[{}]",
]


async def test_junk_on_stdout_is_logged_and_skipped(rig):
    async with rig.open(one=rig.server(banner="Welcome!\r\nReady> ").entry()) as gateway:
        pid = await pid_of(gateway, "one")
        bystander = await rig.start_write("one").under_way()
        await until(lambda: rig.log_path("one").exists() and "Ready>" in rig.log("one"))
        for text in JUNK:
            assert (await gateway.call("one.print", {"text": text})).text == "printed"
        # With no newline of its own, the noise lands in front of the answer.
        for text in ["50%... ", "{working} ", '{"level": "info"}']:
            call = rig.start("one.print", text=text, end="")
            assert (await call.ended()).text == "printed"
        assert bystander.outcome is None
        assert await pid_of(gateway, "one") == pid
    for text in ["Welcome!", "Ready>", "Listening on stdio", "a JSON log line", "50%"]:
        assert text in rig.log("one")


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_an_id_that_comes_back_as_a_string_finds_its_call(rig, era):
    async with rig.open(one=rig.server(era=era, string_ids=True).entry()):
        calls = {text: rig.start("one.echo", text=text) for text in "abcde"}
        assert [(await call.ended()).text for call in calls.values()] == list(calls)


async def test_odd_results_end_their_call_and_keep_the_connection(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        pid = await pid_of(gateway, "one")
        for result in [None, {}, {"content": None}]:
            assert await gateway.call("one.raw", {"result": result}) == {"content": []}
        with pytest.raises(OutcomeUnknown, match="not an object"):
            await gateway.call("one.raw", {"result": ["a list"]})
        result = {"content": [], "unheard_of": {"big": 2**70, "text": "\u2028\ud800\n"}}
        assert await gateway.call("one.raw", {"result": result}) == result
        assert await pid_of(gateway, "one") == pid


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_list_that_changes_during_a_call_is_read_again(rig, era):
    server = rig.server(era=era)
    async with rig.open(one=server.entry()) as gateway:
        await until(lambda: era == "legacy" or server.received("subscriptions/listen"))
        bystander = await rig.start_write("one").under_way()
        tools = [{"name": "fresh", "inputSchema": {"type": "object"}}]
        assert not (await rig.start("one.set_tools", tools=tools).ended()).is_error
        await until(lambda: "mcp__one__fresh" in [tool["name"] for tool in gateway.tools()])
        assert bystander.outcome is None


async def test_the_default_limit_is_64_mb_and_time_grows_linearly(rig):
    async with rig.open(one=rig.server().entry()) as gateway:

        async def cost_per_byte(size):
            began = time.process_time()
            result = await gateway.call("one.big", {"size": size})
            cost = time.process_time() - began
            assert len(result.text) == size
            return cost / size

        # A reader that went over its buffer again for each chunk would be 16 times worse.
        assert await cost_per_byte(64 * MB - 1000) < 8 * await cost_per_byte(4 * MB)
        with pytest.raises(TooLarge):
            await gateway.call("one.big", {"size": 64 * MB})
        assert gateway.sources()["one"].restarts == 0


async def test_a_message_over_the_limit_fails_alone_in_either_direction(rig):
    server = rig.server()
    entries = {"one": server.entry(), "roomy": rig.server().entry(max_message_bytes=MB)}
    async with rig.open({"max_message_bytes": 100_000}, **entries) as gateway:
        pid = await pid_of(gateway, "one")
        bystander = await rig.start_write("one").under_way()
        for id_last in [False, True]:
            error = await rig.start("one.big", size=500_000, id_last=id_last).ended()
            assert isinstance(error, TooLarge)
            assert error.may_have_run
            assert "max_message_bytes" in str(error)

        error = await rig.start("one.echo", text="x" * 500_000).ended()
        assert isinstance(error, TooLarge)
        assert not error.may_have_run
        assert await pid_of(gateway, "one") == pid
        assert not server.received(tool="echo")
        assert bystander.outcome is None
        assert (await gateway.call("roomy.echo", {"text": "x" * 500_000})).text == "x" * 500_000


async def test_large_messages_and_string_ids_through_the_stdio_front(rig):
    config = write_config(rig.folder, {"one": rig.server().entry()}, max_message_bytes=4 * MB)
    async with open_stdio_gateway(config) as (_, client):

        async def echo(request_id, text):
            params = {"name": "mcp__one__echo", "arguments": {"text": text}}
            message = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
            await client.send(message)
            answers = await client.wait_for(
                lambda: [answer for answer in client.received if answer.get("id") == request_id]
            )
            return answers[0]

        text = "0123456789" * 300_000
        assert text_of((await echo("1", text))["result"]) == text
        assert "too_large" in str(await echo("huge", text * 2))
        assert failure_of(await client.call("mcp__one__big", size=5 * MB))["code"] == "too_large"
        assert text_of(await client.call("mcp__one__echo", text="still here")) == "still here"
