"""An executor and its heartbeat in the current process, with no supervisor: for stock RQ workers and for tests."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.consumers.definitions import app as apps
from perdure.consumers.worker.executor import Executor
from perdure.consumers.worker.heartbeat import Heartbeat
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.startup import lifespan, prepare_agents
from perdure.state.redis.store import Store


@asynccontextmanager
async def in_process_executor(
    app: apps.App, store: Store, settings: Settings, *, schedules: bool = False
) -> AsyncIterator[Executor]:
    await prepare_agents(app)
    heartbeat = Heartbeat(store, settings, listed=False)
    heartbeat.register_app(app, schedules=schedules)
    async with lifespan(app) as deps:
        holder = heartbeat.add_process()
        executor = Executor(app, store, settings, holder=holder, queues=heartbeat.queues, deps=deps)
        try:
            with heartbeat.beating():
                yield executor
        finally:
            await executor.close()
            heartbeat.end_process(holder, "drain")
            heartbeat.close()
