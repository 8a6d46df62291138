"""Refuse a call of the context's awaited methods in a sync function, where it would do nothing."""

import asyncio
import dis
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from perdure.state.common.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])


def awaited(method: F) -> F:
    return cast(F, _Awaited(method))


class _Awaited:
    """The class still shows a coroutine function, which is what a mock of it copies."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, context: Any, owner: type | None = None) -> Any:
        bound = self._method.__get__(context, owner)
        if context is None or context.__perdure__:
            return bound
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return partial(_unless_returned, bound)
        return bound


def _unless_returned(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A plain function may return the call for the worker to await, as `lambda ctx: ctx.wait_for("reply")` does."""
    caller = cast(Any, inspect.currentframe()).f_back
    following = next(each for each in dis.get_instructions(caller.f_code) if each.offset > caller.f_lasti)
    if following.opname != "RETURN_VALUE":
        raise InvalidInput(
            f"ctx.{method.__name__} was called in a sync function, where it cannot be awaited and would do nothing. "
            f'Write `await ctx.{method.__name__}(...)` in an async tool with replay="safe", outside any step.'
        )
    return method(*args, **kwargs)
