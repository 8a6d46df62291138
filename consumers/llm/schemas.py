"""Keeps a tool's parameters an object for the models whose schemas pydantic-ai writes out in place, such as Llama's.

With a recursive type it leaves them only a reference at the top, and providers ask for `"type": "object"` there.
"""

import copy
from functools import cache
from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure.consumers.definitions.output_types import with_top_in_place


def with_object_schemas(model: Model) -> Model:
    """The model itself, or a copy."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [with_object_schemas(each) for each in model.models]
    elif isinstance(model, WrapperModel):
        model = copy.copy(model)
        model.wrapped = with_object_schemas(model.wrapped)
    elif (kind := model.profile.get("json_schema_transformer")) and kind({}, strict=None).prefer_inlined_defs:
        model = copy.copy(model)
        vars(model)["profile"] = {**model.profile, "json_schema_transformer": _mended(kind)}  # a cached property
    return model


@cache
def _mended(transformer: Any) -> Any:
    class Mended(transformer):  # type: ignore[misc]
        def walk(self) -> dict[str, Any]:
            return with_top_in_place(super().walk())

    return Mended
