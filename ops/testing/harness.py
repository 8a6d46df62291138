"""A worker inside the test's own process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from perdure.consumers.definitions.app import App
from perdure.consumers.worker.background import WorkerThread
from perdure.consumers.worker.settings import Settings
from perdure.state.redis.store import Store


@contextmanager
def worker(
    app: App,
    url: str = "memory://",
    *,
    namespace: str | None = None,
    concurrency: int = 20,
    queues: Sequence[str] = (),
    schedules: bool = True,
) -> Iterator[None]:
    """Run an app's steps on a thread while the block lasts.

    Steps that are still running at its end are handed back, as after a drain. A tool that kills its process
    kills the test: use `perdure worker` to test that.
    """
    settings = Settings(concurrency=concurrency, queues=tuple(queues), drain=0)
    thread = WorkerThread(app, Store(url, namespace), settings, schedules=schedules)
    try:
        yield
    finally:
        thread.stop()
