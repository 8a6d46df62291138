"""Carry a trace from the code that asks for a run to the workers that run it."""

import sys


def current() -> dict[str, str] | None:
    """The current span's W3C headers. OpenTelemetry is never imported for this: without it, there is no span."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers or None
