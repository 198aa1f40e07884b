"""Calls that say nothing for a long time, directly and behind nginx."""

from types import SimpleNamespace

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.docs.manual import blocks
from tests.support.client import MODERN, PREFIX, text_of
from tests.support.gateway import open_web_gateway, report, run_command
from tests.support.peers import free_port, nginx, serving
from tests.support.web import http_client

pytestmark = pytest.mark.slow

TOKEN = "0123456789abcdef"
ENVELOPE = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}


def nginx_command(folder, port, gateway):
    (location,) = blocks("docs/serving.md", "nginx")
    location = location.replace("8901", str(gateway.port))
    return nginx(folder, f"server {{ listen 127.0.0.1:{port}; {location} }}")


@pytest.mark.timeout(240)
async def test_quiet_and_held_calls_survive_nginx_with_its_defaults(tmp_path):
    async def call(era, accept, tool, **arguments):
        async with http_client(proxy, era=era, token=TOKEN) as client:
            client.headers["accept"] = accept
            texts.append(text_of(await client.call(tool, **arguments)))

    both, texts = "application/json, text/event-stream", []
    servers = {"one": FaultyServer().entry(), "held": FaultyServer().entry(approval="required")}
    settings = {"agents": {"far": {"token": TOKEN}}}
    async with open_web_gateway(tmp_path, servers, **settings) as gateway:
        proxy = SimpleNamespace(url=f"http://127.0.0.1:{(port := free_port())}/mcp")
        async with serving(nginx_command(tmp_path, port, gateway), port), trio.open_nursery() as n:
            for era in ("legacy", "modern"):
                n.start_soon(lambda era=era: call(era, both, "held.echo", text=era))
                for accept in (both, "application/json"):
                    n.start_soon(lambda e=era, a=accept: call(e, a, "one.sleep", seconds=70))
            await gateway.wait_stderr(r"(?s)(approve \w+`.*){2}")
            await trio.sleep(70)
            for approval in await report("approvals"):
                assert (await run_command("approve", approval["id"])).returncode == 0
    assert sorted(texts) == ["legacy", "modern", *["slept"] * 4]


async def test_a_quiet_call_gets_what_its_client_accepts_and_a_hang_up_means_what_its_era_says(
    tmp_path,
):
    async def wait_then_hang_up(era, accept, padding):
        async with http_client(gateway, era=era) as client:
            params = {"name": f"{era}.sleep", "arguments": {"seconds": 1000}}
            call = {"jsonrpc": "2.0", "id": "quiet", "method": "tools/call", "params": params}
            headers = client.headers | {"accept": accept}
            if era == "modern":
                headers |= {"mcp-protocol-version": MODERN, "mcp-method": "tools/call"}
                headers["mcp-name"] = "modern.sleep"
                params["_meta"] = ENVELOPE
            async with client.http.stream("POST", gateway.url, json=call, headers=headers) as it:
                assert it.headers["content-type"] == accept
                assert it.headers["x-accel-buffering"] == "no"
                with trio.CancelScope() as reading:
                    async for chunk in it.aiter_raw():
                        assert chunk == padding
                        reading.cancel()
                assert reading.cancelled_caught

    servers = {era: FaultyServer(journal=tmp_path / era) for era in ("legacy", "modern")}
    entries = {era: server.entry() for era, server in servers.items()}
    async with open_web_gateway(tmp_path, entries, limits={"shutdown_grace_ms": 0}) as gateway:
        async with trio.open_nursery() as nursery:
            for era in servers:
                nursery.start_soon(wait_then_hang_up, era, "text/event-stream", b": \n\n")
                nursery.start_soon(wait_then_hang_up, era, "application/json", b"\n")
        await servers["modern"].wait_received("notifications/cancelled", count=2)
        async with http_client(gateway) as client:  # This comes behind any cancellation.
            await client.call("legacy.echo", text="")
        assert not servers["legacy"].received("notifications/cancelled")
