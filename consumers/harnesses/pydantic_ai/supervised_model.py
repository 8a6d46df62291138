"""A wrapped agent's model, whose library is held to the same rules as that of an `Agent`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from perdure.consumers.harnesses.pydantic_ai.sending import Sending
from perdure.consumers.llm.clients import streams
from perdure.consumers.llm.clients.supervision import supervised


class SupervisedModel(WrapperModel):
    def __init__(self, wrapped: Model, timeout: float, sending: Sending) -> None:
        super().__init__(wrapped)
        self._timeout, self._sending = timeout, sending

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        with supervised(self.wrapped, model_settings, self._timeout):
            return await super().request(messages, _without_retries(model_settings), model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncIterator[StreamedResponse]:
        with supervised(self.wrapped, model_settings, self._timeout):
            async with super().request_stream(
                messages, _without_retries(model_settings), model_request_parameters, run_context
            ) as stream:
                streams.correct(stream)
                try:
                    yield stream
                except BaseException:
                    with suppress(Exception):
                        self._sending.broken = stream.get()
                    raise


def _without_retries(settings: ModelSettings | None) -> ModelSettings:
    return (settings or ModelSettings()) | ModelSettings(max_retries=0)
