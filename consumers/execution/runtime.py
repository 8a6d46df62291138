"""The resources that the steps of one worker process share."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from perdure.consumers.definitions.limits import Limit
from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.execution.deadlines import Deadlines
from perdure.consumers.execution.output import OutputWriter
from perdure.consumers.execution.replay import Replays
from perdure.consumers.workspaces.scratch import Scratch
from perdure.state import commands
from perdure.state.commands.worker import Settled
from perdure.state.model.history import History
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import BackOff, Outcome
from perdure.state.queries import folding
from perdure.state.queries.volumes import Volumes
from perdure.state.redis.pipeline import Pipeline, Pipelines

Review = Callable[[Outcome], Awaitable[Outcome]]
OnSent = Callable[[Outcome, asyncio.Future[Settled]], None]
"""Told of an attempt's report as soon as the pipeline has it."""

_CACHED_SESSIONS = 2000
_CACHED_BYTES = 32 * 1024 * 1024


class Histories:
    """Recently folded sessions, so that a step reads only the journal's tail."""

    def __init__(self, pipelines: Pipelines) -> None:
        self._pipelines = pipelines
        self._cached: OrderedDict[str, History] = OrderedDict()
        self._bytes = 0

    def head(self, session: str) -> str | None:
        return history.head if (history := self._cached.get(session)) else None

    async def load(self, lease: Lease) -> History:
        session, checkpoint, pipeline = lease.session, lease.checkpoint(), self._pipelines[lease.partition]
        # Taken out while it is extended, so that two attempts never fold into one object.
        history = self._take(session)
        usable = history is not None and history.checkpoint == checkpoint
        if history is None or not usable or not await folding.catch_up(pipeline, session, history, tail=lease.tail()):
            history = await folding.fold(pipeline, session, checkpoint)
        self._take(session)
        if not history.damage:
            self._cached[session] = history
            self._bytes += history.size
        while len(self._cached) > _CACHED_SESSIONS or (self._bytes > _CACHED_BYTES and len(self._cached) > 1):
            self._take(next(iter(self._cached)))
        return history

    async def overtaken(self, lease: Lease) -> BackOff | None:
        """A run can end between a step's claim and its read, as when a sibling spends the budget. The journal has then
        moved on from that step, and is not damaged."""
        if await self._pipelines[lease.partition].run(commands.worker.still_held(lease)):
            return None
        return BackOff("unstarted", "its step was taken back before it started", counted=0)

    def _take(self, session: str) -> History | None:
        history = self._cached.pop(session, None)
        self._bytes -= history.size if history else 0
        return history


@dataclass
class Runtime:
    pipeline: Pipeline
    """Of one partition. The runtimes of a process share all else."""
    outputs: OutputWriter
    histories: Histories
    threads: Threads
    deps: Any
    abandon: Callable[[Lease, asyncio.Future[Outcome], Review], None]
    """Takes over a thread that passed its deadline, and the outcome that it may still give."""
    perform: Callable[
        [Lease, float, Callable[[], Awaitable[Outcome]], OnSent | None], Awaitable[tuple[Outcome, Settled]]
    ]
    """Makes an attempt under a lease that was asked for at that time, and reports how it ended."""
    handlers: Mapping[str, object]
    nested_threads: asyncio.Semaphore
    """The threads that sync functions in `ctx.step` share."""
    model_limits: dict[str, list[Limit]]
    volumes: Volumes
    replays: Replays
    ran_short: Callable[[BaseException], None] = lambda error: None
    """Told of an error that says that the process is short of threads, files or memory."""
    replicated: Pipelines | None = None
    """With `min_replicas`: they answer a call once replicas have it."""
    deadlines: Deadlines = field(default_factory=Deadlines)
    scratch: Scratch = field(default_factory=Scratch)
    models: dict[tuple[str, object], Any] = field(default_factory=dict)
    """The cache of `llm.models.AgentModel`. Built in each process, because an HTTP client belongs to one event loop."""
    draining: bool = False
    stopping: bool = False

    def in_partition(self, pipeline: Pipeline) -> "Runtime":
        return replace(self, pipeline=pipeline, volumes=Volumes(pipeline, self.volumes))
