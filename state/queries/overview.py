"""A whole namespace at one moment: its queues, its workers, and how much waits for a person."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

from perdure.state.common.checks import DEFAULT_QUEUE
from perdure.state.common.errors import StoreError
from perdure.state.model.events import from_millis
from perdure.state.model.records import Awaited
from perdure.state.redis.link import Link, Routine
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call, script


@dataclass(frozen=True)
class QueueInfo:
    name: str
    queued: int
    """With the interrupted steps that wait to run again."""
    limited: int
    """Steps that a limit holds back."""
    delayed: int
    running: int
    """With the steps of workers that have gone silent."""
    workers: int
    due: int
    """Timers, schedules and deadlines whose time has come."""
    demand: int
    """What needs a worker now: running, queued, due, and 1 if any are limited. Of a paused queue, only running."""
    oldest_seconds: float
    timer_lag_seconds: float
    paused: bool


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    processes: int
    running: int
    queues: tuple[str, ...]
    started: datetime
    """Of its oldest process."""
    last_seen: datetime
    left_out: dict[str, str] = field(default_factory=dict, hash=False)
    """The agents for which its machine lacks something, and what."""


@dataclass(frozen=True)
class Overview:
    """Unfinished runs, steps that need a person, queues, and the workers that are alive."""

    pending: int
    parked: int
    uncertain: int
    approvals: int
    queues: tuple[QueueInfo, ...]
    workers: tuple[WorkerInfo, ...]
    orphaned: int
    """Steps whose worker's lease has run out, and that no other has taken back yet."""
    moving: bool = False
    """Whether a move to a cluster has begun, so that the namespace takes no writes here."""
    questions: int = 0


def _names(listed: bytes | None) -> tuple[str, ...]:
    return tuple((listed or b"").decode().split(","))


class Process(NamedTuple):
    holder: str
    worker: str
    queues: Annotated[tuple[str, ...], _names]
    lease: int
    started: int
    lease_ends: int
    running: int
    awaited: Annotated[list[Awaited], json.loads]


class Lane(NamedTuple):
    """A queue, or one of its lanes for interrupted steps. `QueueInfo` says what its counts mean."""

    name: str
    queued: int
    limited: int
    delayed: int
    running: int
    due: int
    head_since: int | None
    """When the job at its head was made."""
    timer_lag: int
    paused: bool


class Waiting(NamedTuple):
    steps: int
    since: int | None
    """Of the one that has waited longest."""


class StoredFleet(NamedTuple):
    time: int
    pending: int
    waiting: dict[str, Waiting]
    """For 'parked', 'uncertain', 'approval' and 'question'."""
    ended: dict[str, int]
    """The runs that ever ended, by status."""
    lanes: list[Lane]
    processes: list[Process]
    memory: str
    """The text of INFO memory."""
    messages: int
    """To other partitions, that are due or under way."""
    is_moving: bool


@dataclass(frozen=True)
class Fleet:
    """An overview, with what only metrics and workers need. Times are the server's, in milliseconds."""

    overview: Overview
    time: int
    longest_waits: dict[str, float]
    """In seconds, for 'parked', 'uncertain', 'approval' and 'question'."""
    ended: dict[str, int]
    processes: list[Process]
    memory: dict[str, int]
    """'used_memory' and 'maxmemory', if they were asked for and a single server tells them."""
    messages: int


@script("queries.overview")
def _overview(*, memory: bool) -> Call[StoredFleet]: ...


async def read(pipelines: Pipelines, *, memory: bool = False) -> Fleet:
    return _fleet(await pipelines.run_everywhere(_overview(memory=memory and pipelines.store.cluster is None)))


def read_blocking(link: Link) -> Fleet:
    def ask() -> Routine[StoredFleet]:
        stored: StoredFleet = yield _overview(memory=False)
        return stored

    parts = []
    for part in link.run_together({partition: ask() for partition in range(len(link.store.partitions))}).values():
        if isinstance(part, StoreError):
            raise part
        parts.append(part)
    return _fleet(parts)


def _fleet(parts: Sequence[StoredFleet]) -> Fleet:
    now, processes, messages = max(part.time for part in parts), _processes(parts), sum(p.messages for p in parts)
    workers = _workers([process for process in processes if process.lease_ends >= now])
    lanes: dict[str, list[Lane]] = {}
    for lane in sorted((lane for part in parts for lane in part.lanes), key=lambda lane: lane.name):
        lanes.setdefault(lane.name.partition(".")[0], []).append(lane)
    if messages and (own := lanes.get(DEFAULT_QUEUE) or next(iter(lanes.values()), None)):
        own[0] = own[0]._replace(due=own[0].due + 1)  # any worker will do, and one is enough
    queues = tuple(_queue(name, own, workers, now) for name, own in lanes.items())
    kinds = ("parked", "uncertain", "approval", "question")
    parked, uncertain, approvals, questions = (sum(part.waiting[kind].steps for part in parts) for kind in kinds)
    orphaned = sum(each.running for part in parts for each in part.processes if each.lease_ends < part.time)
    pending = sum(part.pending for part in parts)
    overview = Overview(pending, parked, uncertain, approvals, queues, workers, orphaned, parts[0].is_moving, questions)
    memory = {name: int(size) for name, size in re.findall(r"^(used_memory|maxmemory):(\d+)", parts[0].memory, re.M)}
    waits = {kind: max(_age(part.waiting[kind].since, part.time) for part in parts) for kind in kinds}
    ended = Counter[str]()
    for part in parts:
        ended.update(part.ended)
    return Fleet(overview, now, waits, dict(ended), processes, memory, messages)


def _processes(parts: Sequence[StoredFleet]) -> list[Process]:
    """Each has a lease in every partition."""
    found: dict[str, Process] = {}
    for process in (process for part in parts for process in part.processes):
        if other := found.get(process.holder):
            latest = max(process, other, key=lambda each: each.lease_ends)
            process = latest._replace(running=process.running + other.running, started=other.started)
        found[process.holder] = process
    return list(found.values())


def _workers(alive: list[Process]) -> tuple[WorkerInfo, ...]:
    by_worker: dict[str, list[Process]] = {}
    for process in alive:
        by_worker.setdefault(process.worker, []).append(process)
    return tuple(
        WorkerInfo(
            name,
            len(own),
            sum(process.running for process in own),
            tuple(sorted(own[0].queues)),
            from_millis(min(process.started for process in own)),
            from_millis(max(process.lease_ends - process.lease for process in own)),
            {each["agent"]: each["why"] for each in own[0].awaited if not each["server"]},
        )
        for name, own in sorted(by_worker.items())
    )


def _queue(name: str, lanes: list[Lane], workers: tuple[WorkerInfo, ...], now: int) -> QueueInfo:
    counts = ("queued", "limited", "delayed", "running", "due")
    queued, limited, delayed, running, due = (sum(getattr(lane, count) for lane in lanes) for count in counts)
    paused = any(lane.paused for lane in lanes)
    return QueueInfo(
        name,
        queued,
        limited,
        delayed,
        running,
        workers=sum(name in worker.queues for worker in workers),
        due=due,
        demand=running if paused else running + queued + due + min(limited, 1),
        oldest_seconds=max(_age(lane.head_since, now) for lane in lanes),
        timer_lag_seconds=max(lane.timer_lag for lane in lanes) / 1000,
        paused=paused,
    )


def _age(since: int | None, now: int) -> float:
    return 0.0 if since is None else max(now - since, 0) / 1000
