"""Interrupt the attempts whose steps the store has taken back: for a cancellation, or after a lost lease."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any

from perdure.consumers.execution.containment.scope import Scope
from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.common.waiting import pause
from perdure.state.model import leases
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipeline, Pipelines

_POLL_SECONDS = 2.0


class Revocations:
    def __init__(self, pipelines: Pipelines, holder: str) -> None:
        self._pipelines, self._holder = pipelines, holder
        self._busy: dict[int, bool] = {}
        """The partitions that are being asked, and whether to ask each once more."""
        self.attempts: dict[Scope, asyncio.Task[Any] | None] = {}
        """Those that are running, which the executor keeps up to date."""

    async def run(self, listener: Listener) -> None:
        told = asyncio.Event()
        with ExitStack() as stack:
            for each in self._pipelines:
                stack.enter_context(
                    listener.watching([each.keys("halt", self._holder)], told, partition=each.partition)
                )
            async with asyncio.TaskGroup() as looks:
                while True:
                    await pause(told, _POLL_SECONDS)
                    for partition in {scope.lease.partition for scope in self.attempts}:
                        if partition not in self._busy:
                            looks.create_task(self._look(self._pipelines[partition]))
                        self._busy[partition] = True

    async def _look(self, pipeline: Pipeline) -> None:
        while self._busy[pipeline.partition]:
            self._busy[pipeline.partition] = False
            with suppress(StoreError):
                self._interrupt(await pipeline.run(commands.worker.revoked(self._holder)))
                self._interrupt(await self._replaced(pipeline))
        del self._busy[pipeline.partition]

    async def _replaced(self, pipeline: Pipeline) -> set[str]:
        """The attempts with processes whose results cannot count any more, since their steps went on without them."""
        asked = [scope.lease for scope in self.attempts if scope.tag and scope.lease.partition == pipeline.partition]
        counts = await asyncio.gather(*(pipeline.run(commands.worker.may_count(lease)) for lease in asked))
        return {leases.attempt_name(lease.parent or lease) for lease, ok in zip(asked, counts, strict=True) if not ok}

    def _interrupt(self, revoked: set[str]) -> None:
        for scope, task in self.attempts.items() if revoked else ():
            lease = scope.lease
            if task is not None and not lease.revoked and leases.attempt_name(lease.parent or lease) in revoked:
                lease.revoked = True
                task.cancel()
