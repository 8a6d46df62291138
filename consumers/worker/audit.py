"""After a failover, Redis may have forgotten how an attempt ended, and would wait for it until its deadline."""

import asyncio
import logging
from contextlib import suppress

from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.model import leases
from perdure.state.model.leases import Lease
from perdure.state.redis.pipeline import Pipeline, Pipelines

log = logging.getLogger("perdure.worker")

_LOOK_SECONDS = 1.0


class Audit:
    """After each reconnection, gives back the steps that this process has leased but is not running."""

    def __init__(self, pipelines: Pipelines, holder: str) -> None:
        self.running: set[Lease] = set()
        self._pipelines, self._holder = pipelines, holder
        self._audited = [1] * len(pipelines)
        self._busy: set[Pipeline] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as audits:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                for pipeline in self._pipelines:
                    if pipeline.connections > self._audited[pipeline.partition] and pipeline not in self._busy:
                        self._busy.add(pipeline)
                        audits.create_task(self._audit(pipeline))

    async def _audit(self, pipeline: Pipeline) -> None:
        connections, suspects = pipeline.connections, set[str]()
        with suppress(StoreError):
            while True:
                held = await pipeline.run(commands.worker.held(self._holder))
                idle = held - set(map(leases.attempt_name, self.running))
                # Twice in a row, since an attempt may be on its way in or out.
                if forgotten := idle & suspects:
                    await pipeline.run(commands.worker.give_back_steps(self._holder, forgotten))
                    log.warning("Redis has lost the ends of %d attempts, which are handed back", len(forgotten))
                if not (suspects := idle - forgotten):
                    break
                await asyncio.sleep(_LOOK_SECONDS)
            self._audited[pipeline.partition] = connections
        self._busy.discard(pipeline)
