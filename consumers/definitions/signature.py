"""A function's parameters as a JSON schema, and JSON arguments as a call of it."""

import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails, PydanticUndefined, core_schema

from perdure.consumers.definitions import callables
from perdure.consumers.definitions.context import Context
from perdure.state.common import codec, reading, redaction
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

_PYDANTICS_OWN_ERRORS = set(typing.get_args(core_schema.ErrorType)) - {"value_error", "assertion_error"}


class BadArguments(Exception):
    """The text says what is wrong, in words for a model or a person."""


class Signature:
    bound: Mapping[str, Any] = MappingProxyType({})
    """What the app has bound. No model sees it, and no caller can replace it."""
    omitted: Mapping[str, Any] = MappingProxyType({})
    """What a callback gets for an argument that a call lacks. Only an MCP tool's calls can lack one."""
    _private_defaults: Mapping[str, Any] = MappingProxyType({})
    """Those that are secrets or have no JSON form. They are left to the function, and shown nowhere."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters, self._declared, self.bound = callables.parameters_of(function, f"The tool {name}")
        callables.hide_bound(function)
        _check_kinds(function, parameters, name)
        hints = _hints(function, parameters, name)
        docstring = docstring_parser.parse(callables.docstring_of(function))
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self.description = (docstring.description or "").strip()
        self.context_parameter: str | None = None
        self._positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
        self._fields: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters:
            hint = hints.get(parameter.name, Any)
            if Context in (hint, *typing.get_args(hint)) or (parameter.name == "ctx" and hint is Any):
                self.context_parameter = parameter.name
            elif parameter.kind is not Parameter.VAR_KEYWORD:
                # Fields go by aliases, because pydantic reserves names such as `schema` and `_id`.
                self._fields[parameter.name] = field = f"field_{len(fields)}"
                fields[field] = self._field(parameter, hint, described.get(parameter.name))
        self._declared = [each for each in self._declared if each != self.context_parameter]
        self._declared_with_field = {p.name for p in parameters if isinstance(p.default, FieldInfo)}
        open_ended = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
        self.names = None if open_ended else tuple(self._declared)
        try:
            config = ConfigDict(extra="allow" if open_ended else "forbid")
            self._adapter: TypeAdapter[Any] = TypeAdapter(create_model(name, __config__=config, **fields))
            self.json_schema = self._adapter.json_schema(schema_generator=DiscreetSchema)
        except PydanticUserError as error:
            raise InvalidInput(
                f"The tool {name} has a parameter that JSON cannot express ({error.message.split('. ')[0]}). "
                "Use JSON types, pydantic models or dataclasses, and reach other objects through ctx.deps."
            ) from None
        for each in self._private_defaults:
            self.json_schema["properties"].get(each, {}).pop("default", None)
        self._takes_secrets = any(map(_names_a_secret, hints.values())) or _has_secrets(self.json_schema)

    def validate(self, arguments: Any) -> dict[str, Any]:
        """The values of a call, with those that a partial has bound by keyword, since callbacks may name them."""
        checked = validate(self._adapter, arguments, self._takes_secrets)
        fields, extra = self._fields, checked.model_extra
        values = {
            name: getattr(checked, fields[name]) if name in fields else self.bound[name] for name in self._declared
        }
        if extra and (fixed := extra.keys() & self.bound.keys()):
            raise BadArguments(f"{min(fixed)}: Extra inputs are not permitted")
        return extra | values if extra else values

    def public(self, values: dict[str, Any]) -> dict[str, Any]:
        """Without the bound values and the private defaults, which are the function's own."""
        if not self.bound and not self._private_defaults:
            return values
        own = self._private_defaults
        return {
            name: value
            for name, value in values.items()
            if name not in self.bound and not (name in own and value is own[name])
        }

    def arrange(self, values: dict[str, Any], context: Context | None) -> tuple[list[Any], dict[str, Any]]:
        if self.context_parameter is not None:
            values = values | {self.context_parameter: context}
        args = [values.pop(name) for name in self._positional]
        if not self.bound and not self._private_defaults:
            return args, values
        # Left to itself, such a parameter would get the `Field(...)` and not its default.
        return args, self.public(values) | {name: values[name] for name in self._declared_with_field & values.keys()}

    def _field(self, parameter: Parameter, hint: Any, description: str | None) -> tuple[Any, Any]:
        settings: dict[str, Any] = {"alias": parameter.name} | ({"description": description} if description else {})
        default = parameter.default
        if isinstance(default, FieldInfo):
            hint, default = Annotated[hint, default], default.default
        elif default is not Parameter.empty:
            settings["default"] = default
        if default is Parameter.empty or default is PydanticUndefined or default is None:
            return hint, Field(**settings)
        if _names_a_secret(hint):
            redaction.hide(default)
        if _names_a_secret(hint) or not _has_json_form(default):
            self._private_defaults = {**self._private_defaults, parameter.name: default}
            if settings.pop("default", None) is not None:
                settings["default_factory"] = lambda: default  # pydantic would copy a default
        return hint, Field(**settings)


