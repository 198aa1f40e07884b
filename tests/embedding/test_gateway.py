import logging
import signal

import pytest
import trio

from hermes_actors import (
    CallTimeout,
    ConfigError,
    OutcomeUnknown,
    RpcError,
    TooLarge,
    Unavailable,
    UnknownTool,
    ValidationError,
    load_config,
    open_gateway,
)
from hermes_actors.testing import FaultyServer, is_running


def config_of(server=None, **gateway):
    servers = {"one": (server or FaultyServer()).entry()}
    return load_config({"mcp_servers": servers, "gateway": gateway})


async def test_tools_come_in_three_formats_and_only_the_model_ones_are_repaired():
    schema = {
        "type": "object",
        "properties": {"a": {"type": "string"}},
        "required": ["a", "undeclared"],
    }
    tool = {"name": "find", "description": "Finds.", "inputSchema": schema}
    server = FaultyServer(tools=[tool], builtin_tools=False)
    async with open_gateway(config_of(server, naming="dotted")) as gateway:
        [openai], [anthropic] = gateway.tools("openai"), gateway.tools("anthropic")
        common = {"name": "mcp__one__find", "description": "Finds."}
        repaired = schema | {"required": ["a"]}
        assert openai == {"type": "function", "function": {**common, "parameters": repaired}}
        assert anthropic == {**common, "input_schema": repaired}

        for handed_out in [gateway.tools()[0]["inputSchema"], anthropic["input_schema"]]:
            handed_out["properties"]["a"].clear()
        assert gateway.tools() == [tool | {"name": "one.find"}]
        with pytest.raises(ValueError, match="gemini"):
            gateway.tools("gemini")


async def test_results_progress_agents_and_status(caplog):
    config = config_of(FaultyServer(era="modern"), agents={"reader": {"allow": ["*.echo"]}})
    async with open_gateway(config) as gateway:
        blocks = [{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]
        sent = {"content": blocks, "structuredContent": {"n": 2**70}, "later": 1}
        result = await gateway.call("one.raw", {"result": sent})
        assert result == sent
        assert (result.text, result.structured, result.is_error) == ("a\nb", {"n": 2**70}, False)
        assert (await gateway.call("one.fail")).is_error

        updates = []
        await gateway.call("one.progress", {"steps": 2}, on_progress=updates.append)
        assert updates == [{"progress": 1, "total": 2}, {"progress": 2, "total": 2}]
        result = await gateway.call("one.progress", {"steps": 1}, on_progress=lambda _: 1 / 0)
        assert result.text == "done"
        assert "ZeroDivisionError" in caplog.text

        assert [tool["name"] for tool in gateway.tools(agent="reader")] == ["mcp__one__echo"]
        assert (await gateway.call("one.echo", {"text": "hi"}, agent="reader")).text == "hi"
        with pytest.raises(UnknownTool):
            await gateway.call("one.whoami", agent="reader")
        with pytest.raises(ConfigError, match=r"'raeder'.*reader"):
            await gateway.call("one.whoami", agent="raeder")

        status = gateway.sources()["one"]
        assert (status.state, status.protocol, status.restarts) == ("running", "2026-07-28", 0)
        assert status.pid == (await gateway.call("one.whoami")).structured["pid"]
        assert "sources" in [child.name for child in gateway.statistics().children]


async def test_each_failure_is_an_exception_that_says_whether_the_tool_may_have_run(tmp_path):
    servers = {
        "one": FaultyServer().entry(max_message_bytes=100_000),
        "slow": FaultyServer().entry(timeout_ms=500),
        "down": FaultyServer(on_start="exit").entry(),
        "wrong": {"args": ["no command"]},
    }
    waiting = {"path": str(tmp_path / "ledger"), "line": "x", "seconds": 60}
    async with open_gateway(load_config({"mcp_servers": servers})) as gateway:
        await gateway.wait_started()
        for name, arguments, kind, may_have_run in [
            ("one.echo", {"text": object()}, ValidationError, False),
            ("one.echo", {"text": "x" * 200_000}, TooLarge, False),
            ("one.big", {"size": 200_000}, TooLarge, True),
            ("down.echo", {"text": "hi"}, Unavailable, False),
            ("wrong.echo", {"text": "hi"}, Unavailable, False),
            ("slow.write", waiting, CallTimeout, True),
            ("one.crash", {}, OutcomeUnknown, True),
        ]:
            with pytest.raises(kind, match=f"^{kind.code}") as caught:
                await gateway.call(name, arguments)
            assert caught.value.may_have_run is may_have_run, name

        with pytest.raises(RpcError) as caught:
            await gateway.call("one.rpc_error", {"code": -32050, "message": "no", "data": [1]})
        assert (caught.value.code, caught.value.message, caught.value.data) == (-32050, "no", [1])
        assert gateway.sources()["wrong"].state == "refused"

    with pytest.raises(Unavailable):
        await gateway.call("one.echo", {"text": "too late"})
    with pytest.raises(TypeError, match="load_config"):
        async with open_gateway("gateway.yaml"):
            pass


async def test_cancelling_reaches_the_server_and_then_ends_it(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    with trio.CancelScope() as everything:
        async with open_gateway(config_of(server)) as gateway:
            with trio.CancelScope() as one:
                await gateway.call("one.sleep", {"seconds": 60}, on_progress=lambda _: one.cancel())
            assert one.cancelled_caught
            await server.wait_received("notifications/cancelled")
            await gateway.call(
                "one.sleep", {"seconds": 60}, on_progress=lambda _: everything.cancel()
            )
    assert everything.cancelled_caught
    [start] = server.starts()
    assert not is_running(start.pid)


async def test_an_error_in_the_block_comes_out_as_itself(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    with pytest.raises(UnknownTool):
        async with open_gateway(config_of(server)) as gateway:
            await gateway.call("one.nothing")
    assert not is_running(server.starts()[0].pid)


async def test_two_gateways_share_a_process_and_nothing_else(tmp_path, home):
    async def who(gateway):
        return (await gateway.call("one.whoami")).structured

    async with open_gateway(config_of(FaultyServer(name="a")), home=tmp_path / "a") as outer:
        async with open_gateway(config_of(FaultyServer(name="b")), home=tmp_path / "b") as inner:
            a, b = await who(outer), await who(inner)
            assert (a["name"], b["name"]) == ("a", "b")
            with pytest.raises(OutcomeUnknown):
                await inner.call("one.crash", {"stderr": "the end\n"})
        assert await who(outer) == a
    assert any((tmp_path / "b").iterdir())
    assert not home.exists()


async def test_no_signal_or_logging_handler_is_installed():
    def global_state():
        loggers = [logging.getLogger(), logging.getLogger("hermes_actors")]
        signals = [signal.getsignal(number) for number in signal.valid_signals()]
        return signals, [(list(logger.handlers), logger.level) for logger in loggers]

    before = global_state()
    async with open_gateway(config_of()) as gateway:
        await gateway.call("one.echo", {"text": "hi"})
        assert global_state() == before
    assert global_state() == before


async def test_the_forms_for_models_follow_a_change_of_the_tools():
    def tool(description):
        return {"name": "find", "description": description, "inputSchema": {"type": "object"}}

    async with open_gateway(
        config_of(FaultyServer(tools=[tool("old")], builtin_tools=False))
    ) as it:
        await it.wait_started()
        it.tools("anthropic")[0].clear()
        assert it.tools("anthropic")[0]["description"] == "old"
        await it.reload(config_of(FaultyServer(tools=[tool("new")], builtin_tools=False)))
        await it.wait_started()
        assert it.tools("anthropic")[0]["description"] == "new"
