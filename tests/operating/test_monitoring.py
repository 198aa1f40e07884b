"""Metrics, health and traces."""

import os

import pytest
import trio
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hermes_actors.testing import FaultyServer
from tests.support import peers
from tests.support.gateway import ANONYMOUS, open_run, open_web_gateway, report, write_config
from tests.support.peers import serve_on_loopback
from tests.support.web import bearer, http_client, open_http

pytestmark = pytest.mark.slow

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
ODD = 'say "hi"\\'


async def scrape_after_some_calls(tmp_path):
    """What the agents `all` and `few` are shown."""
    server = FaultyServer(tools=[{"name": ODD, "inputSchema": {}}])
    servers = {"one": server.entry(breaker={"failures": 1}), "two": server.entry(max_concurrency=1)}
    agents = {"all": {"token": "token-all"}, "few": {"token": "token-few", "allow": ["two.*"]}}
    policies = [{"match": "one.sleep", "timeout_ms": 50, "retry": {"backoff_ms": 0}}]
    async with (
        open_web_gateway(tmp_path, servers, agents=agents, policies=policies) as gateway,
        http_client(gateway, token="token-all") as client,
        open_http(base_url=gateway.url.removesuffix("/mcp")) as http,
    ):
        await client.call(f"one.{ODD}")
        await client.call("one.sleep", seconds=99)
        await client.call("one.crash")
        await client.call("one.whoami")
        for number in range(3):
            await client.start("tools/call", name=f"unknown{number}")
        await client.start_call("two.sleep", seconds=99)
        await client.start("tools/call", name="two.whoami")
        assert (await http.get("/metrics")).status_code == 401

        async def scrape(agent):
            return (await http.get("/metrics", headers=bearer(f"token-{agent}"))).text

        while 'queue_depth{source="two"} 1.0' not in (text := await scrape("all")):
            pass
        texts = text, await scrape("few")
        await http.delete("/mcp", headers=client.headers)
        return texts


async def test_metrics(tmp_path):
    everything, few = await scrape_after_some_calls(tmp_path)
    for series in [
        'calls_total{outcome="timeout",source="one",tool="one.sleep"} 1.0',
        'calls_total{outcome="unknown_tool",source="other",tool="other"} 3.0',
        'call_duration_seconds_bucket{le="0.1",source="one",tool="one.sleep"} 0.0',
        'call_duration_seconds_count{source="one",tool="one.sleep"} 1.0',
        'retries_total{source="one",tool="one.sleep"} 2.0',
        'breaker_state{source="one",tool="one.sleep"} 2.0',
        'source_restarts_total{source="one"} 1.0',
        'records_dropped_total{sink="store"} 0.0',
    ]:
        assert f"\nhermes_actors_{series}\n" in everything
    assert ('"two"' in few, '"one' in few) == (True, False)


async def test_promtool_accepts_the_metrics(tmp_path):
    command = [peers.promtool(), "check", "metrics"]
    await trio.run_process(command, stdin=(await scrape_after_some_calls(tmp_path))[0].encode())


async def test_health_is_open_and_readiness_follows_the_start_and_the_stop(tmp_path):
    async def wait_for(status):
        while (response := await http.get("/readyz")).json() != {"status": status}:
            pass
        assert (await http.get("/healthz")).status_code == 200
        return response.status_code

    wait = 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"'
    held = {"command": ["sh", "-c", wait, go := tmp_path / "go", *FaultyServer().command]}
    async with (
        open_web_gateway(tmp_path, {"one": held}) as gateway,
        open_http(base_url=gateway.url.removesuffix("/mcp"), headers={"host": "prober"}) as http,
    ):
        assert await wait_for("starting") == 503
        go.touch()
        assert await wait_for("ready") == 200
        async with http_client(gateway) as client:
            await client.start_call("one.sleep", seconds=99)
            gateway.process.terminate()
            assert await wait_for("stopping") == 503
            await http.delete(gateway.url, headers=client.headers | {"host": "localhost"})


@pytest.mark.parametrize("exporting", [False, True])
async def test_a_trace_passes_through(tmp_path, nursery, exporting):
    spans = []

    async def collect(stream):
        data = await stream.receive_some()
        head = data.partition(b"\r\n\r\n")[0]
        size = int(head.lower().split(b"content-length:")[1].split()[0])
        while len(data) < len(head) + 4 + size:
            data += await stream.receive_some()
        [batch] = ExportTraceServiceRequest.FromString(bytes(data[-size:])).resource_spans
        spans.extend(batch.scope_spans[0].spans)
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

    port = await serve_on_loopback(nursery, collect)
    collector = f"http://127.0.0.1:{port}"
    env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector * exporting}

    server = FaultyServer(journal=tmp_path / "journal", resources=True, prompts=True)
    async with server.listening("http") as remote:
        config = write_config(tmp_path, {"one": remote.entry()}, port=0, agents=ANONYMOUS)
        async with open_run(config, env=env) as gateway:
            await gateway.wait_listening()
            async with http_client(gateway) as client:
                client.headers["traceparent"] = PARENT
                await client.call("one.fail")
                await client.request(
                    "prompts/get", name="mcp__one__greet", arguments={"who": "you"}
                )
                await client.request("resources/read", uri="faulty://shared")

    [seen] = server.received(tool="fail")
    passed = seen.message["params"]["_meta"]["traceparent"]
    assert seen.headers["traceparent"] == passed
    if exporting:
        span, prompt, resource = spans
        told = [{it.key: it.value.string_value for it in each.attributes} for each in spans]
        assert (prompt.name, told[1]["gen_ai.prompt.name"]) == ("prompts/get greet", "greet")
        assert (resource.name, told[2]["mcp.resource.uri"]) == ("resources/read", "faulty://shared")
        assert ["gen_ai.operation.name" in it for it in told] == [True, False, False]
        assert len({it["jsonrpc.request.id"] for it in told}) == 3
        assert (span.name, span.parent_span_id.hex()) == ("tools/call one.fail", "00f067aa0ba902b7")
        assert passed == f"00-{TRACE}-{span.span_id.hex()}-01"
        assert (await report("calls"))[0]["trace_id"] == TRACE
    else:
        assert (passed, spans) == (PARENT, [])
