"""A wrapped agent's model, whose conversation is repaired as that of an `Agent` is."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from perdure.consumers.harnesses.pydantic_ai.sending import Sending
from perdure.consumers.llm.conversation import Conversation
from perdure.consumers.llm.repair.fallbacks import repairing
from perdure.consumers.llm.repair.messages import Repair, with_results_joined
from perdure.consumers.llm.repair.rules import Rules

_Reply = TypeVar("_Reply", ModelResponse, StreamedResponse)


class RepairingModel(WrapperModel):
    """The agent's own history, which its tools and hooks see, stays as it was said."""

    def __init__(self, wrapped: Model, sending: Sending) -> None:
        super().__init__(wrapped)
        self._sending = sending

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        def send(model: Model, sent: list[ModelMessage]) -> Awaitable[ModelResponse]:
            return model.request(sent, model_settings, model_request_parameters)

        return await self._repaired(send, messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncIterator[StreamedResponse]:
        def send(model: Model, sent: list[ModelMessage]) -> Awaitable[StreamedResponse]:
            opening = model.request_stream(sent, model_settings, model_request_parameters, run_context)
            return stack.enter_async_context(opening)

        async with AsyncExitStack() as stack:
            yield await self._repaired(send, messages, model_settings, model_request_parameters)

    async def _repaired(
        self,
        send: Callable[[Model, list[ModelMessage]], Awaitable[_Reply]],
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> _Reply:
        model = repairing(self._sending.in_turn(self.wrapped), settings)
        repair = Repair(Rules(self.wrapped, settings), parameters.tool_defs)
        conversation = Conversation(with_results_joined(messages), repair)
        for refusal in self._sending.refusals:
            conversation.messages()  # what can be left out is known from what was sent
            conversation.leave_out_refused(refusal)
        while True:
            try:
                reply = await send(model, conversation.messages())
            except Exception as error:
                if not conversation.leave_out_refused(error):
                    raise
            else:
                reply.metadata = conversation.noting_refusal(reply.metadata)
                self._sending.conversation = conversation
                return reply
