"""The attempts inside a harness: a model request, and a call of the harness's own tool."""

from dataclasses import replace
from typing import Any

from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.errors import ToolError
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.harnesses.base import Response, Result
from perdure.consumers.llm import model_errors
from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import redact
from perdure.state.model.exchanges import Turn
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Fail, Outcome
from perdure.state.model.records import ModelGates
from perdure.state.model.usage import Usage


class RequestAttempt(FunctionAttempt):
    """Its marker is that of an agent's request, so that it is folded, streamed and shown as one."""

    __slots__ = ("_gate",)

    def __init__(self, runtime: Runtime, lease: Lease, tool: AnyTool, *, gate: ModelGates | None) -> None:
        super().__init__(runtime, lease, tool)
        self._gate = gate

    def returned(self, value: Any) -> Outcome:
        if not isinstance(value, Response):
            raise InvalidInput(f"The function given to turn.request gave {checks.brief(value)}: return a Response.")
        texts = {"thinking": value.thinking, "text": value.text}
        parts = [{"part_kind": kind, "content": codec.well_formed(text)} for kind, text in texts.items() if text]
        for call in value.calls:
            arguments = codec.well_formed(codec.as_text(codec.plain_result(call.arguments)[0]))
            parts.append({"part_kind": "tool-call", "tool_name": call.name, "tool_call_id": call.id, "args": arguments})
        marker = codec.plain_input(
            {"response": {"parts": parts}, "native": value.data}, "The response", codec.MAX_RESULT_BYTES
        )
        return Commit(codec.to_json(marker), usage=replace(value.usage, requests=1))

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, ToolError):
            return Fail("failed", redact(str(error)), self.output.text, usage=Usage(requests=1))
        outcome = model_errors.outcome_of(error, self.tool.retry, self.lease.failures, self.output.text, self._gate)
        outcome.usage = Usage(requests=1)
        return outcome


class CallAttempt(FunctionAttempt):
    """A failure is a result, which the harness is given."""

    __slots__ = ()

    def returned(self, value: Any) -> Outcome:
        if not isinstance(value, Result):
            return Commit.of(value)
        return Commit.of([value.text, *value.files] if value.files else value.text, ok=value.ok)

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, Fatal):
            missing = isinstance(error.__cause__, ImportError)
            return Fail("failed", redact(str(error)), self.output.text, park_as="environment" if missing else None)
        return super().raised(error)

    def failed(self, why: str) -> Outcome:
        return Commit.of(why, ok=False)


class Fatal(ToolError):
    """A call failed, and that is to be raised in the harness. A retry of the run makes the call again."""


class WrongSurroundings(ToolError):
    """A harness cannot go on, through no choice of the app's. So nothing is to be undone."""


def response_of(marker: dict[str, Any]) -> Response:
    turn = Turn(marker)
    return Response(turn.text(), turn.calls(), turn.thinking(), data=marker["native"])
