"""One streamed request to a model."""

from collections.abc import Callable
from contextlib import suppress

from pydantic_ai import messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters

from perdure.consumers.definitions.agent import Agent
from perdure.consumers.execution.deadlines import Deadline
from perdure.consumers.llm import finish_reasons
from perdure.consumers.llm.clients import streams
from perdure.consumers.llm.clients.stalls import StallWatch
from perdure.consumers.llm.clients.supervision import supervised
from perdure.consumers.llm.judgement import Ending, StreamBroken
from perdure.consumers.llm.models import AgentModel
from perdure.consumers.llm.pricing import usage_of
from perdure.state.model.usage import Usage


class ModelClient:
    """Makes an attempt's requests, and adds up their usage, whether or not they succeed."""

    def __init__(self, agent: Agent, model: AgentModel, deadline: Deadline) -> None:
        self.usage = Usage()
        self.ending: Ending = "whole"
        """Of the latest response."""
        self._agent, self._model, self._deadline = agent, model, deadline

    async def request(
        self,
        request: list[messages.ModelMessage],
        parameters: ModelRequestParameters,
        on_delta: Callable[[str, str | None], None],
        *,
        cached: bool = False,
    ) -> messages.ModelResponse:
        agent, model, deadline, stream, watch = self._agent, self._model, self._deadline, None, None
        settings = model.cached_settings if cached else model.settings
        try:
            with supervised(model.model, settings, agent.timeout) as traffic:
                watch = StallWatch(traffic, agent.stall_timeout, deadline)
                async with model_request_stream(
                    model.model, request, model_settings=settings, model_request_parameters=parameters
                ) as stream:
                    streams.correct(stream)
                    async for event in stream:
                        traffic.signs += 1
                        text, kind = delta_of(event)
                        if text:
                            on_delta(text, kind)
                    response = stream.get()
        except BaseException:
            with suppress(Exception):
                self._count(stream.get() if stream else None)
            if not deadline.expired():
                raise
            if watch and watch.stalled:
                raise StreamBroken(f"the model's stream stalled for {agent.stall_timeout:g} s") from None
            raise StreamBroken(f"the model request passed its deadline of {agent.timeout:g} s") from None
        finally:
            self.usage += Usage(requests=1)
            if watch:
                watch.stop()
        self._count(response)
        self.ending = finish_reasons.check(response, required=model.gives_reasons)
        return response

    def _count(self, response: messages.ModelResponse | None) -> None:
        if response is not None:
            self.usage += usage_of(response, self._agent.prices, self._model.model.model_name)


def delta_of(event: messages.ModelResponseStreamEvent) -> tuple[str, str | None]:
    """New text, and its kind. A call's arguments have none: they are evidence, and not for live readers."""
    match event:
        case (
            messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text))
            | messages.PartStartEvent(part=messages.TextPart(content=text))
        ):
            return text, "text"
        case (
            messages.PartDeltaEvent(delta=messages.ThinkingPartDelta(content_delta=thought))
            | messages.PartStartEvent(part=messages.ThinkingPart(content=thought))
        ):
            return thought or "", "thinking"
        case messages.PartDeltaEvent(delta=messages.ToolCallPartDelta(args_delta=str(arguments))):
            return arguments, None
        case messages.PartStartEvent(part=messages.ToolCallPart() as call):
            return f"\n{call.tool_name} {call.args or ''}", None
    return "", None
