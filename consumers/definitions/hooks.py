"""An agent's hooks, and its rules for compaction."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

from perdure.consumers.definitions.tool import is_async
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput

HOOK_SECONDS = 30.0

hook_error: contextvars.ContextVar[Exception | None] = contextvars.ContextVar("perdure_hook_error", default=None)
"""What a function that was asked in this attempt last raised, for its traceback."""


@dataclass(frozen=True)
class Hooks:
    """Functions, sync or async, around an agent's steps. They run again with every attempt."""

    before_model: Callable[..., Any] | None = None
    """(ctx, messages): may return other pydantic-ai messages for this request. Nothing of that is stored."""
    after_model: Callable[..., Any] | None = None
    """(ctx, response): may return another pydantic-ai response to store in its place."""
    before_tool: Callable[..., Any] | None = None
    """(ctx, tool's name, arguments): may return other arguments, or raise `ToolError`. It comes before approval."""
    after_tool: Callable[..., Any] | None = None
    """(ctx, tool's name, arguments, result): may return another result. If it raises, the result is withheld."""
    on_end: Callable[..., Any] | None = None
    """A task that is started once when a run ends, however it does, as for `App(on=...)`."""

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            if hook is not None and not callable(hook):
                raise InvalidInput(f"The hook {name}= is {checks.brief(hook)}: pass a function.")


@dataclass(frozen=True)
class Compaction:
    """When and how the older part of a session's context is replaced by a summary."""

    at_tokens: int | None = None
    """By default 80% of the model's context window, or 100,000 if that is unknown."""
    keep_tokens: int | None = None
    """How much of the latest conversation stays whole: by default a quarter of `at_tokens`."""
    instructions: str = (
        "Summarise this conversation for an assistant that must carry on from the summary alone. Keep the user's "
        "goals, facts, names and ids, every action that was taken with its outcome, and what is still to do."
    )

    def __post_init__(self) -> None:
        if self.at_tokens is not None:
            checks.count(self.at_tokens, "Compaction's at_tokens=", most=10**9)
        if self.keep_tokens not in (None, 0):
            checks.count(self.keep_tokens, "Compaction's keep_tokens=", most=(self.at_tokens or 10**9))
        checks.text(self.instructions, "Compaction's instructions=")


async def ask(threads: Executor, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, on a thread unless it is async."""
    try:
        if is_async(function):
            return await function(*args, **kwargs)
        answer = await asyncio.wrap_future(
            threads.submit(contextvars.copy_context().run, partial(function, *args, **kwargs))
        )
        return await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        hook_error.set(error)
        raise
