"""A whole namespace at one moment: its queues, its workers, and how much waits for a person."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from perdure.state.model.events import from_millis
from perdure.state.redis.scripts import Call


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


class Process(NamedTuple):
    holder: str
    worker: str
    queues: tuple[str, ...]
    lease: int
    started: int
    lease_ends: int
    running: int


@dataclass(frozen=True)
class Fleet:
    """An overview, with what only metrics and workers need. Times are the server's, in milliseconds."""

    overview: Overview
    time: int
    longest_waits: dict[str, float]
    """In seconds, for 'parked', 'uncertain' and 'approval'."""
    ended: dict[str, int]
    processes: list[Process]
    memory: dict[str, int]
    """'used_memory' and 'maxmemory', if they were asked for and the server tells them."""


def read(*, memory: bool = False) -> Call[Fleet]:
    return Call("read_overview", _fleet, memory=memory)


def _fleet(reply: list[Any]) -> Fleet:
    now, pending, *waits, ended, queues, holders, memory = reply
    processes = [
        Process(holder.decode(), worker.decode(), tuple(served.decode().split(",")), *(int(float(n)) for n in numbers))
        for holder, worker, served, *numbers in holders
    ]
    workers = _workers([process for process in processes if process.lease_ends >= now])
    lanes: dict[str, list[list[Any]]] = {}
    for name, *counts in sorted(queues, key=lambda queue: queue[0]):
        lanes.setdefault(name.decode().partition(".")[0], []).append(counts)
    (parked, _), (uncertain, _), (approvals, _) = waits
    overview = Overview(
        pending,
        parked,
        uncertain,
        approvals,
        tuple(_queue(name, own, workers, now) for name, own in lanes.items()),
        workers,
        sum(process.running for process in processes if process.lease_ends < now),
    )
    return Fleet(
        overview,
        now,
        {kind: _age(since, now) for kind, (_, since) in zip(("parked", "uncertain", "approval"), waits, strict=True)},
        {status: int(count or 0) for status, count in zip(("done", "failed", "cancelled"), ended, strict=True)},
        processes,
        {name: int(size) for name, size in re.findall(r"^(used_memory|maxmemory):(\d+)", memory.decode(), re.M)},
    )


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
        )
        for name, own in sorted(by_worker.items())
    )


def _queue(name: str, lanes: list[list[Any]], workers: tuple[WorkerInfo, ...], now: int) -> QueueInfo:
    *counts, heads, lags, paused = zip(*lanes, strict=True)
    queued, limited, delayed, running, due = map(sum, counts)
    return QueueInfo(
        name,
        queued,
        limited,
        delayed,
        running,
        workers=sum(name in worker.queues for worker in workers),
        due=due,
        demand=running if any(paused) else running + queued + due + min(limited, 1),
        oldest_seconds=max(_age(head, now) for head in heads),
        timer_lag_seconds=max(lags) / 1000,
        paused=any(paused),
    )


def _age(since: Any, now: int) -> float:
    return 0.0 if since is None else max(now - float(since), 0) / 1000
