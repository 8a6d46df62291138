"""Calls that sync code makes. Their steps run on the event loop, and their own code on the thread that called."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from perdure.consumers.execution.containment import threads
from perdure.consumers.harnesses.langgraph import frames
from perdure.consumers.harnesses.langgraph.frames import Frame, Stopped
from perdure.consumers.harnesses.langgraph.threads import context_for
from perdure.state.common.errors import InvalidInput

T = TypeVar("T")
Caller = Callable[..., Awaitable[Any]]
"""Calls one of the library's functions where it belongs: a sync one on its thread, and an async one here."""


async def _call_here(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return await function(*args, **kwargs)


def from_thread(caller: Frame, what: str, work: Callable[[Caller], Awaitable[T]]) -> T:
    entry = caller.entry
    if _running_loop() is entry.loop:
        raise InvalidInput(
            f"{what} was called from async code without await, which would block the worker. "
            "Use `await` with ainvoke or astream, or make the node or the tool a plain `def`."
        )
    jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def in_frame(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with (frames.current.get() or caller).in_use():  # a thread runs on when its pass is cancelled
            return function(*args, **kwargs)

    async def call_there(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        jobs.put((job := Future[Any](), partial(contextvars.copy_context().run, in_frame, function, *args, **kwargs)))
        return await asyncio.wrap_future(job)

    done = _begin(caller, work, call_there)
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


def _begin(caller: Frame, work: Callable[[Caller], Awaitable[T]], call: Caller) -> Future[T]:
    entry, context = caller.entry, context_for(caller)
    if entry.operations.branches.closed:
        raise Stopped
    return context.run(asyncio.run_coroutine_threadsafe, entry.owning(caller.calling(work, call)), entry.loop)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


async def from_any_loop(caller: Frame, work: Callable[[Caller], Awaitable[T]]) -> T:
    """A sync node may run an event loop of its own, as with `asyncio.run`."""
    if (loop := asyncio.get_running_loop()) is caller.entry.loop:
        return await caller.calling(work, _call_here)

    def call_back(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(*args, **kwargs), loop))

    with threads.uncounted():
        return await asyncio.wrap_future(_begin(caller, work, call_back))
