"""One attempt at a model request."""

import asyncio

from perdure.consumers.models import AgentModel  # first, because it quietens pydantic-ai

# isort: split
from pydantic_ai import messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ContentFilterError

from perdure.consumers import conversation, model_errors, probe
from perdure.consumers.agent import Agent
from perdure.consumers.decide import decide
from perdure.consumers.model_errors import StreamBroken
from perdure.consumers.output import Output
from perdure.consumers.runtime import Runtime
from perdure.state.errors import CorruptData
from perdure.state.history import History
from perdure.state.leases import Lease
from perdure.state.outcomes import Fail, Outcome


class ModelAttempt:
    def __init__(self, runtime: Runtime, lease: Lease, agent: Agent) -> None:
        self.runtime = runtime
        self.lease = lease
        self.agent = agent
        self.turn = int(lease.step)
        self.output = Output(runtime.outputs, lease)

    async def run(self) -> Outcome:
        agent = self.agent
        if self.turn > agent.max_turns:
            return Fail(
                "failed",
                f"{agent.name} gave no answer within max_turns={agent.max_turns}. Raise it, and retry the run.",
            )
        started = asyncio.get_running_loop().time()
        request = self._messages(await self.runtime.histories.load(self.lease.session))
        probe.at("call", self.lease)
        try:
            response = await self._request(request, started + agent.timeout)
        except Exception as error:
            return model_errors.outcome_of(error, agent.retry, self.lease.failures, self.output.text)
        finally:
            self.output.close()
        return decide(agent, self.turn, conversation.to_data(response), self.lease.context().get("queue"))

    def _messages(self, history: History) -> list[messages.ModelMessage]:
        run = self.lease.run
        if run in history.damage:
            raise CorruptData(history.damage[run])
        turns = history.started[run].turns if run in history.started else None
        if turns is None or len(turns) != self.turn - 1 or (turns and len(turns[-1].results) != len(turns[-1].calls())):
            raise CorruptData("journal entries of this run are missing")
        try:
            return conversation.to_messages(history, run, self.agent.instructions)
        except ValueError:
            raise CorruptData("a model response in the journal cannot be read") from None

    async def _request(self, request: list[messages.ModelMessage], deadline: float) -> messages.ModelResponse:
        loop, agent = asyncio.get_running_loop(), self.agent
        models = self.runtime.models
        model = models.get(agent.name) or models.setdefault(agent.name, AgentModel(agent))
        try:
            async with (
                asyncio.timeout_at(min(loop.time() + agent.stall_timeout, deadline)) as limit,
                model_request_stream(
                    model.model, request, model_settings=model.settings, model_request_parameters=model.parameters
                ) as stream,
            ):
                async for event in stream:
                    limit.reschedule(min(loop.time() + agent.stall_timeout, deadline))
                    if text := _new_text(event):
                        self.output.write(text, urgent=False)
                        probe.at("stream", self.lease)
                response = stream.get()
        except TimeoutError:
            if not limit.expired():
                raise
            if limit.when() == deadline:
                raise StreamBroken(f"the model request passed its deadline of {agent.timeout:g} s") from None
            raise StreamBroken(f"the model's stream stalled for {agent.stall_timeout:g} s") from None
        if response.finish_reason == "content_filter":
            raise ContentFilterError(f"the provider's content filter stopped the response: {response.provider_details}")
        if response.state != "complete" or response.finish_reason == "error":
            raise StreamBroken("the model's stream ended before its response did")
        return response


def _new_text(event: messages.ModelResponseStreamEvent) -> str:
    if isinstance(event, messages.PartDeltaEvent):
        if isinstance(event.delta, messages.TextPartDelta):
            return event.delta.content_delta
        if isinstance(event.delta, messages.ToolCallPartDelta) and isinstance(event.delta.args_delta, str):
            return event.delta.args_delta
    elif isinstance(event, messages.PartStartEvent):
        if isinstance(event.part, messages.TextPart):
            return event.part.content
        if isinstance(event.part, messages.ToolCallPart):
            return f"\n{event.part.tool_name} {event.part.args or ''}"
    return ""
