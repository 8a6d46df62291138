"""A pool of threads that lives within the process's limits.

The standard pool queues a call before it starts a thread for it. If that fails it raises, and makes the call later.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from perdure.consumers.execution import shortage
from perdure.consumers.execution.containment import scope as scopes
from perdure.consumers.execution.containment.scope import Scope

T = TypeVar("T")

# Spare threads stand ready beside the tools'. When the limit is reached, some stay for hooks, and the others end, which
# leaves room for the threads and processes that running tools start.
_SPARE, _FOR_HOOKS = 6, 2
_RETRY_SECONDS = 1.0
_SPARE_BYTES = 128 * 1024 * 1024  # a thread's stack and its allocator's arena take 72 MiB of address space


class _Job(NamedTuple):
    future: Future[Any]
    function: Callable[[], Any]
    scope: Scope | None


class Threads(ThreadPoolExecutor):
    """It derives from the standard pool only because asyncio accepts nothing else as its default executor."""

    def __init__(self, most: int, name: str) -> None:
        self._most, self._name, self._loop = most + _SPARE, name, asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._waiting: deque[_Job] = deque()
        self._size, self._grow_after = 0, 0.0
        self._closed = self._retrying = False

    def start(self, function: Callable[[], T]) -> Future[T]:
        """Make the call now or never."""
        with self._lock:
            while len(self._idle) <= _SPARE and self._grow():
                pass
            if len(self._idle) <= (_FOR_HOOKS if len(self._idle) < self._size else 0):
                raise shortage.Shortage("no thread could be started")
            self._idle.pop().put(job := _new_job(function))
        return job.future

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Make the call when there is a thread for it, unless it is cancelled first."""
        with self._lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append(job := _new_job(partial(function, *args, **kwargs)))
            self._dispatch()
        return job.future

    def reserve(self) -> None:
        """Start one thread now, before another pool takes all that the process may have."""
        with self._lock:
            self._grow()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """It never waits, since a thread that is past its deadline may never end."""
        with self._lock:
            self._closed = True
            self._dismiss(0)
            while self._waiting:
                self._waiting.pop().future.cancel()

    def _dispatch(self) -> None:
        while self._waiting and (self._idle or self._grow()):
            self._idle.pop().put(self._waiting.popleft())
        if self._waiting and self._size < self._most and not self._retrying:
            self._retrying = True
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._loop.call_later, _RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        with self._lock:
            self._retrying = False
            self._dispatch()

    def _grow(self) -> bool:
        if self._closed or self._size >= self._most or time.monotonic() < self._grow_after:
            return False
        inbox: SimpleQueue[_Job | None] = SimpleQueue()
        # Stacks must not take the last of the memory, or running tools would fail.
        if self._size <= _FOR_HOOKS or shortage.has_memory(_SPARE_BYTES):
            with suppress(RuntimeError, MemoryError):
                # In an empty context, as the thread is not the present attempt's.
                Context().run(threading.Thread(target=self._work, args=(inbox,), name=self._name).start)
                self._size += 1
                self._idle.append(inbox)
                return True
        self._grow_after = time.monotonic() + _RETRY_SECONDS
        self._dismiss(_FOR_HOOKS)
        return False

    def _dismiss(self, keep: int) -> None:
        while len(self._idle) > keep:
            self._idle.pop().put(None)
            self._size -= 1

    def _work(self, inbox: SimpleQueue[_Job | None]) -> None:
        while job := inbox.get():
            report = Context().run(_perform, job)
            # Idle before the result is out, so that the call which follows from it finds this thread.
            with self._lock:
                self._idle.append(inbox)
                if self._closed:
                    self._dismiss(0)
                self._dispatch()
            report()
            del job, report


def _new_job(function: Callable[[], Any]) -> _Job:
    job = _Job(Future(), function, scopes.current.get())
    if job.scope is not None:
        job.scope.jobs.add(job.future)
        job.future.add_done_callback(job.scope.jobs.discard)
    return job


def _perform(job: _Job) -> Callable[[], None]:
    """Returns the function that hands over the result."""
    if not job.future.set_running_or_notify_cancel():
        return lambda: None
    scopes.current.set(job.scope)
    try:
        return partial(job.future.set_result, job.function())
    except BaseException as error:
        return partial(job.future.set_exception, error)
