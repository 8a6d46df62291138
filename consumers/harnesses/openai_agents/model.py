"""A wrapped agent's model, each of whose requests is a step."""

from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

import openai
from agents import ItemHelpers, Model, ModelProvider, ModelResponse, ModelSettings
from openai.types.responses import ResponseCompletedEvent

from perdure.consumers.errors import ToolError
from perdure.consumers.harnesses.attempts import WrongSurroundings
from perdure.consumers.harnesses.base import Response
from perdure.consumers.harnesses.costs import with_cost
from perdure.consumers.harnesses.openai_agents import items, offers, responses, tools, vetting
from perdure.consumers.harnesses.openai_agents.scope import Scope, current
from perdure.consumers.llm import judgement, models
from perdure.consumers.llm.clients import access
from perdure.state.common import redaction
from perdure.state.model.exchanges import Message

_SHORTER = "The response reached its token limit. Give a shorter answer."
_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")


class DurableModel(Model):
    def __init__(self, wrapped: Model) -> None:
        self._wrapped, self._name = wrapped, str(getattr(wrapped, "model", type(wrapped).__name__))

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if (scope := current.get()) is None:
            return await self._wrapped.get_response(*args, **kwargs)
        return responses.to_library(await self._usable(scope, dict(zip(_PARAMETERS, args, strict=False), **kwargs)))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """For a subagent's `on_stream`, which is given each response whole."""
        if (scope := current.get()) is None:
            async for event in self._wrapped.stream_response(*args, **kwargs):
                yield event
            return
        response = await self._usable(scope, dict(zip(_PARAMETERS, args, strict=False), **kwargs))
        whole = responses.to_provider(response)
        event = ResponseCompletedEvent.model_construct(type="response.completed", response=whole, sequence_number=0)
        yield self.with_turn_decision(event, end_turn=response.data["end_turn"])

    async def _usable(self, scope: Scope, request: dict[str, Any]) -> Response:
        """Only plain text is taken from a response that was cut. The library never sees any other."""
        takes_text = request["output_schema"] is None or request["output_schema"].is_plain_text()
        for _ in range(judgement.TRIES):
            response = await self._request(scope, request, takes_text)
            if response.verdict != "cut" or (takes_text and not response.calls):
                scope.note_calls(response.calls)
                offers.restore(scope, request, response.data.get("offered"))
                request["tools"] += tools.stand_ins(scope, response, request["tools"], request["handoffs"])
                return response
            calls = tuple(replace(call, arguments={}) for call in response.calls)
            said = [Message("assistant", response.text, tool_calls=calls)]
            for call in response.calls:
                refusal = await scope.operations.refuse(call, judgement.NOT_RUN)
                said.append(Message("tool", refusal.text, tool_call_id=call.id))
            said += [] if calls else [Message("user", _SHORTER)]
            request["input"] = ItemHelpers.input_to_new_input_list(request["input"]) + items.of_messages(said)
        raise ToolError(f"{judgement.TRIES} responses in a row were cut at the token limit of {self._name}. Raise it.")

    async def _request(self, scope: Scope, request: dict[str, Any], takes_text: bool) -> Response:
        operations, name = scope.operations, self._name
        key = str(access.at(self._wrapped, "_client.api_key") or access.at(self._wrapped, "api_key") or "")
        address = access.at(self._wrapped, "_client.base_url") or access.at(self._wrapped, "base_url")
        names = [f"openai:{name}", f"openai-chat:{name}", name]
        gate = models.gate(names, f"openai {name} {address} {key}", operations.runtime.model_limits)
        send = partial(self._send, scope, request)
        with redaction.hiding([key] if len(key) >= redaction.SHORTEST_MARKED_SECRET else []):
            if scope.path:
                return await operations.aside(scope.name("request"), send, gate)
            operations.standing = replace(operations.standing, takes_text=takes_text)
            return await operations.request(send, gate)

    async def _send(self, scope: Scope, request: dict[str, Any]) -> Response:
        entry, attempt = scope.entry, scope.operations.current_request()
        current.set(None)
        reading = responses.Reading(self._name, (lambda *_, **__: None) if scope.path else entry.turn.emit)
        try:
            response = await reading.read(self._wrapped, request, require_finish_reason=entry.require_finish_reason)
        finally:
            attempt.count(usage := with_cost(reading.tokens(), self._name, entry.harness.prices))
        vetting.check(scope, request, response)
        return replace(response, usage=usage, data=response.data | {"offered": offers.of(scope, request)})

    # The library asks these of a model before and after its requests.

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._wrapped.get_default_model_settings()

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> ModelSettings:
        return self._wrapped._get_request_settings(*args, **kwargs)  # noqa: SLF001

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self._wrapped, "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._wrapped._cleanup_on_run_end(owner)  # noqa: SLF001


class DurableProvider(ModelProvider):
    def __init__(self, wrapped: ModelProvider) -> None:
        self._wrapped = wrapped

    def get_model(self, model_name: str | None) -> Model:
        try:
            return DurableModel(self._wrapped.get_model(model_name))
        except openai.OpenAIError as error:  # such as for want of a key
            raise WrongSurroundings(redaction.error_text(error)) from error


def durable(model: Any) -> Any:
    """A name stays a name, since the library chooses default settings by it."""
    return DurableModel(model) if isinstance(model, Model) and not isinstance(model, DurableModel) else model


def without_retries(settings: Any) -> Any:
    """The harness's `retry=` and `timeout=` hold instead. The library's would leave a step running."""
    return (
        replace(settings, retry=None, timeout=None) if settings and (settings.retry or settings.timeout) else settings
    )
