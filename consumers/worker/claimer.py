"""Claim steps from every partition, and only as many as can start at once."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Protocol

from perdure.consumers.execution import liveness
from perdure.consumers.worker.capacity import PAUSE_SECONDS
from perdure.state import commands
from perdure.state.commands.worker import Claimed
from perdure.state.common import identifiers
from perdure.state.common.errors import IncompatibleStore, StoreError
from perdure.state.common.waiting import pause
from perdure.state.model.leases import Lease
from perdure.state.redis import partitions
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipeline, Pipelines

log = logging.getLogger("perdure.step")

_POLL_SECONDS = 1.0
_UNREGISTERED_SECONDS = 0.1
_CLAIM_BATCH = 100
_SHARES, _LEAST_SHARE = 8, 4
_SLOW_SECONDS = 1.0


class Taker(Protocol):
    def room(self) -> int:
        """How many more steps it can start."""

    def start(self, lease: Lease, asked: float) -> None: ...

    def give_back(self, lease: Lease) -> None: ...

    def catch_up(self, partition: int) -> None: ...


class Claimer:
    def __init__(self, pipelines: Pipelines, taker: Taker, holder: str, queues: Sequence[str]) -> None:
        self._pipelines, self._taker, self._holder, self._queues = pipelines, taker, holder, queues
        self._process = liveness.own_identity()
        self._token_prefix, self._serials = identifiers.new_token()[:8], itertools.count(1)
        self._wakes = [asyncio.Event() for _ in pipelines]
        self._asked_for = 0
        """The room that is kept for claims under way."""
        self._in_line: dict[int, None] = {}
        """The partitions that wait for room, in their order."""
        self._listed_as_idle: set[int] = set()
        self._with_more: set[int] = set()
        """The partitions whose last claim got all that it asked for."""
        self._interrupted: dict[int, str] = {}
        """By partition, a lane to claim from before the queues."""
        self.is_claiming = self._was_stopped = False

    def new_token(self) -> str:
        return f"{self._token_prefix}{next(self._serials)}"

    async def serve(self, listener: Listener) -> None:
        """Until `stop`."""
        self.is_claiming = not self._was_stopped
        with ExitStack() as stack:
            for each in self._pipelines:
                names = [*(f"{each.keys.namespace}.{queue}" for queue in self._queues), self._holder]
                channels, wake = [each.keys("wake", name) for name in names], self._wakes[each.partition]
                stack.enter_context(listener.watching(channels, wake, partition=each.partition))
            loops = [asyncio.create_task(self._serve(pipeline, listener)) for pipeline in self._pipelines]
            try:
                await asyncio.gather(*loops)
            finally:
                for loop in loops:
                    loop.cancel()

    def stop(self) -> None:
        self.is_claiming, self._was_stopped = False, True
        for wake in self._wakes:
            wake.set()

    def has_room(self) -> None:
        """A step has ended, or a claim has taken less than it asked for."""
        for partition in self._in_line:
            return self._wakes[partition].set()

    def take_interrupted(self, lanes: dict[str, dict[int, int]]) -> None:
        """For a process that has no supervisor to run these steps apart."""
        for lane, depths in lanes.items():
            for partition in depths:
                self._interrupted[partition] = lane
                self._wakes[partition].set()

    async def claim(
        self, pipeline: Pipeline, limit: int, *, lane: str | None = None, job: str | None = None
    ) -> Claimed:
        serial, asked = next(self._serials), time.monotonic()
        call = partial(
            commands.worker.claim, holder=self._holder, process=self._process, token=f"{self._token_prefix}{serial}",
            serial=serial, queues=self._queues, lane=lane, job=job,
        )  # fmt: skip
        reply = pipeline.run(call(limit=limit))
        self._asked_for += limit
        try:
            claimed = await (reply if lane or len(self._pipelines) == 1 else _unless_slow(reply))
        finally:
            self._asked_for -= limit
        start: Callable[[Lease, float], None] = self._taker.start
        if claimed is None:
            # A node that is away must not keep the room from the others. This copy finds what the first one took.
            self._with_more.clear()
            self.has_room()
            claimed, start = await pipeline.run(call(limit=0)), self._start_if_room
        for lease in claimed.leases:
            lease.partition = pipeline.partition
            start(lease, asked)
        if claimed.backlog:
            self._taker.catch_up(pipeline.partition)
        return claimed

    def _start_if_room(self, lease: Lease, asked: float) -> None:
        if self._taker.room() > self._asked_for:
            self._taker.start(lease, asked)
        else:
            self._taker.give_back(lease)

    async def _serve(self, pipeline: Pipeline, listener: Listener) -> None:
        stride, delay = partitions.stride(len(self._pipelines)), 0.0
        while self.is_claiming:
            if delay:
                await pause(self._wakes[pipeline.partition], delay)
            # While it hears announcements, heartbeats make up for the slower poll.
            longest = _POLL_SECONDS * (stride if listener.hears(pipeline.partition) else 1)
            try:
                room = self._taker.room() - self._asked_for if self._interrupted and self.is_claiming else 0
                if room > 0 and (lane := self._interrupted.pop(pipeline.partition, None)):
                    await self.claim(pipeline, room if lane == "suspect" else 1, lane=lane)
                delay = min(await self._fill(pipeline), longest) if self.is_claiming else 0
            except IncompatibleStore:
                raise
            except StoreError as error:
                log.error("Could not claim steps. %s", error)
                delay = longest

    async def _fill(self, pipeline: Pipeline) -> float:
        """Returns the seconds until the next claim."""
        partition, room = pipeline.partition, self._taker.room()
        free = room - self._asked_for
        if free <= 0 or next(iter(self._in_line), partition) != partition:
            self._in_line[partition] = None
            if free > 0:
                self.has_room()
            elif room <= 0 and partition in self._listed_as_idle:
                # Another partition has filled the process. A claim of nothing passes this one's wake-ups on.
                self._listed_as_idle.discard(partition)
                del self._in_line[partition]
                await self.claim(pipeline, 0)
                return 0
            return PAUSE_SECONDS if next(iter(self._in_line)) == partition else _POLL_SECONDS
        self._in_line.pop(partition, None)
        self._wakes[partition].clear()
        # Room is kept for a claim, so many partitions can be asked at once only for a share each. But steps that start
        # together in one partition share their scripts' runs.
        is_greedy = len(self._pipelines) == 1 or partition in self._with_more
        limit = min(free, _CLAIM_BATCH, free if is_greedy else max(free // _SHARES, _LEAST_SHARE))
        if limit < free:
            self.has_room()
        try:
            claimed = await self.claim(pipeline, limit)
        finally:
            self.has_room()
        if len(self._pipelines) > 1:
            is_dry = len(claimed.leases) < limit
            (self._listed_as_idle.add if is_dry else self._listed_as_idle.discard)(partition)
            (self._with_more.discard if is_dry else self._with_more.add)(partition)
        if not claimed.registered:
            return _UNREGISTERED_SECONDS
        return float("inf") if claimed.ask_again_in is None else claimed.ask_again_in


async def _unless_slow(reply: asyncio.Future[Claimed]) -> Claimed | None:
    try:
        async with asyncio.timeout(_SLOW_SECONDS):
            return await reply
    except TimeoutError:
        return None
