"""A function's parameters as a JSON schema, and JSON arguments as a call of it."""

import inspect
import typing
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from perdure.consumers.definitions.context import Context
from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

_PROBLEMS_SHOWN = 10


class BadArguments(Exception):
    """The text says what is wrong, in words for a model or a person."""


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        hints = _hints(function, parameters, name)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self.description = (docstring.description or "").strip()
        self.context_parameter: str | None = None
        self._positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters:
            hint = hints.get(parameter.name, Any)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise InvalidInput(f"The tool {name} takes *{parameter.name}: give it a list parameter instead.")
            if Context in (hint, *typing.get_args(hint)) or (parameter.name == "ctx" and hint is Any):
                self.context_parameter = parameter.name
            elif parameter.kind is not Parameter.VAR_KEYWORD:
                # Fields go by aliases, because pydantic reserves names such as `schema` and `_id`.
                field = f"field_{len(fields)}"
                self._names[field] = parameter.name
                fields[field] = _field(parameter, hint, described.get(parameter.name))
        open_ended = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
        self.names = None if open_ended else tuple(self._names.values())
        try:
            config = ConfigDict(extra="allow" if open_ended else "forbid")
            self._adapter: TypeAdapter[Any] = TypeAdapter(create_model(name, __config__=config, **fields))
            self.json_schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise InvalidInput(
                f"The tool {name} has a parameter that JSON cannot express ({error.message.split('. ')[0]}). "
                "Use JSON types, pydantic models or dataclasses, and reach other objects through ctx.deps."
            ) from None

    def validate(self, arguments: Any) -> dict[str, Any]:
        checked = validate(self._adapter, arguments)
        values = {name: getattr(checked, field) for field, name in self._names.items()}
        return checked.model_extra | values if checked.model_extra else values

    def arrange(self, values: dict[str, Any], context: Context | None) -> tuple[list[Any], dict[str, Any]]:
        if self.context_parameter is not None:
            values = values | {self.context_parameter: context}
        return [values.pop(name) for name in self._positional], values


def validate(adapter: TypeAdapter[Any], value: Any) -> Any:
    """Check JSON data as JSON, so that strict models take a date as text."""
    try:
        try:
            return adapter.validate_json(codec.to_json(value))
        except ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":
                raise
        return adapter.validate_python(value)  # pydantic's parser refuses lone surrogates
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:_PROBLEMS_SHOWN]
        described = (f"{'.'.join(map(str, p['loc']))[:200] or 'the value'}: {p['msg'][:500]}" for p in problems)
        raise BadArguments("; ".join(described)) from None
    except Exception as error:
        raise BadArguments(error_text(error)) from None


def _field(parameter: Parameter, hint: Any, description: str | None) -> tuple[Any, Any]:
    settings: dict[str, Any] = {"alias": parameter.name} | ({"description": description} if description else {})
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default], Field(**settings)
    if parameter.default is not Parameter.empty:
        settings["default"] = parameter.default
    return hint, Field(**settings)


def _hints(function: Callable[..., Any], parameters: list[Parameter], name: str) -> dict[str, Any]:
    """The parameters' types only: the return type may name something that only a type checker sees."""
    annotations = {p.name: p.annotation for p in parameters if p.annotation is not Parameter.empty}
    inner = inspect.unwrap(getattr(function, "func", function))
    scope = {"Context": Context} | getattr(inner, "__globals__", {})
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__=annotations), scope, include_extras=True)
    except NameError as error:
        raise InvalidInput(
            f"A parameter's type in the tool {name} cannot be found ({error}). Define it at the top of the module."
        ) from None
