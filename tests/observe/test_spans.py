"""Spans, by OpenTelemetry's semantic conventions for MCP."""

from contextlib import suppress

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hermes_actors import GatewayError
from tests.chaos.conftest import rig  # noqa: F401


@pytest.fixture
def spans(monkeypatch):
    """A provider can be set only once in a process, so this one stands in for it."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


async def test_what_a_span_says_of_each_outcome(rig, spans):  # noqa: F811
    async def outcome(tool, **arguments):
        with suppress(GatewayError):
            await gateway.call(tool, arguments)
        span = spans()[-1]
        assert span.attributes["gen_ai.operation.name"] == "execute_tool"
        assert span.status.is_ok == ("error.type" not in span.attributes)
        return span.name, *map(span.attributes.get, ("error.type", "rpc.status_code"))

    policies = {"policies": [{"match": "one.sleep", "mode": "async"}]}
    async with rig.open(policies, one=rig.server().entry()) as gateway:
        assert await outcome("one.echo", text="a") == ("tools/call one.echo", None, None)
        assert spans()[-1].attributes["gen_ai.tool.name"] == "one.echo"
        assert await outcome("one.echo", text=[]) == (
            "tools/call one.echo",
            "validation_error",
            None,
        )
        assert await outcome("one.fail") == ("tools/call one.fail", "tool_error", None)
        assert await outcome("one.made_up") == ("tools/call", "-32602", "-32602")
        assert spans()[-1].status.description == "Unknown tool: one.made_up"
        assert await outcome("one.sleep", seconds=0) == ("tools/call one.sleep", None, None)

        with trace.get_tracer("program").start_as_current_span("turn") as turn:
            await gateway.call("one.echo", {"text": "a"})
            assert spans()[-1].parent == turn.get_span_context()
