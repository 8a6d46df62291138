"""An executor and its keeper in the current process, with no supervisor: for stock RQ workers and for tests."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.consumers import app as apps
from perdure.consumers.worker.executor import Executor
from perdure.consumers.worker.keeper import Keeper
from perdure.consumers.worker.settings import Settings
from perdure.state.store import Store


@asynccontextmanager
async def held_executor(
    app: apps.App, store: Store, settings: Settings, *, schedules: bool = False
) -> AsyncIterator[Executor]:
    if app.agents:
        import perdure.consumers.model_step  # noqa: F401  (takes seconds, which no step's deadline should pay)

    apps.check_machine(app)
    await apps.discover(app)
    keeper = Keeper(store, settings, listed=False)
    keeper.take_on(app, schedules=schedules)
    async with apps.lifespan(app) as deps:
        holder = keeper.add_holder()
        executor = Executor(app, store, settings, holder=holder, queues=keeper.queues, deps=deps)
        try:
            with keeper.beating():
                yield executor
        finally:
            await executor.close()
            keeper.end_holder(holder, "drain")
            keeper.close()
