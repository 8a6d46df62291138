"""An executor and its heartbeat in the current process, with no supervisor: for stock RQ workers and for tests."""

import asyncio
from collections.abc import AsyncIterator, Container
from contextlib import aclosing, asynccontextmanager

from perdure.consumers.definitions import app as apps
from perdure.consumers.worker.catalog import offer
from perdure.consumers.worker.discovery import Discovery
from perdure.consumers.worker.executor import Executor
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.startup import lifespan, prepare_agents
from perdure.consumers.worker.upkeep.heartbeat import Heartbeat, News
from perdure.state.redis.store import Store


@asynccontextmanager
async def in_process_executor(
    app: apps.App,
    store: Store,
    settings: Settings,
    *,
    schedules: bool = False,
    interrupted: bool = False,
    agents: Container[str] | None = None,
) -> AsyncIterator[Executor]:
    """With `agents`, it is for one step of theirs: it asks their MCP servers, and no other.

    With `interrupted`, it also runs the steps that a dead process left, beside its others.
    """
    prepare_agents(app, settings.queues)
    heartbeat = Heartbeat(store, settings, listed=False)
    async with lifespan(app) as deps, aclosing(Discovery(app, deps, agents)) as discovery:
        await discovery.start(to_the_end=True)
        heartbeat.register_app(app, schedules=schedules)
        holder = heartbeat.add_process()
        discovery.go_on(lambda: heartbeat.update_process(holder, offer(app)))
        executor = Executor(app, store, settings, holder=holder, queues=heartbeat.queues, deps=deps)
        loop = asyncio.get_running_loop()

        def tell(news: News) -> None:
            if interrupted and any(news.lanes.values()):
                loop.call_soon_threadsafe(executor.take_interrupted, news.lanes)

        try:
            with heartbeat.beating(tell):
                yield executor
        finally:
            await discovery.aclose()
            await executor.close()
            heartbeat.end_process(holder, "drain")
            heartbeat.close()
