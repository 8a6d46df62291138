"""After a failover, Redis may have forgotten how an attempt ended, and would wait for it until its deadline."""

import asyncio
import logging
from contextlib import suppress

from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.model import leases
from perdure.state.model.leases import Lease
from perdure.state.redis.pipeline import Pipeline

log = logging.getLogger("perdure.worker")

_LOOK_SECONDS = 1.0


class Audit:
    """After each reconnection, gives back the steps that this process has leased but is not running."""

    def __init__(self, pipeline: Pipeline, holder: str) -> None:
        self.running: set[Lease] = set()
        self._pipeline, self._holder = pipeline, holder

    async def run(self) -> None:
        audited, suspects = 1, set[str]()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if (connections := self._pipeline.connections) <= audited and not suspects:
                continue
            with suppress(StoreError):
                held = await self._pipeline.run(commands.worker.held(self._holder))
                idle = held - set(map(leases.attempt_name, self.running))
                # Twice in a row, since an attempt may be on its way in or out.
                if forgotten := idle & suspects:
                    await self._pipeline.run(commands.worker.give_back_steps(self._holder, forgotten))
                    log.warning("Redis has lost the ends of %d attempts, which are handed back", len(forgotten))
                audited, suspects = connections, idle - forgotten
