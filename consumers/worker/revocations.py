"""Interrupt the attempts whose runs were cancelled. The store has already taken their steps back."""

import asyncio
from contextlib import suppress
from typing import Any

from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.common.waiting import pause
from perdure.state.model import leases
from perdure.state.model.leases import Lease
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipeline

_POLL_SECONDS = 2.0


class Revocations:
    def __init__(self) -> None:
        self.attempts: dict[Lease, asyncio.Task[Any] | None] = {}
        """Those that are running, which the executor keeps up to date."""

    async def run(self, pipeline: Pipeline, listener: Listener, holder: str) -> None:
        told = asyncio.Event()
        with listener.watching([pipeline.store.keys("halt", holder)], told):
            while True:
                await pause(told, _POLL_SECONDS)
                if self.attempts:
                    with suppress(StoreError):
                        self._interrupt(await pipeline.run(commands.worker.revoked(holder)))

    def _interrupt(self, revoked: set[str]) -> None:
        for lease, task in self.attempts.items() if revoked else ():
            if task is not None and not lease.revoked and leases.attempt_name(lease.parent or lease) in revoked:
                lease.revoked = True
                task.cancel()
