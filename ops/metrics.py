"""A worker's Prometheus metrics. Its supervisor keeps them, so they add up over children that come and go."""

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server

from perdure.state import handlers
from perdure.state.errors import InvalidInput

_LABELS = ("queue", "agent", "tool", "outcome")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class WorkerMetrics:
    def __init__(self, host: str, port: int) -> None:
        registry = CollectorRegistry()
        self._steps = Counter("perdure_steps", "Attempts at steps, by how they ended.", _LABELS, registry=registry)
        self._durations = Histogram(
            "perdure_step_duration_seconds", "How long attempts ran.", _LABELS, buckets=_BUCKETS, registry=registry
        )
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, OverflowError) as error:
            raise InvalidInput(
                f"Metrics cannot be served on {host}:{port} ({error}). Choose another --metrics-port."
            ) from None

    def observe(self, queue: str, handler: str, outcome: str, seconds: float | None) -> None:
        parsed = handlers.parse(handler)
        labels = (queue, parsed.agent or "", "" if parsed.kind == "agent" else parsed.name, outcome)
        self._steps.labels(*labels).inc()
        if seconds is not None:
            self._durations.labels(*labels).observe(seconds)

    def close_in_child(self) -> None:
        """Or a child's subprocess could keep the port after the worker is gone."""
        self._server.socket.close()
