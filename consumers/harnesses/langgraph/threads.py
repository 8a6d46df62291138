"""The frame of the work that a node or a tool hands to another thread, which Python starts with an empty context.

That work sees none of the node's context variables itself. Only its calls of models, tools and graphs are given them.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple
from weakref import WeakSet

from perdure.consumers.harnesses.langgraph import frames
from perdure.consumers.harnesses.langgraph.frames import Frame, Stopped
from perdure.state.common.errors import InvalidInput

_BLOCKED_SECONDS = 1.0


class _Origin(NamedTuple):
    frame: Frame
    context: Context
    is_daemon: bool
    """It may serve others for as long as the process lives."""
    task: asyncio.Task[Any] | None
    """That which handed the work over, if async code did."""


_origin: ContextVar[_Origin | None] = ContextVar("perdure_origin", default=None)
_stopped: WeakSet[threading.Thread] = WeakSet()


def frame() -> Frame | None:
    """That which the calling code works for."""
    if (own := frames.current.get()) or (origin := _origin.get()) is None:
        return own
    return None if origin.is_daemon and origin.frame.is_over else origin.frame


def context_for(caller: Frame) -> Context:
    """For a call that the calling code makes."""
    if frames.current.get() is None and caller.has_returned:
        raise InvalidInput(
            "A thread called a model, a tool or a graph after the node or the tool that started it had returned, so "
            "the call cannot be a step. Wait for the thread before returning."
        )
    if (origin := _origin.get()) and origin.task and _is_blocking(origin.task, caller.entry.loop):
        raise InvalidInput(
            "Async code waits for a thread without await, so the thread's call of a model, a tool or a graph cannot "
            "be made. Use `await asyncio.to_thread(...)`, or make the node or the tool a plain `def`."
        )
    return _context()


def _task() -> asyncio.Task[Any] | None:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return None


def _is_blocking(task: asyncio.Task[Any], loop: asyncio.AbstractEventLoop) -> bool:
    """A step needs the loop, so a task that holds it until the thread ends would hang the worker."""
    if asyncio.current_task(loop) is not task:
        return False
    loop.call_soon_threadsafe((turned := threading.Event()).set)
    return not turned.wait(_BLOCKED_SECONDS) and asyncio.current_task(loop) is task


def _context() -> Context:
    context = copy_context()
    if frames.current.get() is None and (origin := _origin.get()):
        for variable, value in origin.context.items():
            if variable not in context:
                context.run(variable.set, value)
        context.run(frames.current.set, origin.frame)
    context.run(_origin.set, None)
    return context


@contextmanager
def _working_for(origin: _Origin | None) -> Iterator[None]:
    own, handed = frames.current.set(None), _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(handed)
        frames.current.reset(own)


def submit(original: Callable[..., Future[Any]], pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    if (caller := frame()) is None:
        return original(pool, function, *args, **kwargs)
    origin = _Origin(caller, _context(), False, _task())

    def work() -> Any:
        with _working_for(origin):
            return function(*args, **kwargs)

    with _working_for(None):  # a thread that the pool starts now is not this frame's
        return original(pool, work)


def start(original: Callable[..., None], thread: threading.Thread) -> None:
    if (caller := frame()) is not None and thread.ident is None:
        origin, run = _Origin(caller, _context(), thread.daemon, _task()), thread.run

        def run_for_frame() -> None:
            try:
                with _working_for(origin):
                    run()
            except Stopped:
                _stopped.add(thread)
            finally:
                vars(thread).pop("run", None)

        vars(thread)["run"] = run_for_frame
    original(thread)


def join(original: Callable[..., None], thread: threading.Thread, /, *args: Any, **kwargs: Any) -> None:
    """A node must not go on as if a thread that was stopped at a wait had done its work."""
    original(thread, *args, **kwargs)
    if frame() is not None and thread in _stopped:
        raise Stopped
