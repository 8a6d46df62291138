"""A worker inside the test's own process."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from perdure.consumers.definitions.app import App
from perdure.consumers.worker.in_process import in_process_executor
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
    store, settings = Store(url, namespace), Settings(concurrency=concurrency, queues=tuple(queues))
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
    ended: Future[None] = Future()

    async def serve() -> None:
        async with in_process_executor(app, store, settings, schedules=schedules) as executor:
            stop, serving = asyncio.Event(), asyncio.create_task(executor.serve())
            started.set_result((asyncio.get_running_loop(), stop))
            await stop.wait()
            if serving.done():
                serving.result()
            serving.cancel()
            await asyncio.wait([serving])

    def main() -> None:
        try:
            ended.set_result(asyncio.run(serve()))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)

    threading.Thread(target=main, name="perdure-worker", daemon=True).start()
    loop, stop = started.result()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        ended.result()
