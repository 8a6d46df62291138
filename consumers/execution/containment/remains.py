"""End what a failed attempt started, and tell the store of what may still act, so that no reconciler is believed."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from perdure.consumers.execution.containment import tags
from perdure.consumers.execution.containment.scope import Scope
from perdure.state import commands
from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.model.outcomes import Remains
from perdure.state.redis.link import Link
from perdure.state.redis.pipeline import Pipelines

STUCK_SECONDS = 10.0
_OUTAGE_SECONDS = 30.0
_RETRY_SECONDS = 0.1


class RemainsReporter:
    def __init__(
        self,
        pipelines: Pipelines,
        holder: str,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
        on_stuck: Callable[[], None],
    ) -> None:
        self._pipelines, self._holder, self._spawn, self._on_stuck = pipelines, holder, spawn, on_stuck
        self._link = Link(pipelines.store, timeout=2.0)
        self._closed = threading.Event()

    def announce(self, scope: Scope) -> None:
        """Store that the attempt has a process before it does. Any thread may call it, and it blocks."""
        if not scope.is_reconciled:
            return
        remains: Remains = "process" if tags.supported() else "stray"
        call = commands.worker.note_remains(scope.lease, holder=self._holder, remains=remains, must_hold=True)
        give_up = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                if self._link.run(call, scope.lease.partition):
                    return
                raise RuntimeError("This attempt has lost its step, so it cannot start a process.")
            except StoreUnavailable:
                if time.monotonic() > give_up or self._closed.wait(_RETRY_SECONDS):
                    raise

    async def end(self, scope: Scope) -> None:
        """Threads and tasks are not ended. They are reported again when they have returned."""
        remains = scope.end()
        if not scope.is_reconciled:
            return
        with suppress(StoreError):  # the store then goes on assuming the worst
            call = commands.worker.note_remains(scope.lease, holder=self._holder, remains=remains)
            await self._pipelines[scope.lease.partition].run(call)
        if remains in ("thread", "process"):
            self._watch(scope, asyncio.get_running_loop().call_later(STUCK_SECONDS, self._on_stuck))

    def _watch(self, scope: Scope, stuck: asyncio.TimerHandle) -> None:
        if scope.is_running() and not self._closed.is_set():
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._watch, scope, stuck)
            return
        stuck.cancel()
        if not self._closed.is_set():
            self._spawn(self.end(scope))

    def close(self) -> None:
        self._closed.set()
        self._link.close()
