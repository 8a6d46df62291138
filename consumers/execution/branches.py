"""Run a tool until it ends, or until every branch of it waits for something durable.

A waiting call never raises: it blocks. So its siblings go on, and the tool is suspended only when none can.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar, cast

from perdure.state.common.waiting import pause
from perdure.state.model.outcomes import Suspend

T = TypeVar("T")

_POLL_SECONDS = 0.02
# A library may keep a task of its own alive for ever, so other tasks are not waited for without limit.
_PATIENCE_SECONDS = 10.0
# A task's end reaches the task that awaits it through a callback for each gather or group in between.
_SETTLING_TURNS = 12
_WAITS_SHOWN = 3
_ASYNCIO = os.path.dirname(asyncio.__file__)
_WAITS_FOR_TASKS = {"_wait", "wait_for", "_wait_for_one", "__aexit__", "_aexit", "acquire", "get", "join"}

_owner: ContextVar["Branches | None"] = ContextVar("perdure_branches", default=None)


class Suspended(BaseException):
    def __init__(self, outcome: Suspend) -> None:
        self.outcome = outcome


class Branches:
    def __init__(self, patience: float | None = None) -> None:
        """With `patience`, a tool suspends that long after its last operation, whatever else its tasks await."""
        self._patience = patience
        self.driving = self.closed = False
        self.waits: dict[str, str] = {}
        """A description of each wait, by operation id."""
        self.unsettled: set[str] = set()
        """The operations that may have had an effect. The tool cannot end before they are settled."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._blocked: dict[asyncio.Future[None], str] = {}
        self._operations: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()
        self._last_change = time.monotonic()

    async def drive(self, started: Awaitable[T]) -> T:
        """The tool's result. Raises the tool's exception, or `Suspended`."""
        loop = asyncio.get_running_loop()
        _watch_new_tasks(loop)
        self.driving = True
        root = asyncio.Task(self._run_root(started), loop=loop)
        root.add_done_callback(self._note_change)
        try:
            while not root.done() and not await self._all_wait(root):
                await pause(self._changed, _POLL_SECONDS if self._blocked else 3600)
            self.closed = True
            while self._operations:
                await asyncio.wait(self._operations)
            waiting = set(self._blocked.values()) if not root.done() else set()
            if waiting or self.unsettled:
                raise Suspended(self._suspension(waiting | self.unsettled))
        finally:
            self.closed = True
            for pending in (root, *self._operations, *self._blocked):
                pending.cancel()
            self._tasks.clear()
        value, error = root.result()
        if error is not None:
            raise error
        return cast(T, value)

    async def operate(self, work: Coroutine[Any, Any, T]) -> T:
        """Run an operation to its end, even if the branch that asked for it is cancelled."""

        async def apart() -> T:
            _owner.set(None)
            return await work

        task = asyncio.Task(apart())
        self._operations.add(task)
        task.add_done_callback(self._note_change)
        return await asyncio.shield(task)

    async def block(self, operation: str) -> NoReturn:
        never: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._blocked[never] = operation
        self._changed.set()
        try:
            if not self.closed:
                await never
        finally:
            del self._blocked[never]
        raise asyncio.CancelledError

    def adopt(self, task: asyncio.Task[Any]) -> None:
        if not self.closed:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run_root(self, started: Awaitable[T]) -> tuple[Any, BaseException | None]:
        _owner.set(self)
        try:
            return await started, None
        except BaseException as error:  # a task would let SystemExit end the whole event loop
            return None, error

    def _note_change(self, task: asyncio.Task[Any]) -> None:
        was_operation = task in self._operations
        self._operations.discard(task)
        self._last_change = time.monotonic()
        if self._blocked or not was_operation:  # or `drive` would wake for nothing after every step
            self._changed.set()
        if not task.cancelled():
            task.exception()  # its branch may be gone, and asyncio would log it

    async def _all_wait(self, root: asyncio.Task[Any]) -> bool:
        if not self._stands_still(root):
            return False
        before = self._last_change
        for _ in range(_SETTLING_TURNS):
            await asyncio.sleep(0)
        return before == self._last_change and self._stands_still(root)

    def _stands_still(self, root: asyncio.Task[Any]) -> bool:
        if self._operations or not self._blocked:
            return False
        quiet = time.monotonic() - self._last_change
        if self._patience is not None:
            return quiet > self._patience
        return self._is_idle(root) and (quiet > _PATIENCE_SECONDS or all(map(self._is_idle, self._tasks)))

    def _is_idle(self, task: asyncio.Task[Any]) -> bool:
        """Whether the task waits only for a durable operation or for other tasks, and not for a socket or a timer."""
        awaited = getattr(task, "_fut_waiter", None)  # private, so test_contracts.py watches it
        if awaited is None or awaited.done():
            return False
        if awaited in self._blocked or isinstance(awaited, asyncio.Task) or hasattr(awaited, "_children"):
            return True
        innermost: Any = task.get_coro()
        while hasattr(getattr(innermost, "cr_await", None), "cr_code"):
            innermost = innermost.cr_await
        code = getattr(innermost, "cr_code", None)
        return code is not None and code.co_name in _WAITS_FOR_TASKS and code.co_filename.startswith(_ASYNCIO)

    def _suspension(self, operations: set[str]) -> Suspend:
        words = [text for operation, text in self.waits.items() if operation in operations]
        more = f", and {len(words) - _WAITS_SHOWN:,} more" if len(words) > _WAITS_SHOWN else ""
        return Suspend(tuple(operations), ", ".join(words[:_WAITS_SHOWN]) + more)


class _TaskWatcher:
    """A task factory that tells a tool's `Branches` of the tasks that the tool starts."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any]
        if self._previous is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._previous(loop, coroutine, **options)
        if owner := _owner.get():
            owner.adopt(task)
        return task


def _watch_new_tasks(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _TaskWatcher):
        loop.set_task_factory(_TaskWatcher(factory))
