"""One attempt at a tool's step: the call itself, its precheck, or its reconciliation."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import HOOK_SECONDS, ask
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution import restarts
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.nested import NestedOperations
from perdure.consumers.execution.opening import open_workspace
from perdure.consumers.execution.precheck_step import PrecheckAttempt
from perdure.consumers.execution.reconcile_step import ReconcileAttempt, VerifyAttempt
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.execution.workflows import mismatch, tasks
from perdure.consumers.execution.workflows.pending import Restart, Suspended
from perdure.consumers.execution.workflows.workflow import is_broken_code, with_culprits
from perdure.consumers.workspaces.base import Files
from perdure.consumers.workspaces.remote.files import RemoteFiles
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.common.redaction import error_text
from perdure.state.model import evidence, status_text
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Fail, Outcome, Park


async def run_tool_step(runtime: Runtime, lease: Lease, target: Target) -> Outcome:
    """The stages: validate the arguments, load the documents, open the workspace, call, and review the result."""
    if lease.mode == "report":
        return report_uncertain(lease)
    tool, kind = target.tool, _ATTEMPTS.get(lease.mode or target.kind, ToolAttempt)
    attempt = kind(runtime, lease, tool)
    may_write = kind is ToolAttempt or kind is ReconcileAttempt
    try:
        values = target.values(lease)
        attempt.drafts = Drafts(lease, tool.docs) if tool.docs and may_write else None
    except BadArguments as problem:
        if lease.record.get("inner"):  # a model would call it again, and its steps would be repeated
            return mismatch.of_arguments(tool.name, problem)
        return attempt.failed(f"The arguments for {tool.name} are not valid: {problem}")
    except Transient as error:
        return attempt.raised(error)
    files = await open_workspace(attempt, target.workspace) if target.workspace and may_write else None
    if target.hooks.after_tool or files:
        attempt.review = partial(_review, attempt, target.hooks.after_tool, files)
    if isinstance(files, RemoteFiles):
        return await _call_with_sandbox(attempt, target, values, files)
    return await _call(attempt, target, values, files)


async def _call_with_sandbox(
    attempt: FunctionAttempt, target: Target, values: dict[str, Any], files: RemoteFiles
) -> Outcome:
    """The sandbox is taken before the tool starts, while a failure can still be retried under any policy."""
    with closing(files):
        try:
            async with asyncio.timeout(attempt.tool.timeout):
                await files.take()
        except (ConnectionError, TimeoutError) as error:
            return attempt.raised(Transient(str(error) or "the sandbox was not ready within the tool's timeout"))
        return await _call(attempt, target, values, files)


async def _call(attempt: FunctionAttempt, target: Target, values: dict[str, Any], files: Files | None) -> Outcome:
    """Call the tool, its precheck or its reconciler."""
    lease, drafts, operations = attempt.lease, attempt.drafts.values if attempt.drafts else None, None
    if isinstance(attempt, ToolAttempt):
        if not target.takes_context:
            return await attempt.call(target.tool.function, *target.arrange(values, None))
        if target.tool.replay == "safe":
            operations = attempt.operations = NestedOperations(attempt)
            await operations.load()
            if lease.step != "1":
                await restarts.trim_history(attempt)
    context = Context(lease, attempt.runtime.deps, attempt.output, drafts, files=files, operations=operations)
    if isinstance(attempt, ToolAttempt):
        return await attempt.call(target.tool.function, *target.arrange(values, context))
    if isinstance(attempt, PrecheckAttempt):
        return await attempt.run(target, values, context)
    if target.reconcile is not None:
        return await attempt.call(target.reconcile.function, *target.reconcile.arrange(values, context))
    if isinstance(attempt, VerifyAttempt):
        return Commit.of({"verdict": "unchecked", "detail": "its tool has no reconciler"})
    return attempt.failed("the tool no longer has one")


async def _review(
    attempt: FunctionAttempt, hook: Callable[..., Any] | None, files: Files | None, commit: Commit
) -> Outcome:
    commit = await _after_tool(hook, attempt, commit) if hook else commit
    if isinstance(files, RemoteFiles):
        try:
            edit = await files.edit()
        except ConnectionError as error:
            return attempt.interrupted(str(error))
    else:
        edit = await asyncio.to_thread(files.edit) if isinstance(files, TreeFiles) else None
    return replace(commit, files=[edit]) if edit else commit


async def _after_tool(hook: Callable[..., Any], attempt: FunctionAttempt, commit: Commit) -> Commit:
    """The tool has acted, so nothing that the hook does may make it run again, or let an unreviewed result out."""
    lease, runtime = attempt.lease, attempt.runtime
    try:
        async with asyncio.timeout(HOOK_SECONDS):
            context = Context(lease, runtime.deps, attempt.output)
            value = await ask(runtime.threads, hook, context, attempt.tool.name, lease.input(), commit.value())
    except Exception as error:
        why = error_text(error, named=not isinstance(error, ToolError))
        value = f"The call was made, but its result is withheld: {why}"
    return commit if value is None else replace(Commit.of(value), edits=commit.edits, observed=commit.observed)


class ToolAttempt(FunctionAttempt):
    """The call of a tool or a harness. With nested operations, it can also end by suspending."""

    __slots__ = ("operations",)

    def __init__(self, runtime: Runtime, lease: Lease, tool: AnyTool) -> None:
        super().__init__(runtime, lease, tool)
        self.operations: NestedOperations | None = None

    async def finish(self, started: Any) -> Outcome:
        if self.operations is None or inspect.isasyncgen(started):
            return await super().finish(started)
        try:
            outcome = self.returned(await self.operations.drive(started))
        except Restart as restart:
            outcome = restarts.outcome_of(self, restart.arguments)
        except Suspended as suspended:
            return suspended.outcome
        if isinstance(outcome, Commit) and self.operations.branches.seen.records:
            outcome.observed = self.operations.observed()
        return outcome

    def raised(self, error: BaseException) -> Outcome:
        if self.operations is not None and self.operations.branches.timed_out and tasks.is_from_timeout(error):
            return self.failed(error_text(error))  # a retry would only replay it
        outcome = with_culprits(super().raised(error), error)
        if self.operations is None or not is_broken_code(error):
            return outcome
        if not (self.operations.active or self.operations.has_started):  # a deploy may have made it sync
            return outcome
        if isinstance(outcome, Fail):
            return replace(outcome, park_as="code")
        if isinstance(outcome, Commit) and self.operations.has_started:
            return Park("code", error_text(error), self.output.text, cut=True)
        return outcome


_ATTEMPTS = {"screen": PrecheckAttempt, "reconcile": ReconcileAttempt, "check": VerifyAttempt}


def report_uncertain(lease: Lease) -> Outcome:
    error, stored = lease.evidence()
    output, _ = evidence.split(stored)
    why = (status_text.step_error(lease.record, error) or "").removesuffix(status_text.HOW_TO_AVOID).strip()
    report = (
        f"The outcome of this call is uncertain. It was interrupted, because {why}, "
        "and it may or may not have taken effect. Check before you call it again."
    )
    return Commit.of(f"{report}\nIts output until then:\n{output}" if output else report, ok=False)
