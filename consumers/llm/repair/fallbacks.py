"""Repair for each model of a `FallbackModel`, since which of them serves a request is not known beforehand."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure.consumers.llm.repair.messages import Repair
from perdure.consumers.llm.repair.rules import Rules


def repairing(model: Model, settings: Mapping[str, Any] | None = None, *, inside: bool = False) -> Model:
    """The model itself, or a copy if it holds a `FallbackModel`."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [repairing(each, settings, inside=True) for each in model.models]
    elif isinstance(model, WrapperModel):
        if (wrapped := repairing(model.wrapped, settings, inside=inside)) is not model.wrapped:
            model = copy.copy(model)
            model.wrapped = wrapped
    elif inside:
        return _Repairing(model, Rules(model, settings))
    return model


class _Repairing(WrapperModel):
    def __init__(self, wrapped: Model, rules: Rules) -> None:
        super().__init__(wrapped)
        self._rules = rules

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        tools = model_request_parameters.tool_defs if model_request_parameters else ()
        return super().prepare_messages(Repair(self._rules, tools).of(messages), model_request_parameters)
