"""A worker on a thread of the caller's own process: for notebooks, scripts and tests."""

import asyncio
import atexit
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Self

from perdure.consumers.definitions.app import App
from perdure.consumers.worker.in_process import in_process_executor
from perdure.consumers.worker.settings import Settings
from perdure.state.common import checks, settings
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.redis.store import URL_VARIABLE, Store


class WorkerThread:
    """It serves from the moment that it is made."""

    def __init__(
        self, app: App, store: Store, settings: Settings, *, schedules: bool, interrupted: bool = False
    ) -> None:
        self._stop, self._ended, self._pid = asyncio.Event(), Future[None](), os.getpid()
        started = Future[asyncio.AbstractEventLoop]()

        async def serve() -> None:
            async with in_process_executor(
                app, store, settings, schedules=schedules, interrupted=interrupted
            ) as executor:
                serving = asyncio.create_task(executor.serve())
                started.set_result(asyncio.get_running_loop())
                await self._stop.wait()
                if settings.drain:
                    executor.stop_claiming()
                    await asyncio.wait([serving], timeout=settings.drain)
                if serving.done():
                    serving.result()
                serving.cancel()
                await asyncio.wait([serving])

        def main() -> None:
            try:
                self._ended.set_result(asyncio.run(serve()))
            except BaseException as error:
                (self._ended if started.done() else started).set_exception(error)

        threading.Thread(target=main, name="perdure-worker", daemon=True).start()
        self._loop = started.result()

    def stop(self) -> None:
        if self._pid != os.getpid():  # a fork has no such thread
            return
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._ended.result()


class Worker:
    """Runs an app's steps on a thread of this process, so the app need not be importable.

    Use it in a `with` block, or call `start`. Its runs are as durable as any, but a tool that crashes or hangs its
    process takes yours with it. So use `perdure worker` in production.

    Args:
        url: Default: PERDURE_URL, or else the embedded server of this folder, which it starts.
        queues: In priority order. Default: 'default', and then all that the app declares.
        drain: How long running steps get to finish when it stops.
    """

    def __init__(
        self,
        app: App,
        url: str | None = None,
        *,
        namespace: str | None = None,
        concurrency: int = Settings.concurrency,
        queues: Sequence[str] = (),
        drain: Duration = Settings.drain,
    ) -> None:
        if not isinstance(app, App):
            raise InvalidInput(f"A Worker was given {checks.brief(app)}: pass App(agents=[...], tasks=[...]).")
        served = tuple(checks.several(queues, "queues="))
        self._settings = Settings(concurrency=concurrency, queues=served, drain=checks.seconds(drain, "drain="))
        self._app = app
        self._store = Store("embedded://" if url is None and not settings.read(URL_VARIABLE) else url, namespace)
        self._thread: WorkerThread | None = None

    def start(self) -> Self:
        """Returns once it serves. It first stops this process's workers with an older version of the app, so that a
        notebook's cell can be run again."""
        place = self._store.location, self._store.keys.namespace, self._settings.queues
        served: set[object] = {(place, handler) for handler in self._app.__perdure__.runnables}
        for other, theirs in [*_running.items()]:
            if other is self or served & theirs:
                other.stop()
        self._thread = WorkerThread(self._app, self._store, self._settings, schedules=True, interrupted=True)
        _running[self] = served
        return self

    def stop(self) -> None:
        """Take no more steps, and wait for the running ones. It is also called when the process exits."""
        if self._thread is not None:
            try:
                self._thread.stop()
            finally:
                self._thread = None
                del _running[self]

    def __enter__(self) -> Self:
        return self if self._thread else self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


_running: dict[Worker, set[object]] = {}
"""With each handler that it serves, and where."""


@atexit.register
def _stop_all() -> None:
    for worker in [*_running]:
        worker.stop()
