"""A span for each request, as in OpenTelemetry's semantic conventions for an MCP server.

With no tracer set up, `traceparent` just passes through.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define

from .._errors import CallError, RpcError
from .._protocol.codec import Json, as_object
from .._protocol.eras import with_meta
from .._protocol.headers import TRACE_KEYS
from .._version import __version__
from .records import Record
from .redaction import Redactor

logger = logging.getLogger(__name__)

TRACED_METHODS = ("tools/call", "resources/read", "prompts/get")
_MAX_CHARACTERS = 2000


def is_tracing() -> bool:
    # Whoever set a provider has imported this, and nobody else should pay for the import.
    trace = sys.modules.get("opentelemetry.trace")
    # A thread may be halfway through that import, and then has set no provider yet.
    provider = getattr(trace, "get_tracer_provider", None)
    unset = getattr(trace, "ProxyTracerProvider", None)
    return provider is not None and unset is not None and not isinstance(provider(), unset)


@define(kw_only=True)
class Traced:
    """A request, as its span tells of it."""

    method: str
    params: Json
    record: Record
    # These are `None` where the caller has none, as in an embedding program.
    message_id: object = None
    session_id: str | None = None
    protocol: str | None = None
    # What the caller gets. It stays `None` if the request is cancelled.
    reply: Json | CallError | RpcError | None = None


@contextmanager
def request_span(request: Traced, redactor: Redactor) -> Iterator[Json]:
    """Yield its params, with this span as the parent of the server's."""
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    record, meta = request.record, as_object(request.params.get("_meta"))
    propagator, ambient = TraceContextTextMapPropagator(), trace.get_current_span()
    carrier = {key: meta[key] for key in TRACE_KEYS if isinstance(meta.get(key), str)}
    parent = propagator.extract(carrier, context.get_current())
    is_apart = trace.get_current_span(parent) is not ambient and ambient.get_span_context().is_valid
    span = trace.get_tracer("hermes-actors", __version__).start_span(
        request.method,
        parent,
        trace.SpanKind.SERVER,
        _known_at_the_start(request, redactor),  # A sampler sees only these.
        [trace.Link(ambient.get_span_context())] if is_apart else [],
    )
    propagator.inject(carrier, trace.set_span_in_context(span))
    record.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
    try:
        yield with_meta(request.params, carrier)
    finally:
        span.set_attribute("hermes_actors.attempts", record.attempts)
        for key, name in _target(request).items():
            span.update_name(f"{request.method} {name}")
            span.set_attribute(key, name)
        if kind := _error_type(request):
            error = request.reply
            message = _shown(error.message, redactor) if isinstance(error, Exception) else None
            span.set_status(trace.StatusCode.ERROR, message)
            span.set_attribute("error.type", kind)
            if isinstance(error, RpcError):
                span.set_attribute("rpc.status_code", kind)
        for at, step, _ in record.steps:
            span.add_event(step, timestamp=int((record.started_at + at) * 1e9))
        span.end()


def _known_at_the_start(request: Traced, redactor: Redactor) -> dict[str, str]:
    uri = request.params.get("uri") if request.method == "resources/read" else None
    attributes = {
        "mcp.method.name": request.method,
        "mcp.protocol.version": request.protocol,
        "mcp.session.id": request.session_id,
        "mcp.resource.uri": uri and _shown(uri, redactor),
        "gen_ai.operation.name": "execute_tool" if request.method == "tools/call" else None,
        "hermes_actors.request_id": request.record.request_id,
        "hermes_actors.agent": request.record.agent,
    }
    if request.message_id is not None:
        attributes["jsonrpc.request.id"] = _shown(request.message_id, redactor)
    return {key: value for key, value in attributes.items() if value}


def _target(request: Traced) -> dict[str, str]:
    """A tool that no source has is left out, since a caller can make up any number of them."""
    if request.method == "prompts/get":
        return {"gen_ai.prompt.name": str(request.params.get("name"))[:_MAX_CHARACTERS]}
    is_tool = request.method == "tools/call" and request.record.source is not None
    return {"gen_ai.tool.name": request.record.tool} if is_tool else {}


def _error_type(request: Traced) -> str | None:
    """A request for input, or a task that has been started, is no failure."""
    if isinstance(request.reply, CallError | RpcError):
        return str(request.reply.code)
    has_failed = request.reply is None or request.record.outcome == "tool_error"
    return request.record.outcome if has_failed else None


def _shown(value: object, redactor: Redactor) -> str:
    return redactor.text(str(value)[: 2 * _MAX_CHARACTERS])[:_MAX_CHARACTERS]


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
