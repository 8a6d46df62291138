"""A worker's Prometheus metrics. Its supervisor keeps them, so they add up over children that come and go."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram

from perdure.consumers.worker.meter import AttemptReport
from perdure.ops.telemetry.metrics_port import MetricsPort
from perdure.state.common import handlers
from perdure.state.common.errors import InvalidInput

_STEP = ("queue", "agent", "tool")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class WorkerMetrics:
    def __init__(self, host: str, port: int) -> None:
        registry = CollectorRegistry()
        counter = partial(Counter, namespace="perdure", registry=registry)
        histogram = partial(Histogram, namespace="perdure", registry=registry, buckets=_BUCKETS)
        self._steps = counter("steps", "Attempts at steps, by how they ended.", (*_STEP, "outcome"))
        self._durations = histogram("step_duration_seconds", "How long attempts ran.", (*_STEP, "outcome"))
        self._waits = histogram("queue_wait_seconds", "How long steps were queued before they started.", ("queue",))
        self._retries = counter("step_retries", "Attempts after which the step runs again.", _STEP)
        self._tokens = counter("tokens", "Tokens of model requests.", ("agent", "direction"))
        self._parts = counter("token_parts", "Those of the tokens that have a price of their own.", ("agent", "part"))
        self._cost = counter("cost_dollars", "The cost of model requests whose price is known.", ("agent",))
        self._redis_errors = counter("redis_errors", "Requests to Redis that failed.")
        self._deaths = counter("process_deaths", "Child processes that crashed, or were ended because they hung.")
        try:
            self._port = MetricsPort(host, port, registry)
        except (OSError, OverflowError, UnicodeError) as error:
            raise InvalidInput(
                f"Metrics cannot be served on {host}:{port} ({error}). Choose another --metrics-port."
            ) from None

    def attempted(self, attempt: AttemptReport) -> None:
        parsed = handlers.parse(attempt.handler)
        step = (attempt.queue, parsed.agent or "", "" if parsed.kind == "agent" else parsed.name)
        self._steps.labels(*step, attempt.outcome).inc()
        self._retries.labels(*step).inc(attempt.will_retry)
        if attempt.seconds is not None:
            self._durations.labels(*step, attempt.outcome).observe(attempt.seconds)
        if attempt.waited is not None:
            self._waits.labels(attempt.queue).observe(attempt.waited)
        if parsed.kind == "agent":
            self._tokens.labels(parsed.name, "input").inc(attempt.input_tokens)
            self._tokens.labels(parsed.name, "output").inc(attempt.output_tokens)
            self._parts.labels(parsed.name, "cache_read").inc(attempt.cache_read_tokens)
            self._parts.labels(parsed.name, "cache_write").inc(attempt.cache_write_tokens)
            self._parts.labels(parsed.name, "reasoning").inc(attempt.reasoning_tokens)
            self._cost.labels(parsed.name).inc(attempt.cost)

    def redis_failed(self, times: int) -> None:
        self._redis_errors.inc(times)

    def process_died(self) -> None:
        self._deaths.inc()

    def close_in_child(self) -> None:
        """Or a child's subprocess could keep the port after the worker is gone."""
        self._port.close_in_child()
