"""Bind a call's values by name to the parameters of a tool's callback, such as its reconciler."""

import copy
import re
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, get_args

from perdure.consumers.definitions import callables
from perdure.consumers.definitions.context import Context
from perdure.state.common.errors import InvalidInput

_ALL_VALUES = ("arguments", "args")
_CONTEXT_AS_TEXT = re.compile(r"(perdure\.)?Context( \| None)?")


def is_context(parameter: Parameter) -> bool:
    return parameter.name == "ctx" or _is_typed_as_context(parameter)


def _is_typed_as_context(parameter: Parameter) -> bool:
    hint = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
    if isinstance(hint, str):
        return bool(_CONTEXT_AS_TEXT.fullmatch(hint))
    return hint is Context or get_args(hint) == (Context, type(None))


class CallbackBinding:
    def __init__(
        self,
        function: Callable[..., Any],
        names: Collection[str] | None,
        what: str,
        bound: Mapping[str, Any],
        omitted: Mapping[str, Any] | None = None,
    ) -> None:
        """`names` are the values that a call has, or None if it can have any. `bound` are the tool's bound values."""
        self.function, self._omitted = function, omitted or {}
        parameters = callables.parameters_of(function, what)
        callables.hide_bound(function)
        self._own_bound, self._tools_bound = parameters.bound, bound
        self._takes_rest = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.open)
        self._parameters = [p for p in parameters.open if p.kind not in callables.VARIADIC]
        for parameter in self._parameters:
            known = names is None or parameter.name in (*names, *bound, *_ALL_VALUES) or is_context(parameter)
            if not known and parameter.default is Parameter.empty:
                raise InvalidInput(
                    f"{what} has a parameter {parameter.name!r}, which nothing fills. "
                    f"Name it one of: {', '.join(['ctx', *(names or ()), 'arguments'])}."
                )

    def arrange(self, values: dict[str, Any], context: Context) -> tuple[list[Any], dict[str, Any]]:
        args = []
        kwargs = {name: values[name] for name in values if name not in self._own_bound} if self._takes_rest else {}
        for parameter in self._parameters:
            if parameter.name in values and not _is_typed_as_context(parameter):
                value = values[parameter.name]
            elif is_context(parameter):
                value = context
            elif parameter.name in self._omitted:
                has_own = parameter.default is not Parameter.empty
                value = parameter.default if has_own else copy.deepcopy(self._omitted[parameter.name])
            elif parameter.name in _ALL_VALUES:
                value = dict(values)
            elif parameter.name in self._tools_bound:
                value = self._tools_bound[parameter.name]
            elif parameter.kind is Parameter.POSITIONAL_ONLY and parameter.default is not Parameter.empty:
                value = parameter.default  # or the later ones would move up
            else:
                continue
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                kwargs.pop(parameter.name, None)
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return args, kwargs
