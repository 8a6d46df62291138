"""One attempt at a step that is not a model request."""

import inspect
from dataclasses import replace
from typing import Any

from perdure.consumers.attempt import HOW_TO_DECLARE, Attempt
from perdure.consumers.branches import Suspended
from perdure.consumers.context import Context
from perdure.consumers.inner import Inner, culprits
from perdure.consumers.reconcile_step import ReconcileAttempt, VerifyAttempt
from perdure.consumers.runtime import Runtime
from perdure.consumers.screen_step import ScreenAttempt
from perdure.consumers.signature import BadArguments
from perdure.consumers.target import Target
from perdure.state import wording
from perdure.state.leases import Lease
from perdure.state.outcomes import Commit, Fail, Outcome


async def run_tool_step(runtime: Runtime, lease: Lease, target: Target) -> Outcome:
    if lease.mode == "report":
        return _report_uncertain(lease)
    tool = target.tool
    attempt = _ATTEMPTS.get(lease.mode or target.kind, ToolAttempt)(runtime, lease, tool)
    try:
        values = target.values(lease)
    except BadArguments as problem:
        return attempt.failed(f"The arguments for {tool.name} are not valid: {problem}")
    if isinstance(attempt, ToolAttempt):
        return await attempt.run(target, values)
    context = Context(lease, runtime.deps, attempt.output)
    if isinstance(attempt, ScreenAttempt):
        return await attempt.run(target, values, context)
    if target.reconcile is not None:
        return await attempt.call(target.reconcile.function, *target.reconcile.arrange(values, context))
    if isinstance(attempt, VerifyAttempt):
        return Commit.of({"verdict": "unchecked", "detail": "its tool has no reconciler"})
    return attempt.failed("the tool no longer has one")


class ToolAttempt(Attempt):
    """The call itself."""

    __slots__ = ("_inner",)

    async def run(self, target: Target, values: dict[str, Any]) -> Outcome:
        self._inner = context = None
        if target.takes_context:
            context = Context(self.lease, self.runtime.deps, self.output)
            if self.tool.replay == "safe":
                self._inner = context._inner = Inner(self, context)
        return await self.call(self.tool.function, *target.arrange(values, context))

    async def finish(self, started: Any) -> Outcome:
        if self._inner is None or inspect.isasyncgen(started):
            return await super().finish(started)
        try:
            return self.returned(await self._inner.branches.drive(started))
        except Suspended as suspended:
            return suspended.outcome

    def raised(self, error: BaseException) -> Outcome:
        outcome = super().raised(error)
        return replace(outcome, culprits=culprits(error)) if isinstance(outcome, Fail) else outcome


_ATTEMPTS: dict[str, type[Attempt]] = {"screen": ScreenAttempt, "reconcile": ReconcileAttempt, "check": VerifyAttempt}


def _report_uncertain(lease: Lease) -> Outcome:
    error, output = lease.evidence()
    why = (wording.step_error(lease.record, error) or "").removesuffix(HOW_TO_DECLARE).strip()
    report = (
        f"The outcome of this call is uncertain. It was interrupted, because {why}, "
        "and it may or may not have taken effect. Check before you call it again."
    )
    return Commit.of(f"{report}\nIts output until then:\n{output}" if output else report, ok=False)
