"""The attempts inside a harness: a model request, and a call of the harness's own tool."""

from dataclasses import replace
from typing import Any, NamedTuple

from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.errors import ContextExceeded, ToolError
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.harnesses.base import VOUCHED, Response, Result
from perdure.consumers.llm import judgement, model_errors
from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text, redact
from perdure.state.model import attachments
from perdure.state.model.exchanges import Turn
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, BackOff, Commit, Fail, Outcome
from perdure.state.model.records import ModelGates
from perdure.state.model.usage import Usage


class RequestAttempt(FunctionAttempt):
    """Its marker is that of an agent's request, so that it is folded, streamed and shown as one."""

    __slots__ = ("_gate", "_standing", "_usage")

    def __init__(
        self, runtime: Runtime, lease: Lease, tool: AnyTool, *, gate: ModelGates | None, standing: judgement.Standing
    ) -> None:
        super().__init__(runtime, lease, tool)
        self._gate, self._standing, self._usage = gate, standing, Usage(requests=1)

    @property
    def failed_tries(self) -> int:
        return self.lease.failures + self.lease.record.get("unusable", 0)

    def count(self, usage: Usage) -> None:
        """A response that is not kept is paid for too, and so is a stream that breaks."""
        self._usage = replace(usage, requests=1)

    def timed_out(self, error: BaseException) -> Outcome:
        if isinstance(outcome := super().timed_out(error), Abort):
            outcome.usage = self._usage
        return outcome

    def returned(self, value: Any) -> Outcome:
        if not isinstance(value, Response):
            raise InvalidInput(f"The function given to turn.request gave {checks.brief(value)}: return a Response.")
        self.count(value.usage)
        verdict = self._judge(value)
        texts = {"thinking": value.thinking, "text": value.text}
        parts = [{"part_kind": kind, "content": codec.well_formed(text)} for kind, text in texts.items() if text]
        for call in value.calls:
            arguments = codec.well_formed(codec.as_text(codec.plain_result(call.arguments)[0]))
            parts.append({"part_kind": "tool-call", "tool_name": call.name, "tool_call_id": call.id, "args": arguments})
        marker = {"response": {"parts": parts}, "native": value.data} | ({} if verdict == "whole" else {verdict: True})
        marker |= {} if value.finish_reason == VOUCHED else {"finish_reason": value.finish_reason}
        plain = codec.plain_input(marker, "The response", codec.MAX_RESULT_BYTES)
        return Commit(codec.to_json(plain), usage=self._usage)

    def raised(self, error: BaseException) -> Outcome:
        lease, retry, partial = self.lease, self.tool.retry, self.output.text
        if isinstance(error, ToolError) and not isinstance(error, ContextExceeded):
            return Fail("failed", redact(str(error)), partial, usage=self._usage)
        if model_errors.trouble_of(error, retry) == "too long":
            said = error_text(error, named=False).removeprefix(judgement.TOO_LONG)
            return Fail("failed", judgement.TOO_LONG + said, partial, usage=self._usage)  # the harness may compact
        outcome = model_errors.outcome_of(error, lease, retry, lease.failures, partial, self._gate)
        outcome.usage = self._usage
        return outcome

    def _judge(self, response: Response) -> judgement.Verdict:
        if response.finish_reason == VOUCHED:
            return "whole"
        ending = judgement.check(checks.optional_text(response.finish_reason or None, "Response's finish_reason="))
        said = judgement.Said(bool(response.text.strip()), bool(response.calls))
        is_last_try = model_errors.is_last_try(self.lease, self.tool.retry)
        return judgement.judge(ending, said, lambda: replace(self._standing, is_last_try=is_last_try))


class Encoded(NamedTuple):
    """A result in a library's own format, with the text that people and other agents are shown instead."""

    value: Any
    text: str
    ok: bool = True


class CallAttempt(FunctionAttempt):
    """A failure is a result, which the harness is given."""

    __slots__ = ()

    def returned(self, value: Any) -> Outcome:
        if isinstance(value, Encoded):
            return replace(Commit.of(value.value, ok=value.ok), excerpt=attachments.excerpt(value.text))
        if not isinstance(value, Result):
            return Commit.of(value)
        return Commit.of([value.text, *value.files] if value.files else value.text, ok=value.ok)

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, StartOver):
            return BackOff("unstarted", str(error), self.output.text, counted=0)
        if isinstance(error, Fatal):
            missing = isinstance(error.__cause__, ImportError)
            return Fail("failed", redact(str(error)), self.output.text, park_as="environment" if missing else None)
        return super().raised(error)

    def failed(self, why: str) -> Outcome:
        return Commit.of(why, ok=False)


class Fatal(ToolError):
    """A call failed, and that is to be raised in the harness. A retry of the run makes the call again."""


class StartOver(Exception):
    """A call has stopped at a point from which its library runs it again. It is raised in the harness too."""


class WrongSurroundings(ToolError):
    """A harness cannot go on, through no choice of the app's. So nothing is to be undone."""


def response_of(marker: dict[str, Any]) -> Response:
    turn = Turn(marker)
    verdict: judgement.Verdict = "paused" if "paused" in marker else turn.incomplete() or "whole"
    reason = marker.get("finish_reason", VOUCHED)
    return Response(turn.text(), turn.calls(), turn.thinking(), Usage(), marker["native"], reason, verdict=verdict)
