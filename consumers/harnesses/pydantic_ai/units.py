"""perdure as an engine of `pydantic_ai.durable_exec`: each of the library's durable units is a step."""

import json
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.consumers.llm import models  # first, because it quietens pydantic-ai

# isort: split
from pydantic import TypeAdapter
from pydantic_ai import Agent, RunContext, durable_exec
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.exceptions import ModelAPIError, ToolFailed
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel

from perdure.consumers.definitions.retry import is_transient
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.harnesses.attempts import Fatal
from perdure.consumers.harnesses.base import VOUCHED, Replay, Response
from perdure.consumers.harnesses.pydantic_ai import results
from perdure.consumers.harnesses.pydantic_ai.repairing_model import RepairingModel
from perdure.consumers.harnesses.pydantic_ai.sending import Sending, current_sending
from perdure.consumers.harnesses.pydantic_ai.supervised_model import SupervisedModel
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.llm import finish_reasons, judgement
from perdure.consumers.llm.model_request import delta_of
from perdure.consumers.llm.pricing import usage_of
from perdure.state.common import checks, codec
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import ToolCall, parse_arguments

Body = Callable[[], Awaitable[Any]]

current_units: ContextVar["Units | None"] = ContextVar("perdure_units", default=None)

_RESPONSE = TypeAdapter(ModelResponse)
_ERROR_FOLLOWS = "\nAs the agent is given it: "
_REFUSAL_FOLLOWS = "\nIt is asked again without what it refused: "
NOT_RUN_THEN = "This call was not run: when it was made, there was no such tool, or its arguments were not valid."


class NothingToAdd(Exception):
    """The model stays empty after its tools have run. The library would fail the run for that."""


