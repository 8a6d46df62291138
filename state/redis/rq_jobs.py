"""What perdure takes from a stock RQ worker."""

import re

from rq import get_current_job

from perdure.state.common.errors import InvalidInput
from perdure.state.redis.store import Store


def current_job(namespace: str) -> tuple[str, Store]:
    """The id of the job that this process runs, and the store that it came from."""
    job = get_current_job()
    if job is None:
        raise InvalidInput("This function runs only as an RQ job. Use Client.enqueue() to run a task.")
    return job.id, Store.like(job.connection, namespace)


def step_of(job: str) -> tuple[str, str] | None:
    """The ids of a job's run and step, as `jobs.parse` reads them in Lua."""
    found = re.fullmatch(r"(run_[0-9a-f]+)-(\w+)-\d+", job)
    return (found[1], found[2].replace("_", ".")) if found else None
