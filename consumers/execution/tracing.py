"""An OpenTelemetry span for each attempt, in the trace of the producer that submitted its run."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from perdure.consumers.execution import current
from perdure.state.common import handlers, identifiers
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, Outcome
from perdure.state.model.views import step_kind

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

log = logging.getLogger("perdure.worker")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_FLUSH_MILLISECONDS = 2000


def preload() -> bool:
    """Import the exporter, if the environment names a collector. Returns whether it can be used."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    try:
        import opentelemetry.exporter.otlp.proto.http.trace_exporter
        import opentelemetry.sdk.trace.export  # noqa: F401
    except ImportError:
        log.warning("An OTLP endpoint is set, but no spans are sent. Install perdure with its 'otel' extra.")
        return False
    return True


def export() -> None:
    """Send this process's spans to that collector, unless the app has set up a provider of its own."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if _provider() is None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "perdure"}))
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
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


def _provider() -> Any:
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider
