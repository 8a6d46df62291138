"""Calls that sync code makes. Their steps run on the event loop, and their own code on the thread that called."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from perdure.consumers.execution.containment import threads
from perdure.consumers.harnesses.langgraph.frames import Entry
from perdure.state.common.errors import InvalidInput

T = TypeVar("T")
Caller = Callable[..., Awaitable[Any]]
"""Calls one of the library's functions where it belongs: a sync one on its thread, and an async one here."""


class Stopped(BaseException):
    """The harness has suspended or ended. No handler of errors and no retry policy catches this."""


async def call_here(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return await function(*args, **kwargs)


def from_thread(entry: Entry, what: str, work: Callable[[Caller], Coroutine[Any, Any, T]]) -> T:
    if _running_loop() is entry.loop:
        raise InvalidInput(
            f"{what} was called from async code without await, which would block the worker. "
            "Use `await` with ainvoke or astream, or make the node or the tool a plain `def`."
        )
    if entry.operations.branches.closed:
        raise Stopped
    jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    async def call_there(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        jobs.put((job := Future(), partial(contextvars.copy_context().run, function, *args, **kwargs)))
        return await asyncio.wrap_future(job)

    done = asyncio.run_coroutine_threadsafe(entry.owning(work(call_there)), entry.loop)
    done.add_done_callback(lambda _: jobs.put(None))
    with threads.uncounted():
        for job, function in iter(jobs.get, None):
            if job.set_running_or_notify_cancel():
                try:
                    job.set_result(function())
                except BaseException as error:
                    job.set_exception(error)
    if done.cancelled():
        raise Stopped
    return done.result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


async def from_any_loop(entry: Entry, work: Callable[[Caller], Coroutine[Any, Any, T]]) -> T:
    """A sync node may run an event loop of its own, as with `asyncio.run`."""
    if (loop := asyncio.get_running_loop()) is entry.loop:
        return await work(call_here)

    def call_back(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(*args, **kwargs), loop))

    with threads.uncounted():
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(entry.owning(work(call_back)), entry.loop))
