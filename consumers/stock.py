"""The function that every job names, for when a stock `rq worker -S json` takes the job."""

import asyncio

from perdure.consumers.definitions import app as apps
from perdure.consumers.execution.containment import spawning
from perdure.consumers.worker.in_process import in_process_executor
from perdure.consumers.worker.settings import Settings
from perdure.state.redis.rq_jobs import current_job


def run(namespace: str) -> None:
    """Claim the current job's step, run it under a lease, and commit it, as `perdure worker` would."""
    job, store = current_job(namespace)
    spawning.tag_attempts(owns_process=True)
    app = apps.load(None)

    async def run_step() -> None:
        async with in_process_executor(app, store, Settings(concurrency=1, name="rq")) as executor:
            await executor.claim(limit=1, job=job)
            await executor.finish()

    asyncio.run(run_step())
    spawning.release_helpers()
