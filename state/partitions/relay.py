"""Carry the messages in partitions' outboxes to the partitions that they are for."""

import asyncio
import json
import logging
import math
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import InSeconds

log = logging.getLogger("perdure.redis")

_PER_CALL = 40
# By then its outbox gives the message out again.
_DELIVERY_SECONDS = 2.0
_ROUNDS_TO_DRAIN = 4
_SHORTEST_STALL = 0.05


class Collected(NamedTuple):
    messages: list[str]
    lent_until: int
    again_in: InSeconds | None = None


class Delivered(NamedTuple):
    problems: list[str]
    again_in: InSeconds | None = None
    """When the partition that took them next needs a relay."""


@script("partitions.collect")
def _collect(delivered: dict[str, int], *, stalls: dict[str, int] | None, any_key: bool = True) -> Call[Collected]:
    """`delivered` are messages, each with its `lent_until`. `stalls` are for the first partition: the milliseconds
    for which others have not answered, by their numbers."""


@script("partitions.deliver")
def _deliver(messages: list[str], *, any_key: bool = True) -> Call[Delivered]: ...


class _Outbox:
    def __init__(self, relay: "Relay", pipeline: Pipeline) -> None:
        self._relay, self.pipeline = relay, pipeline
        self.delivered: dict[str, int] = {}
        self._is_due = self._is_busy = False
        self._timer: asyncio.TimerHandle | None = None

    def set(self) -> None:
        """Look at it now."""
        self._is_due = True
        if not self._is_busy:
            self._is_busy = True
            self._relay.spawn(self._work())

    def look_in(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        if seconds == 0:
            self.set()
        elif seconds is not None and loop.time() + seconds < (self._timer.when() if self._timer else math.inf):
            self.stop_timer()
            self._timer = loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._timer = None
        self.set()

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    async def _work(self) -> None:
        try:
            while self._is_due:
                delivered, self.delivered, self._is_due = self.delivered, {}, False
                stalls = self._relay.stalls() if self.pipeline is self.pipeline.all.first else None
                collected = await self.pipeline.run(_collect(delivered, stalls=stalls))
                self.stop_timer()
                self.look_in(collected.again_in)
                for partition, messages in _by_partition(collected.messages):
                    self._relay.spawn(self._relay.deliver(self, partition, messages, collected.lent_until))
        except StoreUnavailable:
            pass  # a heartbeat finds what is left
        except StoreError as error:
            log.error("Could not take the messages of partition %d. %s", self.pipeline.partition, error)
        finally:
            self._is_busy = False


class Relay:
    """A script that leaves a message wakes one process's relay, which then also carries the answers."""

    def __init__(self, pipelines: Pipelines, *others: Pipelines) -> None:
        """`others` are more of the process's ways to the partitions, whose calls show which ones are away."""
        self._watched = [each for group in (pipelines, *others) for each in group]
        self.outboxes = [_Outbox(self, pipeline) for pipeline in pipelines]
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def stalls(self) -> dict[str, int]:
        found = sorted((stall, each.partition) for each in self._watched if (stall := each.stall) > _SHORTEST_STALL)
        return {str(partition): int(1000 * stall) for stall, partition in found}

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        if self._is_closed:
            return work.close()
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def deliver(self, source: _Outbox, partition: int, messages: list[str], lent_until: int) -> None:
        target = self.outboxes[partition]
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_DELIVERY_SECONDS):
                answer = await target.pipeline.run(_deliver(messages))
            for problem in answer.problems:
                log.error("A message between partitions was dropped: %s", problem)
            source.delivered |= dict.fromkeys(messages, lent_until)
            source.set()
            target.look_in(answer.again_in)

    async def close(self, grace: float = 0.0) -> None:
        """What it has taken and not delivered by then waits for another relay."""
        deadline = asyncio.get_running_loop().time() + grace
        while self._tasks and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._tasks, timeout=left)
        self._is_closed = True
        for outbox in self.outboxes:
            outbox.stop_timer()
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def drain(pipelines: Pipelines, partitions: Iterable[int]) -> None:
    """For a caller that cannot count on a worker: carry these partitions' messages, and the answers to them."""
    if len(pipelines) > 1:
        relay = Relay(pipelines)
        for partition in partitions:
            relay.outboxes[partition].set()
        await relay.close(grace=_ROUNDS_TO_DRAIN * _DELIVERY_SECONDS)


def _by_partition(messages: list[str]) -> list[tuple[int, list[str]]]:
    found: dict[int, list[str]] = {}
    for message in messages:
        found.setdefault(json.loads(message)[0], []).append(message)
    return [
        (partition, own[first : first + _PER_CALL])
        for partition, own in found.items()
        for first in range(0, len(own), _PER_CALL)
    ]
