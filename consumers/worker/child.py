"""A child process: enter the app's lifespan, run steps, and report to the supervisor."""

import asyncio
import ctypes
import faulthandler
import gc
import json
import logging
import os
import signal
import socket
import sys
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from perdure.consumers.definitions import app as apps
from perdure.consumers.execution import tracing
from perdure.consumers.execution.containment import spawning
from perdure.consumers.worker.catalog import offer
from perdure.consumers.worker.discovery import Discovery
from perdure.consumers.worker.executor import Executor
from perdure.consumers.worker.forks import Forks
from perdure.consumers.worker.meter import AttemptReport
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.startup import lifespan
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.redis.store import Store

log = logging.getLogger("perdure.worker")

_PR_SET_PDEATHSIG = 1
# At the default of 700, the live objects of hundreds of steps are scanned again and again. The older generations come
# round sooner in return, or the cycles that sleeping tools leave would pile up.
_GC_THRESHOLDS = (50_000, 1, 1)
_REPORT_SECONDS = 0.05


@dataclass(frozen=True)
class Assignment:
    """A child in a lane claims `limit` interrupted steps, runs them and exits. Any other serves the queues."""

    holder: str
    queues: tuple[str, ...]
    observed: bool
    exports_spans: bool
    lane: str | None = None
    limit: int = 0
    lists_first: bool = False
    """Its worker is starting, so it asks the MCP servers before it takes a step, and may refuse the app."""
    partitions: tuple[int, ...] = ()
    """Those whose lane has steps."""


class Child:
    """Tells the supervisor, in lines of JSON: offer, ready, steps and errors (metrics), retiring, leaving, failed."""

    def __init__(self, app: apps.App, store: Store, settings: Settings, task: Assignment, line: socket.socket) -> None:
        self._app = app
        self._store = store
        self._settings = settings
        self._task = task
        self._line = line
        self._observed: list[AttemptReport] = []
        self._ready = False
        self._forks = Forks(line)

    def main(self, supervisor: int) -> None:
        die_with(supervisor)
        self._forks.own(signal.SIGINT)
        spawning.tag_attempts(owns_process=True)
        with suppress(OSError, ValueError):  # stderr may not be a file
            faulthandler.enable()
        # Objects imported before the fork are then never scanned, and their pages stay shared.
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        try:
            # Not asyncio.run, which would wait for tasks and threads that refuse to end.
            asyncio.new_event_loop().run_until_complete(self._run())
        except Exception as error:
            source = "The worker's process" if self._ready else "The app's lifespan"
            self._send(failed=f"{source} failed{apps.where(error)}: {error_text(error)}")

    async def _run(self) -> None:
        loop, task = asyncio.get_running_loop(), self._task
        loop.add_reader(self._line, os._exit, 1)  # readable only once the supervisor is gone

        def count_error() -> None:
            loop.call_soon_threadsafe(partial(self._send, errors=1))

        self._store.on_error = count_error if task.observed else lambda: None
        agents = () if task.lane else None  # a child in a lane claims once, with what its supervisor knows
        async with lifespan(self._app) as deps, aclosing(Discovery(self._app, deps, agents)) as discovery:
            if task.lists_first:
                try:
                    await discovery.start(to_the_end=self._settings.burst)
                except InvalidInput as error:
                    return self._send(failed=str(error))
                self._offer(discovery)
            discovery.go_on(partial(self._offer, discovery))
            if task.exports_spans:
                tracing.export()
            executor = Executor(
                self._app, self._store, self._settings, holder=task.holder, queues=task.queues, deps=deps
            )
            executor.on_stuck = lambda: self._retire(executor)
            executor.observe = self._observe if task.observed else None
            work = asyncio.create_task(self._work(executor))
            loop.add_signal_handler(signal.SIGTERM, self._drain, executor, work)
            self._forks.own(signal.SIGTERM)
            await asyncio.wait([work])
            all_finished = await executor.close()
            self._report()
            tracing.flush()
            if not work.cancelled():
                work.result()
            self._send(leaving=True)
        if all_finished:
            spawning.release_helpers()

    async def _work(self, executor: Executor) -> None:
        if self._task.lane is not None:
            await executor.claim(limit=self._task.limit, lane=self._task.lane, partitions=self._task.partitions)
        elif self._settings.burst:
            await executor.empty_outboxes()
        self._ready = True
        self._send(ready=True)
        await (executor.serve() if self._task.lane is None else executor.finish())

    def _offer(self, discovery: Discovery) -> None:
        catalog, awaited = offer(self._app)
        self._send(offer=[asdict(entry) for entry in catalog], awaited=awaited, listings=discovery.listings)

    def _drain(self, executor: Executor, work: asyncio.Task[None]) -> None:
        self._retire(executor)
        log.info("Process %d takes no more steps", os.getpid())
        asyncio.get_running_loop().call_later(self._settings.drain, work.cancel)

    def _retire(self, executor: Executor) -> None:
        executor.stop_claiming()
        self._send(retiring=True)

    def _observe(self, attempt: AttemptReport) -> None:
        if not self._observed:
            asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report)
        self._observed.append(attempt)

    def _report(self) -> None:
        if self._observed:
            self._send(steps=self._observed)
            self._observed = []

    def _send(self, **message: Any) -> None:
        with suppress(OSError):
            self._line.sendall(json.dumps(message).encode() + b"\n")


def die_with(supervisor: int) -> None:
    """Nobody renews an orphan's lease, so it must not go on acting, even inside a call that never returns."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor:
        os._exit(1)
