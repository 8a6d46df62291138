"""The function that every job names, for when a stock `rq worker -S json` takes the job."""

import asyncio
from contextlib import closing

from perdure.consumers.definitions import app as apps
from perdure.consumers.execution.containment import spawning
from perdure.consumers.worker.in_process import in_process_executor
from perdure.consumers.worker.settings import Settings
from perdure.state.common import handlers
from perdure.state.queries import runs as run_queries
from perdure.state.redis.link import Link
from perdure.state.redis.rq_jobs import current_job, step_of
from perdure.state.redis.store import Store


def run(namespace: str) -> None:
    """Claim the current job's step, run it under a lease, and commit it, as `perdure worker` would."""
    job, store = current_job(namespace)
    spawning.tag_attempts(owns_process=True)
    app = apps.load(None)
    agents = _agents_of(job, store) if app.__perdure__.servers else []

    async def run_step() -> None:
        async with in_process_executor(app, store, Settings(concurrency=1, name="rq"), agents=agents) as executor:
            await executor.claim(limit=1, job=job)
            await executor.finish()

    asyncio.run(run_step())
    spawning.release_helpers()


def _agents_of(job: str, store: Store) -> list[str]:
    """The agent whose step the job is, if any. Every job has a new process, which must list that agent's tools."""
    if (place := step_of(job)) is None:
        return []
    with closing(Link(store)) as link:
        runs = link.run(run_queries.stored([place[0]], only={place[0]: [place[1]]}))
    return [agent for run in runs for step in run.steps if (agent := handlers.parse(step.record["handler"]).agent)]
