"""The places where perdure enters the libraries. Outside a harness's run, each does what it did before.

A graph may build its models and tools anywhere, and callbacks cannot answer a call, so the classes are wrapped.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.pregel import _runner

from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.harnesses.langgraph import bridge, models, nodes, threads, tools


@functools.cache
def install() -> None:
    for name in ("run_with_retry", "arun_with_retry"):
        _wrap(_runner, name, lambda original, task, *args, **kwargs: original(nodes.durable(task), *args, **kwargs))
    _wrap_both(BaseTool, "run", "arun", tools.Call, "A tool")
    _wrap_both(BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", models.Request, "A model")
    _wrap(BaseChatModel, "_should_stream", _should_stream)
    for pool in (ThreadPoolExecutor, Threads):
        _wrap(pool, "submit", threads.submit)
    _wrap(threading.Thread, "start", threads.start)
    _wrap(threading.Thread, "join", threads.join)


def _should_stream(original: Callable[..., bool], model: BaseChatModel, /, **options: Any) -> bool:
    """A node is given a response only once it is stored, so its `stream()` is a request like any other."""
    if threads.frame() is not None:
        return False
    return original(model, **{"stream": True} | options if models.is_sending.get() else options)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _wrap_both(owner: type, name: str, async_name: str, kind: Any, what: str) -> None:
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (frame := threads.frame()) is None:
            return original(*args, **kwargs)
        return bridge.from_thread(frame, what, kind(frame, original, *args, **kwargs).run)

    @functools.wraps(original := getattr(owner, async_name))
    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (frame := threads.frame()) is None:
            return await original(*args, **kwargs)
        return await bridge.from_any_loop(frame, kind(frame, original, *args, **kwargs).run)

    _wrap(owner, name, call)
    setattr(owner, async_name, acall)
