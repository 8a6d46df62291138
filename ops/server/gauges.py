"""The fleet's Prometheus metrics, from one reading of the store."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from perdure.state.common.checks import DEFAULT_QUEUE
from perdure.state.queries.overview import Fleet
from perdure.state.redis.nodes import NodeInfo

_OF_QUEUES = (
    ("queue_depth", "queued", "Steps that wait for a worker."),
    ("queue_limited", "limited", "Steps that a limit holds back."),
    ("queue_delayed", "delayed", "Steps that wait for a time."),
    ("queue_running", "running", "Steps that a worker holds."),
    ("queue_demand", "demand", "Work that needs a worker now: the signal to scale on."),
    ("queue_oldest_seconds", "oldest_seconds", "How long the first step in the queue has waited."),
    ("queue_paused", "paused", "1 if the queue is paused."),
    ("queue_workers", "workers", "Workers that serve the queue."),
    ("timer_lag_seconds", "timer_lag_seconds", "How far the earliest unfired timer is past its time."),
)
_OF_MEMORY = (
    ("redis_memory_used_bytes", "used_memory", "The memory that Redis uses, for all its namespaces."),
    ("redis_memory_limit_bytes", "maxmemory", "Redis's maxmemory, or 0 if it has none."),
)
_OF_NODES: tuple[tuple[type[GaugeMetricFamily | CounterMetricFamily], str, str, str], ...] = (
    (GaugeMetricFamily, "up", "up", "1 if this primary of the cluster answers."),
    (GaugeMetricFamily, "partitions", "partitions", "The namespace's partitions on the node."),
    (GaugeMetricFamily, "replicas", "replicas", "Its connected replicas."),
    (CounterMetricFamily, "cpu_seconds", "cpu_seconds", "Its CPU time. Scripts can use one core."),
    (GaugeMetricFamily, "memory_used_bytes", "used_memory", "The memory that it uses."),
    (GaugeMetricFamily, "memory_limit_bytes", "max_memory", "Its maxmemory, or 0 if it has none."),
)


def exposition(fleet: Fleet | None, nodes: Sequence[NodeInfo] = ()) -> bytes:
    return generate_latest(_Reading(fleet, nodes))


class _Reading(Collector):
    def __init__(self, fleet: Fleet | None, nodes: Sequence[NodeInfo]) -> None:
        self._fleet, self._nodes = fleet, nodes

    def collect(self) -> Iterator[Metric]:
        fleet = self._fleet
        yield _gauge("redis_up", "1 if Redis could be read. If not, the fleet's gauges are absent.", fleet is not None)
        for kind, name, field, meaning in _OF_NODES if self._nodes else ():
            known = {node.address: value for node in self._nodes if (value := getattr(node, field)) is not None}
            yield _filled(kind(f"perdure_node_{name}", meaning, labels=["node"]), known)
        if fleet is None:
            return
        now = fleet.overview
        if self._nodes:
            yield _gauge("partition_messages", "Messages between partitions that wait for a worker.", fleet.messages)
        yield _gauge("unfinished_runs", "Runs that have not ended.", now.pending)
        yield _gauge("parked_steps", "Steps in the dead-letter queue.", now.parked)
        yield _gauge("uncertain_steps", "Calls that are held until a person finds out what happened.", now.uncertain)
        yield _gauge("approvals_pending", "Open requests for approval.", now.approvals)
        yield _gauge("questions_pending", "Open questions.", now.questions)
        yield _gauge("workers", "Workers whose lease is running.", len(now.workers))
        yield _gauge(
            "orphaned_steps", "Steps whose lease has run out, and that no worker has taken back.", now.orphaned
        )
        waits = GaugeMetricFamily(
            "perdure_attention_oldest_seconds", "The longest wait for a person.", labels=["state"]
        )
        yield _filled(waits, fleet.longest_waits)
        yield _filled(
            CounterMetricFamily("perdure_runs_ended", "Runs that have ended.", labels=["outcome"]), fleet.ended
        )
        for name, field, meaning in _OF_QUEUES:
            values = {DEFAULT_QUEUE: 0} | {queue.name: getattr(queue, field) for queue in now.queues}
            yield _filled(GaugeMetricFamily(f"perdure_{name}", meaning, labels=["queue"]), values)
        memory = fleet.memory or _memory_of_fullest(self._nodes)
        yield from (_gauge(name, meaning, memory[field]) for name, field, meaning in _OF_MEMORY if field in memory)


def _memory_of_fullest(nodes: Sequence[NodeInfo]) -> dict[str, int]:
    known = [(node.used_memory, node.max_memory or 0) for node in nodes if node.used_memory is not None]
    if not known:
        return {}
    used, most = max(known, key=lambda each: (each[0] / each[1] if each[1] else 0, each[0]))
    return {"used_memory": used, "maxmemory": most}


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"perdure_{name}", meaning, float(value))


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], float(value))
    return family
