"""Watch the asyncio tasks and timeouts that a workflow starts, and tell whether a task is idle."""

import asyncio
import os
import traceback
from collections.abc import Callable, Collection, Container
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any, Protocol

from perdure.consumers.execution.containment import scope as scopes

_ASYNCIO = os.path.dirname(asyncio.__file__)
_WAITS_FOR_TASKS = {"_wait", "wait_for", "_wait_for_one", "__aexit__", "_aexit", "acquire", "get", "join"}
# The timers of asyncio.timeout, and of asyncio.wait and wait_for. They are private, so test_races.py tries each.
_ASYNCIO_TIMEOUTS = ("Timeout._on_timeout", "_release_waiter", "_AsCompletedIterator._handle_timeout")
_AS_COMPLETED_TIMEOUT, _ANYIO_TIMEOUT = "as_completed.<locals>._on_timeout", "CancelScope._timeout"
_TIMEOUTS = frozenset((*_ASYNCIO_TIMEOUTS, _AS_COMPLETED_TIMEOUT, _ANYIO_TIMEOUT))
_RAISE_TIMEOUTS = ("asyncio.timeouts", "asyncio.tasks", "anyio._core._tasks")

SetTimer = Callable[[Callable[[], None]], asyncio.TimerHandle]


class Owner(Protocol):
    def adopt_task(self, task: asyncio.Task[Any]) -> None: ...
    def adopt_timeout(self, fire: Callable[[], object], set_timer: SetTimer) -> asyncio.TimerHandle: ...


owner: ContextVar[Owner | None] = ContextVar("perdure_workflow", default=None)
"""Set in a workflow's own code, and not in its steps."""


def watch(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))
        vars(loop)["call_at"] = partial(_call_at, loop.call_at)


def is_idle(task: asyncio.Task[Any], operations: Container[asyncio.Future[Any]]) -> bool:
    """Whether the task waits only for a durable operation or for other tasks, and not for a socket or a timer."""
    awaited = getattr(task, "_fut_waiter", None)  # private, so test_contracts.py watches it
    if awaited is None or awaited.done():
        return False
    if awaited in operations or isinstance(awaited, asyncio.Task) or hasattr(awaited, "_children"):
        return True
    code = getattr(_awaited(task)[-1], "cr_code", None)
    return code is not None and code.co_name in _WAITS_FOR_TASKS and code.co_filename.startswith(_ASYNCIO)


def racers(task: asyncio.Task[Any]) -> Collection[asyncio.Future[Any]]:
    """The tasks that it has given to `asyncio.wait`, if that may end before they all do."""
    frame = _frame(_awaited(task)[-1])
    if frame is None or (frame.f_code.co_name, frame.f_code.co_filename) != ("_wait", asyncio.tasks.__file__):
        return ()
    given = frame.f_locals
    return given["fs"] if given["return_when"] == asyncio.FIRST_COMPLETED or given["timeout"] is not None else ()


def is_synchronizing(task: asyncio.Task[Any]) -> bool:
    """Whether it waits for an event, a condition or a queue. anyio does that for a socket, and does not count."""
    modules = [frame.f_globals.get("__name__", "") for each in _awaited(task) if (frame := _frame(each))]
    is_anyio = any(module.startswith("anyio.") for module in modules)
    return bool(modules) and modules[-1] in ("asyncio.locks", "asyncio.queues") and not is_anyio


def is_from_timeout(error: BaseException) -> bool:
    """Whether a timeout of asyncio's or anyio's raised it, and not a socket."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_from_timeout, error.exceptions))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, TimeoutError) and bool(frames) and frames[-1].f_globals.get("__name__") in _RAISE_TIMEOUTS


def _frame(coroutine: Any) -> FrameType | None:
    return getattr(coroutine, "cr_frame", None)


def _awaited(task: asyncio.Task[Any]) -> list[Any]:
    """Its coroutine, the one that this awaits, and so on."""
    chain: list[Any] = [task.get_coro()]
    while hasattr(getattr(chain[-1], "cr_await", None), "cr_code"):
        chain.append(chain[-1].cr_await)
    return chain


class _TaskFactory:
    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any]
        if self._previous is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._previous(loop, coroutine, **options)
        if workflow := owner.get():
            workflow.adopt_task(task)
        scopes.follow(task, options.get("context"))
        return task


def _call_at(call_at: Any, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
    if (workflow := owner.get()) is None or (name := getattr(callback, "__qualname__", "")) not in _TIMEOUTS:
        handle: asyncio.TimerHandle = call_at(when, callback, *args, context=context)
        return handle
    # anyio's callback does nothing before its deadline, and a replay fires a timeout at once.
    fire = partial(setattr, callback.__self__, "deadline", 0) if name == _ANYIO_TIMEOUT else partial(callback, *args)
    return workflow.adopt_timeout(fire, partial(call_at, when, context=context))
