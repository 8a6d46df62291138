"""Bind a call's values by name to the parameters of a tool's callback, such as its reconciler."""

import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.state.common.errors import InvalidInput

_ALL_VALUES = ("arguments", "args")


def is_context(parameter: Parameter) -> bool:
    return parameter.name == "ctx" or parameter.annotation in (Context, "Context")


class CallbackBinding:
    def __init__(self, function: Callable[..., Any], names: Collection[str] | None, what: str) -> None:
        """`names` are the values that a call has, or None if it can have any."""
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._takes_rest = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
        self._parameters = [p for p in parameters if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
        for parameter in self._parameters:
            known = names is None or parameter.name in (*names, *_ALL_VALUES) or is_context(parameter)
            if not known and parameter.default is Parameter.empty:
                raise InvalidInput(
                    f"{what} has a parameter {parameter.name!r}, which nothing fills. "
                    f"Name it one of: {', '.join(['ctx', *(names or ()), 'arguments'])}."
                )

    def arrange(self, values: dict[str, Any], context: Context) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [], dict(values) if self._takes_rest else {}
        for parameter in self._parameters:
            if parameter.name in values:
                value = values[parameter.name]
            elif is_context(parameter):
                value = context
            elif parameter.name in _ALL_VALUES:
                value = dict(values)
            else:
                continue
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                kwargs.pop(parameter.name, None)
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return args, kwargs
