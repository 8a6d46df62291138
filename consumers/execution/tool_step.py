"""One attempt at a step that is not a model request."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import HOOK_SECONDS, ask
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution.attempt import HOW_TO_DECLARE, Attempt
from perdure.consumers.execution.branches import Suspended
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.nested import NestedOperations, with_culprits
from perdure.consumers.execution.precheck_step import PrecheckAttempt
from perdure.consumers.execution.reconcile_step import ReconcileAttempt, VerifyAttempt
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.workspaces.base import Files
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model import status_text
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Outcome


async def run_tool_step(runtime: Runtime, lease: Lease, target: Target) -> Outcome:
    if lease.mode == "report":
        return report_uncertain(lease)
    tool = target.tool
    attempt = _ATTEMPTS.get(lease.mode or target.kind, ToolAttempt)(runtime, lease, tool)
    try:
        values = target.values(lease)
        if tool.docs and not isinstance(attempt, PrecheckAttempt | VerifyAttempt):
            attempt.drafts = Drafts(lease, tool.docs)
    except BadArguments as problem:
        return attempt.failed(f"The arguments for {tool.name} are not valid: {problem}")
    except Transient as error:
        return attempt.raised(error)
    if hook := target.hooks.after_tool:
        attempt.review = partial(_review, hook, attempt)
    files = None
    if target.workspace is not None and not isinstance(attempt, PrecheckAttempt):
        files = await target.workspace._open(runtime, lease.session)
        attempt.review = partial(_with_files, files, attempt.review)
    if isinstance(attempt, ToolAttempt):
        return await attempt.run(target, values, files)
    context = Context(lease, runtime.deps, attempt.output, attempt.drafts)
    context._files = files
    if isinstance(attempt, PrecheckAttempt):
        return await attempt.run(target, values, context)
    if target.reconcile is not None:
        return await attempt.call(target.reconcile.function, *target.reconcile.arrange(values, context))
    if isinstance(attempt, VerifyAttempt):
        return Commit.of({"verdict": "unchecked", "detail": "its tool has no reconciler"})
    return attempt.failed("the tool no longer has one")


async def _with_files(files: Files, review: Callable[[Commit], Awaitable[Commit]] | None, commit: Commit) -> Commit:
    commit, edit = await review(commit) if review else commit, await asyncio.to_thread(files._edit)
    return replace(commit, files=[edit]) if edit else commit


async def _review(hook: Callable[..., Any], attempt: Attempt, commit: Commit) -> Commit:
    """The tool has acted, so nothing that the hook does may make it run again, or let an unreviewed result out."""
    lease, runtime = attempt.lease, attempt.runtime
    try:
        async with asyncio.timeout(HOOK_SECONDS):
            context = Context(lease, runtime.deps, attempt.output)
            value = await ask(
                runtime.threads, hook, context, attempt.tool.name, lease.input(), codec.decode(commit.result)
            )
    except Exception as error:
        why = error_text(error, named=not isinstance(error, ToolError))
        value = f"The call was made, but its result is withheld: {why}"
    return commit if value is None else replace(Commit.of(value), edits=commit.edits)


class ToolAttempt(Attempt):
    """The call itself."""

    __slots__ = ("_nested_operations",)

    async def run(self, target: Target, values: dict[str, Any], files: Files | None) -> Outcome:
        self._nested_operations = context = None
        if target.takes_context:
            context = Context(self.lease, self.runtime.deps, self.output, self.drafts)
            context._files = files
            if self.tool.replay == "safe":
                self._nested_operations = context._nested_operations = NestedOperations(self, context)
        return await self.call(self.tool.function, *target.arrange(values, context))

    async def finish(self, started: Any) -> Outcome:
        if self._nested_operations is None or inspect.isasyncgen(started):
            return await super().finish(started)
        try:
            return self.returned(await self._nested_operations.branches.drive(started))
        except Suspended as suspended:
            return suspended.outcome

    def raised(self, error: BaseException) -> Outcome:
        return with_culprits(super().raised(error), error)


_ATTEMPTS: dict[str, type[Attempt]] = {"screen": PrecheckAttempt, "reconcile": ReconcileAttempt, "check": VerifyAttempt}


def report_uncertain(lease: Lease) -> Outcome:
    error, output = lease.evidence()
    why = (status_text.step_error(lease.record, error) or "").removesuffix(HOW_TO_DECLARE).strip()
    report = (
        f"The outcome of this call is uncertain. It was interrupted, because {why}, "
        "and it may or may not have taken effect. Check before you call it again."
    )
    return Commit.of(f"{report}\nIts output until then:\n{output}" if output else report, ok=False)
