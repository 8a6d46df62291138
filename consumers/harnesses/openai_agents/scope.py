"""Where in a run the library's code is: in the conversation, or in a run that a tool or a guardrail has started."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.common import codec
from perdure.state.model.exchanges import ToolCall


@dataclass
class Entry:
    """One attempt at one run."""

    harness: Harness
    turn: Turn
    require_finish_reason: bool
    approves_last: bool
    """Whether a tool's input guardrails come before its approval."""
    servers: ExitStack = field(default_factory=ExitStack)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    has_begun: bool = False
    """Whether the library has been given the conversation."""


class Scope:
    """Scopes run side by side, so each names its own steps, by its path and by counting."""

    def __init__(self, entry: Entry, path: str = "", *, is_answered_for: bool = False) -> None:
        self.entry, self.path, self.operations = entry, path, entry.turn.__perdure__
        self.is_answered_for = is_answered_for
        """Whether the library's errors go to the `failure_error_function` of an agent tool."""
        self.options: dict[str, Any] = {}
        """Those of `Runner.run`."""
        self.earlier_calls: dict[str, ToolCall] = {}
        self.agent: Any = None
        """The one whose turn it is."""
        self.screenings: list[asyncio.Event] = []
        """One for each input guardrail, set once it has passed."""
        self._counts = Counter[str]()
        self._calls: dict[str, tuple[ToolCall, str]] = {}

    def name(self, what: str) -> str:
        self._counts[what] += 1
        return f"{what} {self._counts[what]}" + (f" ({codec.fingerprint(self.path)[:12]})" if self.path else "")

    def note_calls(self, calls: Sequence[ToolCall]) -> None:
        response, self._calls = self.name("response"), {}
        for number, call in enumerate(calls, 1):
            self.earlier_calls.setdefault(call.id, call)
            self._calls.setdefault(call.id, (call, f"call {number} of {response}"))

    def call(self, id: str) -> ToolCall:
        return self._calls[id][0]

    def first_call_of(self, tool: str) -> ToolCall:
        return next(call for call, _ in self._calls.values() if call.name == tool)

    def place(self, id: str) -> str:
        return self._calls[id][1]

    async def screened(self) -> None:
        """No call begins before the input guardrails have passed. The library would start it beside them."""
        for passed in self.screenings:
            await passed.wait()

    async def within(self, path: str, function: Callable[[], Awaitable[Any]], *, is_answered_for: bool = False) -> Any:
        token = current.set(Scope(self.entry, path, is_answered_for=is_answered_for))
        try:
            return await function()
        finally:
            current.reset(token)

    async def remembered(self, name: str, function: Callable[[], Awaitable[Any]]) -> Any:
        """Store what `function` gives. It runs before its step, since a harness cannot wait from inside one."""
        if self.operations.was_unit_begun(name):
            return (await self.operations.unit(name, lambda: self.within(name, function), "safe")).value
        return (await self.operations.unit(name, giving(await self.within(name, function)), "safe")).value


current: ContextVar[Scope | None] = ContextVar("perdure_openai_agents", default=None)
"""None inside an own call, of which all that the library does is a part."""


def giving(value: Any) -> Callable[[], Awaitable[Any]]:
    async def give() -> Any:
        return value

    return give