class Units:
    """The units of one attempt at one run."""

    def __init__(
        self, harness: Harness, agent: Agent[Any, Any], turn: Turn, *, require_finish_reason: bool, takes_text: bool
    ) -> None:
        self.harness, self._turn, self._operations = harness, turn, turn.__perdure__
        self.timeout = checks.seconds(harness.timeout, "timeout=")
        self._calls: list[ToolCall] = []
        self._taken: set[int] = set()
        self._seen: Counter[str] = Counter()
        model = agent.model
        self.streams = not (isinstance(model, FunctionModel) and model.stream_function is None) and (
            not isinstance(model, Model) or type(model).request_stream is not Model.request_stream
        )
        self._gives_reasons = require_finish_reason and finish_reasons.are_sent_by(model)
        self._operations.standing = replace(self._operations.standing, takes_text=takes_text)
        self._gate = None
        if model is not None:
            identity = models.identity_of(model) if isinstance(model, Model) else model
            self._gate = models.gate(models.names_of(model), identity, self._operations.runtime.model_limits)
        handlers: list[AbstractCapability[Any]] = []
        agent.root_capability.apply(handlers.append)
        self._handles_errors = any(map(_handles_model_errors, handlers))

    async def tell(self, _: RunContext[Any], events: AsyncIterable[Any]) -> None:
        async for event in events:
            text, kind = delta_of(event)
            if text and kind:
                self._turn.emit(text, thinking=kind == "thinking")

    def find_call(self, id: str | None) -> ToolCall | None:
        return next((call for call in self._calls if call.id == id), None)

    def next_call(self, call_id: str | None) -> ToolCall | None:
        return next((call for call in self._calls if call.id == call_id and id(call) not in self._taken), None)

    def take_call(self, call_id: str | None, tool: str) -> ToolCall | None:
        """The library's own refusals are not journaled, and today's tools may take a call that it once refused."""
        self._taken.add(id(call := self.next_call(call_id)))
        if call is not None and call.name == tool and self._operations.was_passed_over(call):
            raise ToolFailed(NOT_RUN_THEN)
        return call

    async def execute(self, operation: object, name: str, body: Body, key: tuple[object, ...]) -> Any:
        context = next((each for each in key if isinstance(each, RunContext)), None)
        if isinstance(operation, durable_exec.EventStreamHandlerId):
            return await body()  # the only handler is `tell`
        if isinstance(operation, durable_exec.ModelRequestId):
            return await self._request(
                body, None if context and context.run_id == self._turn.ctx.run_id else self._name(name, context)
            )
        if isinstance(operation, durable_exec.ToolsetCallToolId) and context is not None:
            return await self._call(str(key[0]), name, body, context)
        arguments = key[1] if isinstance(operation, durable_exec.CapabilityOperationId) and len(key) > 1 else None
        result = await self._operations.unit(self._name(name, context, arguments), self._guarded(body, "safe"), "safe")
        return result.value

    def _name(self, unit: str, context: RunContext[Any] | None, arguments: object = None) -> str:
        """By where in the run it is, since units of parallel calls start in any order."""
        plain = (
            {k: v for k, v in arguments.items() if isinstance(v, str | int)} if isinstance(arguments, Mapping) else {}
        )
        place = [context.run_step, context.tool_call_id] if context else []
        name = f"{unit.removeprefix(self.harness.name + '__')} {codec.fingerprint([place, plain])[:8]}"
        self._seen[name] += 1
        return f"{name} {self._seen[name]}"

    async def _request(self, body: Body, aside: str | None) -> Any:
        """A stream that is broken off over a file is a failed step, so that any worker then leaves the file out."""
        refusals: list[Exception] = []
        while True:
            send = partial(self._send, body, refusals, is_aside=bool(aside))
            try:
                if aside:
                    name = f"{aside} try {len(refusals) + 1}" if refusals else aside
                    return (await self._operations.aside(name, send, self._gate)).data
                response = await self._operations.request(send, self._gate)
                break
            except ToolError as failure:
                if refusal := _error_in(failure, _REFUSAL_FOLLOWS):
                    refusals.append(refusal)
                elif error := _error_in(failure, _ERROR_FOLLOWS):
                    raise error from failure
                else:
                    raise
        if response.verdict == "empty":
            raise NothingToAdd
        self._calls, self._taken = list(response.calls), set()
        return response.data

    async def _send(self, body: Body, refusals: list[Exception], *, is_aside: bool) -> Response:
        attempt = self._operations.current_request()
        current_sending.set(sending := Sending(attempt.failed_tries, refusals))
        try:
            payload = await body()
        except ModelAPIError as error:
            is_mended = sending.conversation is not None and sending.conversation.leave_out_refused(error)
            if (is_mended or self._handles_errors) and (encoded := encode_model_error(error)):
                follows = _REFUSAL_FOLLOWS if is_mended else _ERROR_FOLLOWS
                raise ToolError(f"{error_text(error)}{follows}{json.dumps(encoded)}") from None
            raise
        finally:
            if sending.broken is not None:
                attempt.count(usage_of(sending.broken, self.harness.prices, sending.model_name))
        response = _RESPONSE.validate_python(payload.get("response", payload))
        reason, usage = self._finish_reason(response), usage_of(response, self.harness.prices, sending.model_name)
        if is_aside:
            return Response(usage=usage, data=payload, finish_reason=reason)
        calls = [
            ToolCall(each.tool_call_id, each.tool_name, parse_arguments(each.args)) for each in response.tool_calls
        ]
        return Response(response.text or "", calls, response.thinking or "", usage, payload, reason)

    def _finish_reason(self, response: ModelResponse) -> str | None:
        reason = finish_reasons.reason_of(response, required=self._gives_reasons)
        if reason is None and response.state == "suspended":
            return VOUCHED  # it goes on in the background, and the library comes back for it
        # An output type may allow None or an image. If it does not, the library asks again.
        may_be_empty = not self._operations.standing.takes_text and judgement.ending_of(reason) == "whole"
        return VOUCHED if may_be_empty else reason

    async def _call(self, tool: str, unit: str, body: Body, context: RunContext[Any]) -> Any:
        replay = self._operations.policy_of(tool, "never")
        guarded = self._guarded(body, replay)

        async def call() -> Any:
            return results.to_stored(await guarded())

        if (asked := self.take_call(context.tool_call_id, tool)) is not None and asked.name == tool:
            result = await self._operations.make(asked, call, replay)
        elif tool in self.harness.approve and not context.tool_call_approved:
            raise ToolFailed(f"{tool} needs approval, so only the model itself can call it.")
        else:
            result = await self._operations.unit(self._name(unit, context), call, replay)
        return results.to_payload(result)

    def _guarded(self, body: Body, replay: Replay) -> Body:
        """An error that would end the run in the library must still end it, and not become a result."""

        async def guarded() -> Any:
            try:
                return await body()
            except (Transient, ToolError):
                raise
            except Exception as error:
                if replay == "never" or is_transient(self.harness.retry, error):
                    raise
                raise Fatal(error_text(error)) from error

        return guarded


def _error_in(failure: ToolError, follows: str) -> Exception | None:
    encoded = str(failure).partition(follows)[2]
    return decode_model_error(json.loads(encoded)) if encoded else None


def _handles_model_errors(capability: AbstractCapability[Any]) -> bool:
    if type(capability).__name__ == "Hooks":
        return bool(getattr(capability, "_registry", {}).get("on_model_request_error"))
    return type(capability).on_model_request_error is not AbstractCapability.on_model_request_error


class _Backend(durable_exec.JournalCallableOperationBackend[None]):
    async def execute(
        self,
        *,
        operation_id: durable_exec.DurableOperationId,
        name: str,
        body: Body,
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        units = current_units.get()
        assert units is not None
        return await units.execute(operation_id, name, body, cache_key)


class Durability(durable_exec.BaseDurabilityCapability[Any]):
    engine_spec = durable_exec.DurabilityEngineSpec(
        engine_name="perdure",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=results.Codec(),
        _records_unit_failures=True,
        _suspends_by_ending_run=True,
    )

    @property
    def in_durable_context(self) -> bool:
        return current_units.get() is not None and not self.in_durable_unit

    def get_wrapper_model(self, model: Model) -> Model | None:
        if (units := current_units.get()) is None or not self.in_durable_unit:
            return None
        sending = current_sending.get() or Sending()
        sending.model_name = model.model_name
        return SupervisedModel(RepairingModel(model, sending), units.timeout, sending)

    def get_durable_operation_backend(self) -> durable_exec.DurableOperationBackend[None]:
        config = durable_exec.RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        return _Backend(agent_name=self.name, default_model_id=self.default_model_id, config=config)
