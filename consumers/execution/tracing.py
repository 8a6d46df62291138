"""An OpenTelemetry span for each attempt, in the trace of the producer that submitted its run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from perdure.consumers.execution import current
from perdure.state.common import handlers, identifiers, settings
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, Outcome
from perdure.state.model.views import step_kind

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

log = logging.getLogger("perdure.worker")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_EXPORTERS = {
    "otlp": "opentelemetry.exporter.otlp.proto.http.trace_exporter:OTLPSpanExporter",
    "console": "opentelemetry.sdk.trace.export:ConsoleSpanExporter",
}
_FLUSH_MILLISECONDS = 2000


def exporters() -> list[str]:
    """The names in OTEL_TRACES_EXPORTER. Without any, it is OTLP if the environment names a collector."""
    if _setting("OTEL_SDK_DISABLED") == "true":
        return []
    parts = (part.strip() for part in _setting("OTEL_TRACES_EXPORTER").split(","))
    names = list(dict.fromkeys("otlp" if name == "otlp_proto_http" else name for name in parts if name))
    if not names:
        return ["otlp"] if any(map(_setting, _ENDPOINTS)) else []
    return [] if "none" in names else names


def preload() -> bool:
    """Import the exporters that the environment asks for. Returns whether any can be used."""
    names = [] if _has_provider() else exporters()
    for name in names:
        if name not in _EXPORTERS:
            log.warning("OTEL_TRACES_EXPORTER names %r, which gets no spans. Use otlp, console or none.", name)
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("OTEL_EXPORTER_OTLP_PROTOCOL")
    if "otlp" in names and protocol not in ("", "http/protobuf"):
        log.warning(
            "The OTLP protocol is set to %r, but spans are sent as http/protobuf. Name the collector's HTTP port, "
            "or set up a tracer provider in the app's lifespan.",
            protocol,
        )
    try:
        return bool([resolve_name(_EXPORTERS[name]) for name in names if name in _EXPORTERS])
    except ImportError:
        log.warning("The OTEL_ variables ask for spans, but none are sent. Install perdure with its 'otel' extra.")
        return False


def export() -> None:
    """Send this process's spans to those exporters, unless the app has set up a provider of its own."""
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if not _has_provider():
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "perdure"}))
        provider = TracerProvider(resource=resource)
        for name in _EXPORTERS.keys() & exporters():
            provider.add_span_processor(BatchSpanProcessor(resolve_name(_EXPORTERS[name])()))
        trace.set_tracer_provider(provider)


def flush() -> None:
    """A worker's process ends without running exit handlers."""
    if force_flush := getattr(_provider(), "force_flush", None):
        force_flush(_FLUSH_MILLISECONDS)


def tracer() -> "Tracer | None":
    return None if (provider := _provider()) is None else Tracer(provider)


class Tracer:
    """Spans hold names, ids and counts, and never prompts, arguments, results or errors' text."""

    def __init__(self, provider: Any) -> None:
        self._tracer = provider.get_tracer("perdure")
        self._sampler = getattr(provider, "sampler", None)

    @contextmanager
    def span(self, lease: Lease) -> Iterator["Span"]:
        from opentelemetry.trace import SpanKind

        handler = handlers.parse(lease.handler)
        role = lease.mode or (
            kind if (kind := step_kind(lease.record)) in ("step", "model", "harness") else handler.kind
        )
        attributes = {f"perdure.{name}": value for name, value in current.describe(lease).items()}
        nested = "parent" in lease.record
        with self._tracer.start_as_current_span(
            f"{role} {handler.name}",
            None if nested else self._parent(lease),
            SpanKind.INTERNAL if nested else SpanKind.CONSUMER,
            attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            yield span

    def _parent(self, lease: Lease) -> "Context":
        """With no producer's span, the run's id stands in for one, so that its steps still share a trace."""
        from opentelemetry import trace
        from opentelemetry.context import Context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        given = TraceContextTextMapPropagator().extract(current.submitted(lease).get("trace") or {}, Context())
        if trace.get_current_span(given).get_span_context().is_valid:
            return given
        trace_id = int(identifiers.opaque(lease.record.get("root", lease.run)), 16)
        sampled = not self._sampler or self._sampler.should_sample(Context(), trace_id, "run").decision.is_sampled()
        stand_in = trace.SpanContext(trace_id, trace_id >> 64, is_remote=True, trace_flags=trace.TraceFlags(sampled))
        return trace.set_span_in_context(trace.NonRecordingSpan(stand_in), Context())


def note_outcome(span: "Span", outcome: Outcome, label: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("perdure.outcome", label)
    if isinstance(outcome, Abort) or label == "error":
        span.set_status(StatusCode.ERROR, getattr(outcome, "cause", None))
    if usage := getattr(outcome, "usage", None):
        span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        parts = {
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
        span.set_attributes({name: count for name, count in parts.items() if count})


def _setting(name: str) -> str:
    return (settings.read(name) or "").lower()


def _has_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _provider() -> Any:
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider
