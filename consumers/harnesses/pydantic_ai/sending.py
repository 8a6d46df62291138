"""What one try at a request shares with its model, which the library sets up out of the try's reach."""

import copy
from contextvars import ContextVar
from dataclasses import dataclass, field

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure.consumers.llm.conversation import Conversation


@dataclass
class Sending:
    failed_tries: int = 0
    refusals: list[Exception] = field(default_factory=list)
    """With which the provider broke off earlier streams of this request."""
    model_name: str | None = None
    """As it was asked for. The response may name another."""
    conversation: Conversation | None = None
    broken: ModelResponse | None = None
    """What had come when the stream failed."""

    def in_turn(self, model: Model) -> Model:
        """A `FallbackModel` takes a cut stream or an empty response for a success, so each try starts one model on."""
        if self.failed_tries and isinstance(model, FallbackModel):
            model, first = copy.copy(model), self.failed_tries % len(model.models)
            model.models = model.models[first:] + model.models[:first]
        elif isinstance(model, WrapperModel) and (wrapped := self.in_turn(model.wrapped)) is not model.wrapped:
            model = copy.copy(model)
            model.wrapped = wrapped
        return model


current_sending: ContextVar[Sending | None] = ContextVar("perdure_sending", default=None)
