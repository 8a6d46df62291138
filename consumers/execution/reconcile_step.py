"""Ask a reconciler whether a call took effect: an interrupted call, or for `perdure verify` a finished call."""

from typing import Any

from perdure.consumers.definitions.retry import backoff, try_later
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.definitions.verdicts import Done, NotDone, Unknown
from perdure.consumers.execution import liveness
from perdure.consumers.execution.containment import tags
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.runtime import Runtime
from perdure.state.common import checks
from perdure.state.common.redaction import error_text, redact
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, MarkUncertain, NoTrace, Outcome, Park


def _no_answer(verdict: Any) -> str:
    if isinstance(verdict, Unknown):
        return redact(str(verdict.reason)[:2000])
    return f"it returned {checks.brief(type(verdict))}, and must return Done(result), NotDone() or Unknown()"


class ReconcileAttempt(FunctionAttempt):
    __slots__ = ("_ended", "_gone")

    def __init__(self, runtime: Runtime, lease: Lease, tool: AnyTool) -> None:
        super().__init__(runtime, lease, tool)
        process = lease.record.get("process", "")
        self._gone = liveness.has_ended(process)
        # If its whole worker was killed, nobody else may have ended the processes that it started.
        self._ended = (
            self._gone and "spawned" in lease.record and tags.supported() and tags.end(tags.of_process(process))
        )

    def returned(self, value: Any) -> Outcome:
        if isinstance(value, Done):
            return super().returned(value.result)
        if not isinstance(value, NotDone):
            return self.interrupted(_no_answer(value))
        retry, failures = self.tool.retry, self.lease.record.get("failures", 0)
        delay = backoff(retry, failures) if failures + 1 < retry.attempts else None
        return NoTrace(self.tool.settle, self._gone, delay, self._ended)

    def raised(self, error: BaseException) -> Outcome:
        return self.interrupted(f"it raised {error_text(error)}")

    def interrupted(self, why: str) -> Outcome:
        later = try_later(self.tool.retry, self.lease.failures, why, "")
        return self.failed(why) if isinstance(later, Park) else later

    def failed(self, why: str) -> Outcome:
        return MarkUncertain("error", why)


class VerifyAttempt(FunctionAttempt):
    """Whatever the reconciler does, the step's result says so."""

    __slots__ = ()

    def returned(self, value: Any) -> Outcome:
        if isinstance(value, Done | NotDone):
            return Commit.of({"verdict": "holds" if isinstance(value, Done) else "missing"})
        return self.failed(_no_answer(value))

    def raised(self, error: BaseException) -> Outcome:
        return self.failed(f"it raised {error_text(error)}")

    def failed(self, why: str) -> Outcome:
        return Commit.of({"verdict": "unknown", "detail": why})

    interrupted = failed
