"""The event loop on which sandbox services are called: one for each process, on a thread of its own.

Tools' threads wait for it. On the worker's loop, they could take all the threads that a service needs to answer them.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id, because a fork has no such thread."""
_starting = threading.Lock()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    # In an empty context, as a connection outlives the attempt that opened it.
    return contextvars.Context().run(lambda: asyncio.run_coroutine_threadsafe(work, _loop()))


async def call(work: Coroutine[Any, Any, T]) -> T:
    """From any event loop."""
    if asyncio.get_running_loop() is _loops.get(os.getpid()):
        return await work
    return await asyncio.wrap_future(submit(work))


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="perdure-sandboxes", daemon=True).start()
            _loops[os.getpid()] = loop
        return _loops[os.getpid()]
