"""One attempt at a tool call or a task."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable
from itertools import islice
from typing import Any

from perdure.consumers.app import where
from perdure.consumers.context import Context
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.output import Output
from perdure.consumers.retry import is_transient, try_later
from perdure.consumers.runtime import Runtime
from perdure.consumers.signature import BadArguments
from perdure.consumers.tool import AnyTool
from perdure.state import codec, views
from perdure.state.leases import Lease
from perdure.state.outcomes import Commit, Doubt, Fail, Outcome
from perdure.state.redact import error_text

log = logging.getLogger("perdure.step")

_HOW_TO_DECLARE = "(a tool that knows it failed can raise ToolError, or Transient if nothing happened)"


class ToolAttempt:
    __slots__ = ("lease", "output", "runtime", "tool")

    def __init__(self, runtime: Runtime, lease: Lease, tool: AnyTool) -> None:
        self.runtime = runtime
        self.lease = lease
        self.tool = tool
        self.output = Output(runtime.outputs, lease)

    async def run(self) -> Outcome:
        if self.lease.mode == "report":
            return self._report_uncertain()
        signature = self.tool.signature
        try:
            values = signature.validate(self.lease.input())
        except BadArguments as problem:
            return self._failed(f"The arguments for {self.tool.name} are not valid: {problem}")
        context = Context(self.lease, self.runtime.deps, self.output) if signature.context_parameter else None
        args, kwargs = signature.arrange(values, context)
        try:
            async with asyncio.timeout(self.tool.timeout) as deadline:
                if self.tool.is_async:
                    return await self._finish(self.tool.function(*args, **kwargs))
                return await self._on_thread(args, kwargs)
        except BaseException as error:
            if self.runtime.stopping:
                raise
            if deadline.expired():
                return self._interrupted(f"it passed its deadline of {self.tool.timeout:g} s")
            return self._raised(error)
        finally:
            self.output.close()

    async def _finish(self, started: Any) -> Outcome:
        if not inspect.isasyncgen(started):
            return Commit.of(await started)
        items = []
        async for item in started:
            items.append(item)
            if len(items) > codec.MAX_ITEMS:
                break
        return Commit.of(items)

    async def _on_thread(self, args: list[Any], kwargs: dict[str, Any]) -> Outcome:
        call: asyncio.Future[Any] = asyncio.wrap_future(self.runtime.threads.submit(self._call, args, kwargs))
        try:
            outcome: Outcome | Awaitable[Any] = await asyncio.shield(call)
        except asyncio.CancelledError:
            self.runtime.abandon(self.lease, call)
            raise
        # A decorator can hide an async function behind a plain one.
        return await self._finish(outcome) if isinstance(outcome, Awaitable) else outcome

    def _call(self, args: list[Any], kwargs: dict[str, Any]) -> Outcome | Awaitable[Any]:
        try:
            value = self.tool.function(*args, **kwargs)
            if inspect.isgenerator(value):
                value = list(islice(value, codec.MAX_ITEMS + 1))
            return value if inspect.isawaitable(value) else Commit.of(value)
        except BaseException as error:
            return self._raised(error)

    def _raised(self, error: BaseException) -> Outcome:
        if isinstance(error, ToolError):
            return self._failed(error_text(error, named=False))
        if isinstance(error, Transient):
            text, after = error_text(error, named=False), getattr(error, "after", None)
            return try_later(self.tool.retry, self.lease.failures, text, self.output.text, after=after)
        text = error_text(error)
        log.warning("%s step %s: %s raised%s: %r", self.lease.run, self.lease.step, self.tool.name, where(error), text)
        if self.tool.replay == "never":
            return self._interrupted(f"it raised {text} {_HOW_TO_DECLARE}")
        return self._interrupted(text) if is_transient(self.tool.retry, error) else self._failed(text)

    def _interrupted(self, why: str) -> Outcome:
        """The tool may have acted."""
        if self.tool.replay == "never":
            return Doubt("error", why, self.output.text)
        return try_later(self.tool.retry, self.lease.failures, why, self.output.text, cut=True)

    def _failed(self, why: str) -> Outcome:
        if self.lease.handler.startswith("task:"):
            return Fail("failed", why, self.output.text)
        return Commit.of(why, ok=False)

    def _report_uncertain(self) -> Outcome:
        error, output = self.lease.evidence()
        why = views.explain(self.lease.record.get("cause"), self.lease.record.get("detail"), error) or ""
        report = (
            "The outcome of this call is uncertain. "
            f"It was interrupted, because {why.removesuffix(_HOW_TO_DECLARE).strip()}, "
            "and it may or may not have taken effect. Check before you call it again."
        )
        return Commit.of(f"{report}\nIts output until then:\n{output}" if output else report, ok=False)
