"""An attempt that calls a user's function, and the outcome that follows from how the function ends."""

import asyncio
import contextvars
import inspect
import os
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any, NoReturn

from perdure.consumers.definitions.mcp_server import MCPTool
from perdure.consumers.definitions.retry import is_transient, try_later
from perdure.consumers.definitions.tool import AnyTool, is_async
from perdure.consumers.errors import ErrorResult, ToolError, Transient
from perdure.consumers.execution import shortage
from perdure.consumers.execution.attempt import Attempt
from perdure.consumers.execution.containment import scope as scopes
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.runtime import Runtime
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Fail, MarkUncertain, Outcome, Park
from perdure.state.model.status_text import HOW_TO_DECLARE


class FunctionAttempt(Attempt):
    """`tool` gives the policy. Subclasses call something other than the tool, and override how its end is read."""

    __slots__ = ("_scope", "drafts", "review", "tool")

    def __init__(self, runtime: Runtime, lease: Lease, tool: AnyTool) -> None:
        super().__init__(runtime, lease)
        self.tool = tool
        self._scope = scopes.of(lease)
        self.drafts: Drafts | None = None
        self.review: Callable[[Commit], Awaitable[Outcome]] | None = None

    async def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
        awaited = self.tool.is_async if function is self.tool.function else is_async(function)
        work = (self._on_loop if awaited else self._on_thread)(function, args, kwargs)
        outcome = await self.within_deadline(self.tool.timeout, work)
        return await self._reviewed(outcome) if self.review else outcome

    async def _reviewed(self, outcome: Outcome) -> Outcome:
        return await self.review(outcome) if self.review and isinstance(outcome, Commit) and outcome.ok else outcome

    async def finish(self, started: Any) -> Outcome:
        return self.returned(await (_listed(started) if inspect.isasyncgen(started) else started))

    def returned(self, value: Any) -> Outcome:
        commit = Commit.of(value, tool=self.tool.name)
        commit.edits = self.drafts.edits() if self.drafts else None
        return commit

    def timed_out(self, error: BaseException) -> Outcome:
        if not self._scope.started:
            return shortage.unstarted(self.lease, shortage.Shortage("no thread took it before its deadline"))
        return self.interrupted(f"it passed its deadline of {self.tool.timeout:g} s")

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, ErrorResult):
            return Commit.of(error.result, ok=False)
        if isinstance(error, ToolError):
            return self.failed(error_text(error, named=False))
        if isinstance(error, Transient):
            text, after = error_text(error, named=False), getattr(error, "after", None)
            return try_later(self.tool.retry, self.lease.failures, text, self.output.text, after=after)
        text = error_text(error)
        if self.lease.record["replay"] == "never":
            advice = "" if isinstance(self.tool, MCPTool) else f" {HOW_TO_DECLARE}"
            return self.interrupted(f"it raised {text}{advice}")
        may_pass = is_transient(self.tool.retry, error) or shortage.is_of_handles(error)
        outcome = self.interrupted(text) if may_pass else self.failed(text)
        if isinstance(outcome, Fail) and isinstance(error, ImportError):
            outcome.park_as = "environment"
        return outcome

    def interrupted(self, why: str) -> Outcome:
        """The function may have acted."""
        if self.lease.record["replay"] == "never":
            return MarkUncertain("error", why, self.output.text)
        return try_later(self.tool.retry, self.lease.failures, why, self.output.text, cut=True)

    def failed(self, why: str) -> Outcome:
        if "parent" in self.lease.record:
            return Fail("failed", why, self.output.text)
        if self.lease.handler.startswith("tool:"):
            return Commit.of(why, ok=False)
        # An effect that could not be undone needs a person.
        return (Park if "undoes" in self.lease.record else Fail)("failed", why, self.output.text)

    def _failed_with(self, error: BaseException) -> Outcome:
        if not self._scope.started and shortage.is_cause_of(error):
            self.runtime.ran_short(error)
            return shortage.unstarted(self.lease, error)
        self._scope.error = error
        return self.raised(error)

    async def _on_loop(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
        self._scope.started = True
        try:
            return await self.finish(function(*args, **kwargs))
        finally:
            if os.getpid() != self._scope.pid:
                _leave_fork()

    async def _on_thread(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
        call = partial(contextvars.copy_context().run, self._call, function, args, kwargs)
        job: Future[Any] = self.runtime.threads.start(call)
        self._scope.started = True
        try:
            outcome: Outcome | Awaitable[Any] = await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            if job.cancel():
                self._scope.started = False
            else:
                self.runtime.abandon(self.lease, asyncio.wrap_future(job), self._reviewed)
            raise
        # A decorator can hide an async function behind a plain one.
        return await self.finish(outcome) if isinstance(outcome, Awaitable) else outcome

    def _call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Outcome | Awaitable[Any]:
        try:
            value = function(*args, **kwargs)
            if inspect.isgenerator(value):
                value = list(islice(value, codec.MAX_ITEMS + 1))
            elif inspect.isasyncgen(value):
                value = _listed(value)
            return value if inspect.isawaitable(value) else self.returned(value)
        except BaseException as error:
            if os.getpid() != self._scope.pid:
                _leave_fork()
            self._scope.error = error
            return self.raised(error)
        finally:
            if os.getpid() != self._scope.pid:
                _leave_fork()


def _leave_fork() -> NoReturn:
    """The function forked, and this is the child. It ends as a program does, and must not go on as a second worker."""
    error, code = sys.exception(), 0
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        code = error.code or 0
    elif error is not None:
        traceback.print_exc()
        code = 1
    try:
        sys.stdout.flush()
    finally:
        os._exit(code)


async def _listed(generator: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in generator:
        items.append(item)
        if len(items) > codec.MAX_ITEMS:
            break
    return items
