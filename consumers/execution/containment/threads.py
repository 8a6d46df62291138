"""A pool of threads that lives within the process's limits.

The standard pool queues a call before it starts a thread for it. If that fails it raises, and makes the call later.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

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
        # One queue for all threads, so that one which is awake takes many short calls without a switch.
        self._ready: SimpleQueue[_Job | None] = SimpleQueue()
        self._idle = 0
        """The threads that are left when each call in that queue has one."""
        self._waiting: deque[_Job] = deque()
        self._size, self._grow_after = 0, 0.0
        self._closed = self._retrying = False
        _pools.add(self)

    def start(self, function: Callable[[], T]) -> Future[T]:
        """Make the call now or never."""
        with self._lock:
            while self._idle <= _SPARE and self._grow():
                pass
            if self._idle <= (_FOR_HOOKS if self._idle < self._size else 0):
                raise shortage.Shortage("no thread could be started")
            self._hand_over(job := _new_job(function))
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

    def shrink(self) -> None:
        with self._lock:
            self._shrink()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """It never waits, since a thread that is past its deadline may never end."""
        with self._lock:
            self._closed = True
            self._dismiss(0)
            while self._waiting:
                self._waiting.pop().future.cancel()

    def _hand_over(self, job: _Job | None) -> None:
        self._idle -= 1
        self._ready.put(job)

    def _dispatch(self) -> None:
        while self._waiting and (self._idle or self._grow()):
            self._hand_over(self._waiting.popleft())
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
        # Stacks must not take the last of the memory, or running tools would fail.
        if self._size <= _FOR_HOOKS or shortage.has_memory(_SPARE_BYTES):
            with suppress(RuntimeError, MemoryError):
                # In an empty context, as the thread is not the present attempt's.
                Context().run(threading.Thread(target=self._work, name=self._name).start)
                self._size += 1
                self._idle += 1
                return True
        self._shrink()
        return False

    def _shrink(self) -> None:
        self._grow_after = time.monotonic() + _RETRY_SECONDS
        self._dismiss(_FOR_HOOKS)

    def _dismiss(self, keep: int) -> None:
        while self._idle > keep:
            self._hand_over(None)
            self._size -= 1

    def _allow(self, more: int) -> None:
        with self._lock:
            self._most += more
            self._dispatch()
            self._dismiss(max(self._idle + self._most - self._size, 0))

    def _work(self) -> None:
        _local.allow = self._allow
        while job := self._ready.get():
            report = Context().run(_perform, job)
            # Idle before the result is out, so that the call which follows from it finds this thread.
            with self._lock:
                self._idle += 1
                if self._closed:
                    self._dismiss(0)
                elif self._waiting:
                    self._dispatch()
            report()
            del job, report


_pools: WeakSet[Threads] = WeakSet()
_local = threading.local()


@contextmanager
def uncounted() -> Iterator[None]:
    """The calling thread may wait for a call that is queued behind it, so its pool may have one more meanwhile."""
    allow = getattr(_local, "allow", lambda more: None)
    allow(1)
    try:
        yield
    finally:
        allow(-1)


def make_room() -> None:
    """End the idle threads, and start no others for a while."""
    for pool in list(_pools):
        pool.shrink()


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
