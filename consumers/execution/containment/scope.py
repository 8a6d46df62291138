"""One attempt's context variables, and the threads and processes that it has started."""

import asyncio
import decimal
import os
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from perdure.consumers.execution import liveness
from perdure.consumers.execution.containment import tags
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Remains

T = TypeVar("T")
Work = threading.Thread | Future[Any] | asyncio.Task[Any]

current: ContextVar["Scope | None"] = ContextVar("perdure_scope", default=None)
spawn_lock = threading.RLock()
"""Held while a process is started, because the tag that it inherits belongs to the whole worker process."""


def _decimal_variable() -> ContextVar[Any]:
    (context := Context()).run(decimal.getcontext)
    return next(iter(context))


_DECIMAL = _decimal_variable()


class Scope:
    __slots__ = (
        "announce", "closed", "context", "cut_short", "error", "failed", "followed", "is_reconciled", "jobs", "lease",
        "pid", "pooled", "started", "tag",
    )  # fmt: skip

    def __init__(self, lease: Lease, announce: Callable[["Scope"], None]) -> None:
        self.lease, self.pid = lease, os.getpid()
        self.announce = announce
        """Called before the attempt starts its first process."""
        self.context = copy_context()
        self.started = False
        """The user's function was called."""
        self.error: BaseException | None = None
        """What that function raised."""
        self.closed = self.failed = False
        self.cut_short = False
        """A process of it was killed or refused, so a result that its thread gives later cannot be believed."""
        self.jobs: set[Future[Any]] = set()
        """Its calls that are queued or running on a thread."""
        self.is_reconciled = bool(lease.record.get("reconcile")) and lease.record["replay"] == "never"
        self.followed: WeakSet[Work] | None = None
        """Its other work in this process. A library may share that, so it is waited for and not cancelled."""
        self.tag = 0
        """Of its processes, once it has any. The next tag is for those that other attempts may come to share."""
        self.pooled: tuple[int, ...] = ()
        """The ids of those that were started with that next tag."""

    def run(self, attempt: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return _InContext(self.context, self.context.run(self._enter, attempt))

    def _enter(self, attempt: Callable[[], Awaitable[T]]) -> Generator[Any, Any, T]:
        current.set(self)
        if _DECIMAL in self.context:  # its value is mutable, and a copy of the context would share that
            decimal.setcontext(decimal.getcontext().copy())
        return attempt().__await__()

    def follow(self, work: Work) -> None:
        if self.is_reconciled:
            with spawn_lock:
                self.followed = self.followed or WeakSet()
                self.followed.add(work)

    def is_running(self) -> bool:
        """Whether any of its code is queued or running in this process."""
        with spawn_lock:
            followed = list(self.followed or ())
        return bool(self.jobs) or any(
            work.is_alive() if isinstance(work, threading.Thread) else not work.done() for work in followed
        )

    def close(self) -> None:
        # The context refers to this scope, and that cycle would leave every attempt to the garbage collector.
        self.closed, self.context = True, Context()

    def release(self) -> None:
        """The attempt ended well and that is stored, so what it left running was left on purpose."""
        if tags.supported():
            with spawn_lock:
                tags.release(range(self.tag, self.tag + 1))

    def end(self) -> Remains | None:
        """Drop its queued calls and kill its processes. Returns what can still act."""
        with spawn_lock:
            self.closed = self.failed = True
        for job in self.jobs.copy():
            job.cancel()
        is_running = self.is_running()  # first, because a thread can start a process just before it ends
        if self.tag and not self._end_processes():
            return "process" if is_running and tags.supported() else "stray"
        return "thread" if is_running else None

    def _end_processes(self) -> bool:
        if not tags.supported():
            return False
        pool_lives = not all(liveness.has_ended(liveness.identity_of(pid)) for pid in self.pooled)
        own = range(self.tag, self.tag + (1 if pool_lives else 2))
        if self.jobs and not self.cut_short:
            self.cut_short = tags.exist(own)
        return tags.end(own) and not pool_lives


def follow(work: Work, context: Context | None = None) -> None:
    if (scope := current.get() if context is None else context.get(current)) is not None:
        scope.follow(work)


def of(lease: Lease) -> Scope:
    """An attempt that no executor runs gets a scope that nothing ends."""
    scope = current.get()
    return scope if scope is not None and scope.lease is lease else Scope(lease, lambda _: None)


class _InContext(Generic[T]):
    """Runs a coroutine in another context. A task would too, at the cost of two turns of the event loop."""

    __slots__ = ("_context", "_steps")

    def __init__(self, context: Context, steps: Generator[Any, Any, T]) -> None:
        self._context, self._steps = context, steps

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self._context.run(self._steps.send, None)

    def throw(self, *error: Any) -> Any:
        return self._context.run(self._steps.throw, *error)

    def close(self) -> None:
        self._context.run(self._steps.close)
