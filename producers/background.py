"""One event loop on one thread, on which every client of this process does its work.

So `Client` and `AsyncClient` share one implementation, and neither is tied to a thread or a loop of the app.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None

in_use: set[object] = set()
"""The objects that have tasks or connections on the loop. The loop's thread refers to this set, and a daemon thread is
never unwound, so they are not collected at exit. Their finalizers would run on the wrong thread and print tracebacks,
and closing them earlier would break the app's own exit handlers and daemon threads."""


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_run, args=(_loop, in_use), name="perdure-client", daemon=True).start()
        return _loop


def _run(loop: asyncio.AbstractEventLoop, kept: set[object]) -> None:
    loop.run_forever()


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The loop, if it has been started. Takes no lock, so that the garbage collector may call it."""
    return _loop


def wait(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, loop())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise


async def await_(work: Coroutine[Any, Any, T]) -> T:
    here, there = asyncio.get_running_loop(), loop()
    ended: asyncio.Future[asyncio.Task[T]] = here.create_future()
    started: list[asyncio.Task[T]] = []

    def hand_back(task: asyncio.Task[T]) -> None:
        if not ended.done():
            ended.set_result(task)
        elif not task.cancelled():
            task.exception()  # nobody waits, and asyncio would log it

    def start() -> None:
        started.append(there.create_task(work))
        started[0].add_done_callback(lambda task: _post(there, here, lambda: hand_back(task)))

    _post(here, there, start)
    try:
        return (await ended).result()
    except asyncio.CancelledError:
        _post(here, there, lambda: started[0].cancel())
        raise


_Calls = list[Callable[[], object]]
_outboxes: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, _Calls]] = weakref.WeakKeyDictionary()


def _post(here: asyncio.AbstractEventLoop, to: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    """Make a call on another loop. Waking a loop is costly, so the calls from one turn of `here` go together."""
    outbox = _outboxes.setdefault(here, {})
    if id(to) not in outbox:
        outbox[id(to)] = []
        here.call_soon(_send, outbox, to)
    outbox[id(to)].append(call)


def _send(outbox: dict[int, _Calls], to: asyncio.AbstractEventLoop) -> None:
    calls = outbox.pop(id(to))
    with suppress(RuntimeError):  # the caller's loop has closed, so nobody waits
        to.call_soon_threadsafe(lambda: [call() for call in calls])


def _forget_after_fork() -> None:
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_after_fork)
