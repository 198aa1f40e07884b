import time

import pytest
import trio

from hermes_actors import Unavailable
from hermes_actors.testing import is_running
from tests.chaos.rig import pid_of, running, until
from tests.support.client import MODERN, text_of
from tests.support.gateway import open_stdio_gateway, write_config

LEGACY = "2025-11-25"


def methods(server):
    return [entry.message["method"] for entry in server.received()]


async def test_servers_that_hang_or_exit_delay_the_others_by_two_seconds(rig):
    hung = [rig.server(on_start="hang") for _ in range(3)]
    broken = rig.server(on_start="exit", exit_status=7, stderr="no such database\n")
    healthy = rig.server()
    entries = {f"hung{n}": server.entry() for n, server in enumerate(hung)}
    async with rig.open(**entries, broken=broken.entry(), healthy=healthy.entry()) as gateway:
        # The half second over is for a loaded machine.
        assert time.time() - healthy.received("tools/list")[0].time < 2.5
        assert {tool["name"].split("__")[1] for tool in gateway.tools()} == {"healthy"}
        assert await pid_of(gateway, "healthy")
        assert [gateway.sources()[name].state for name in entries] == ["starting"] * 3
        await until(lambda: gateway.sources()["broken"].last_error)
        with pytest.raises(Unavailable, match=r"(?s)status 7.*no such database") as caught:
            await gateway.call("broken.echo", {"text": "hello"})
        assert not caught.value.may_have_run


@pytest.mark.slow
async def test_the_tools_of_a_late_server_are_announced(rig):
    outage = rig.folder / "outage"
    outage.touch()
    entries = {"late": rig.server(fail_while=outage).entry(), "healthy": rig.server().entry()}
    async with open_stdio_gateway(write_config(rig.folder, entries)) as (_, client):
        names = await client.tool_names()
        assert "mcp__healthy__echo" in names
        assert "mcp__late__echo" not in names
        earlier = len(client.notifications("notifications/tools/list_changed"))
        outage.unlink()
        with trio.fail_after(60):
            await client.wait_notified("notifications/tools/list_changed", earlier + 1)
        assert "mcp__late__echo" in await client.tool_names()
        assert text_of(await client.call("mcp__late__echo", text="here")) == "here"


@pytest.mark.slow
async def test_a_start_that_hangs_is_given_up_and_tried_again(rig):
    hung = rig.server(on_start="hang", stderr="waiting for a lock\n")
    async with rig.open(hung=hung.entry(connect_timeout=40), healthy=rig.server().entry()) as gw:
        first = await hung.wait_started()
        await until(lambda: rig.log_path("hung").exists() and "a lock" in rig.log("hung"))
        rig.clock.jump(40)
        await until(lambda: len(hung.starts()) == 2)
        assert not is_running(first.pid)
        assert "within 40 s" in gw.sources()["hung"].last_error
        assert "waiting for a lock" in gw.sources()["hung"].last_error


async def test_a_program_that_cannot_be_started_is_named(rig):
    text_file = rig.folder / "notes.txt"
    text_file.touch()
    async with rig.open(
        missing={"command": "no-such-mcp-server"},
        plain={"command": str(text_file)},
        homeless=rig.server().entry(cwd=str(rig.folder / "no-such-folder")),
        healthy=rig.server().entry(),
    ) as gateway:
        await gateway.wait_started()
        culprits = {
            "missing": "no-such-mcp-server",
            "plain": "notes.txt",
            "homeless": "no-such-folder",
        }
        for name, culprit in culprits.items():
            with pytest.raises(Unavailable, match=culprit):
                await gateway.call(f"{name}.echo")
        assert await pid_of(gateway, "healthy")


@pytest.mark.parametrize("fault", ["error", "ignore", "exit", "null_id", "empty"])
async def test_a_server_that_mishandles_the_probe_connects_without_a_long_wait(rig, fault):
    server = rig.server(on_probe=fault)
    async with rig.open(one=server.entry()) as gateway:
        await gateway.wait_started()
        status = gateway.sources()["one"]
        assert (status.state, status.protocol, status.restarts) == ("running", LEGACY, 0)
        assert len(server.starts()) == (2 if fault == "exit" else 1)
        assert server.received("initialize")[0].time - server.received()[0].time < 4
        assert await pid_of(gateway, "one") == status.pid


async def test_a_probe_that_killed_a_server_is_not_repeated(rig):
    server = rig.server(on_probe="exit")
    async with rig.open(one=server.entry()) as gateway:
        pid = await running(gateway, "one")
        await rig.start("one.crash").ended()
        await running(gateway, "one", other_than=pid)
        assert len(server.received("server/discover")) == 1


@pytest.mark.parametrize(
    ("options", "protocol", "version", "never_sent"),
    [
        ({"era": "legacy"}, "auto", LEGACY, None),
        ({"legacy_version": "2024-11-05"}, "auto", "2024-11-05", None),
        ({"era": "modern"}, "auto", MODERN, None),
        # Slow to start, or dead at the first try: neither says anything about its era.
        ({"era": "modern", "start_delay": 1.2}, "auto", MODERN, None),
        ({"era": "modern", "fail_starts": 1}, "auto", MODERN, None),
        ({"era": "both"}, "legacy", LEGACY, "server/discover"),
        ({"era": "both"}, "stateless", MODERN, "initialize"),
    ],
)
async def test_the_protocol_is_found_or_pinned(rig, options, protocol, version, never_sent):
    server = rig.server(**options)
    async with rig.open(one=server.entry(protocol=protocol)) as gateway:
        assert (await gateway.call("one.whoami")).structured["version"] == version
        assert gateway.sources()["one"].protocol == version
        assert never_sent not in methods(server)


@pytest.mark.parametrize(
    ("era", "protocol", "refused"),
    [("legacy", "stateless", "server/discover"), ("modern", "legacy", "initialize")],
)
async def test_a_wrong_pin_is_reported_and_not_worked_around(rig, era, protocol, refused):
    server = rig.server(era=era)
    async with rig.open(one=server.entry(protocol=protocol)) as gateway:
        with pytest.raises(Unavailable, match=f"refused {refused}"):
            await gateway.call("one.whoami")
        assert set(methods(server)) == {refused}
