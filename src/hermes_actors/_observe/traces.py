"""An OpenTelemetry span for each call. With no tracer set up, `traceparent` just passes through."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .._protocol.codec import Json, as_object
from .._protocol.eras import with_meta
from .._protocol.headers import TRACE_KEYS
from .._version import __version__
from .records import Record

logger = logging.getLogger(__name__)


def is_tracing() -> bool:
    # Whoever set a provider has imported this, and nobody else should pay for the import.
    trace = sys.modules.get("opentelemetry.trace")
    # A thread may be halfway through that import, and then has set no provider yet.
    provider = getattr(trace, "get_tracer_provider", None)
    unset = getattr(trace, "ProxyTracerProvider", None)
    return provider is not None and unset is not None and not isinstance(provider(), unset)


@contextmanager
def call_span(record: Record, params: Json) -> Iterator[Json]:
    """Yield `params`, with this span as the parent of the server's."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator, meta = TraceContextTextMapPropagator(), as_object(params.get("_meta"))
    carrier = {key: meta[key] for key in TRACE_KEYS if isinstance(meta.get(key), str)}
    parent = propagator.extract(carrier) if carrier else None
    tracer = trace.get_tracer("hermes-actors", __version__)
    span = tracer.start_span("tools/call", parent, trace.SpanKind.SERVER)
    propagator.inject(carrier, trace.set_span_in_context(span))
    record.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
    try:
        yield with_meta(params, carrier)
    finally:
        attributes: Json = {
            "mcp.method.name": "tools/call",
            "hermes_actors.request_id": record.request_id,
            "hermes_actors.agent": record.agent,
            "hermes_actors.attempts": record.attempts,
        }
        if record.source is not None:
            span.update_name(f"tools/call {record.tool}")
            attributes["gen_ai.tool.name"] = record.tool
        if record.outcome != "ok":
            span.set_status(trace.StatusCode.ERROR)
            attributes["error.type"] = record.outcome
        span.set_attributes(attributes)
        for at, kind, _ in record.steps:
            span.add_event(kind, timestamp=int((record.started_at + at) * 1e9))
        span.end()


def export_if_asked() -> None:
    """Send spans to the collector that OpenTelemetry's usual variables name, if they name one."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        logger.warning("No spans are exported. For that, install hermes-actors[otel]")
        return
    name = os.environ.get("OTEL_SERVICE_NAME") or "hermes-actors"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=2)))
    trace.set_tracer_provider(provider)
