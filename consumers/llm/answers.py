"""An agent's answer: the tool through which a model gives an `output_type`, and reading what it gave."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_ai.tools import ToolDefinition

from perdure.consumers.definitions.agent import OUTPUT_TOOL, Agent
from perdure.consumers.definitions.output_types import FIELD, parameters_of
from perdure.consumers.definitions.signature import BadArguments, checked_object, validate
from perdure.state.common import codec
from perdure.state.common.redaction import error_text
from perdure.state.model.exchanges import parse_arguments


def output_tool(agent: Agent) -> ToolDefinition:
    assert agent.output_adapter is not None
    return ToolDefinition(
        name=OUTPUT_TOOL,
        description="Give the final answer. Call it alone, once all other work is done.",
        parameters_json_schema=parameters_of(agent.output_adapter).schema,
        kind="output",
    )


def read_text(agent: Agent, text: str, marker: dict[str, Any]) -> None:
    if agent.output_adapter is None:
        marker["answer"] = text
        return
    # Servers that ignore a forced tool choice often give the right JSON as text.
    for arguments in _readings(text.strip(), parameters_of(agent.output_adapter).wrapped):
        with suppress(BadArguments):
            marker["answer"] = answer_of(agent, arguments)
            return
    marker["correction"] = f"Give your answer by calling the {OUTPUT_TOOL} tool."


def _readings(text: str, wrapped: bool) -> list[Any]:
    """The arguments that a text may stand for: itself as JSON, or the answer alone, as JSON or as it is."""
    if not (bare := text.strip("`").removeprefix("json").strip()):
        return []
    data = parse_arguments(bare)
    if not wrapped:
        return [data]
    return [{FIELD: text}] if data == bare else [data, {FIELD: data}, {FIELD: text}]


def answer_of(agent: Agent, arguments: Any) -> Any:
    assert agent.output_adapter is not None
    try:
        return codec.plain_result(_read(agent.output_adapter, checked_object(arguments)), agent.name)[0]
    except BadArguments as problem:
        raise BadArguments(f"The arguments for {OUTPUT_TOOL} are not valid: {problem}") from None


def _read(adapter: TypeAdapter[Any], arguments: dict[str, Any]) -> Any:
    if not parameters_of(adapter).wrapped:
        return _object(adapter, arguments)
    if arguments.keys() != {FIELD}:
        raise BadArguments(f'they must have the one field "{FIELD}", which holds the answer')
    given = arguments[FIELD]
    try:
        return _value(adapter, given)
    except BadArguments:
        # Some models write a list or an object as JSON inside a string.
        if not (isinstance(given, str) and given.lstrip().startswith(("[", "{"))):
            raise
    return _value(adapter, checked_object({FIELD: parse_arguments(given)})[FIELD])


def _object(adapter: TypeAdapter[Any], given: dict[str, Any]) -> Any:
    """A type whose fields all have defaults takes any object, such as {"error": "…"}, for an empty answer."""
    value, schema = _value(adapter, given), parameters_of(adapter).schema
    fields = schema["properties"]
    is_read = given.keys() & fields or schema.get("additionalProperties") or getattr(value, "model_fields_set", None)
    if given and fields and not (is_read or schema.get("required")):
        raise BadArguments(f"they have none of the answer's fields: {', '.join(fields)[:1000]}")
    return value


def _value(adapter: TypeAdapter[Any], given: Any) -> Any:
    value = validate(adapter, given)
    if isinstance(value, BaseModel):
        return value  # it knows its own JSON form. Other values' aliases and serializers are in their type
    try:
        return adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
    except ValueError as error:  # the items of an Iterable are checked only now
        raise BadArguments(error_text(error, named=False)[:1000]) from None