class DiscreetSchema(GenerateJsonSchema):
    """Leaves out the defaults of secret fields, however deep they are. One may be written as plain text."""

    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}  # it has the repr

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        if found.get("default") is not None and _has_secrets(found):
            del found["default"]
        return found


def validate(adapter: TypeAdapter[Any], value: Any, has_secrets: bool = False) -> Any:
    """A validator's message may quote its input. Where that may be a secret, its texts are hidden."""

    def message(problem: ErrorDetails) -> str:
        quotes = has_secrets and problem["type"] not in _PYDANTICS_OWN_ERRORS
        return _without(problem["msg"][:4000], value) if quotes else problem["msg"]

    try:
        return reading.read(adapter, value)
    except ValidationError as error:
        raise BadArguments(reading.problems(error, message)) from None
    except Exception as error:
        raise BadArguments(_without(error_text(error), value) if has_secrets else error_text(error)) from None


def checked_object(arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        raise BadArguments("they must be one JSON object")
    try:
        return codec.plain_input(arguments, "the object")
    except InvalidInput as error:
        raise BadArguments(str(error).partition(": ")[0]) from None


def _without(message: str, value: Any) -> str:
    for text in sorted(set(redaction.texts_in(value, redaction.SHORTEST_MARKED_SECRET, 100)), key=len, reverse=True):
        message = message.replace(text, "***").replace(repr(text)[1:-1], "***")
    return message


def _has_secrets(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(map(_has_secrets, schema.values()))
    return isinstance(schema, list) and any(map(_has_secrets, schema))


def _names_a_secret(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    is_secret = isinstance(kind, type) and issubclass(kind, redaction.SECRETS)
    return is_secret or any(map(_names_a_secret, typing.get_args(hint)))


def _has_json_form(value: Any) -> bool:
    try:
        codec.plain_input(value, "")
    except InvalidInput:
        return False
    return True


def _check_kinds(function: Callable[..., Any], parameters: list[Parameter], name: str) -> None:
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise InvalidInput(
                f"The tool {name} takes *{parameter.name}: give it a list parameter instead. "
                "If it is a decorator's wrapper, give that @functools.wraps."
            )
    first = next(iter(parameters), None)
    owner = getattr(callables.layers(function)[-1], "__qualname__", "").rpartition(".")[0]
    if first and first.name in ("self", "cls") and owner and not owner.endswith("<locals>"):
        raise InvalidInput(
            f"The tool {name} is a method of {owner} with nothing bound to `{first.name}`: take it from an instance, "
            "or call it from a function of your own."
        )


def _hints(function: Callable[..., Any], parameters: list[Parameter], name: str) -> dict[str, Any]:
    """The open parameters' types only: the others, and the return type, may name what only a type checker sees."""
    annotations = {p.name: p.annotation for p in parameters if p.annotation is not Parameter.empty}
    scope = {"Context": Context} | callables.globals_of(function)
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__=annotations), scope, include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise InvalidInput(
            f"A parameter's type in the tool {name} cannot be found ({error}). Define it at the top of the module."
        ) from None
