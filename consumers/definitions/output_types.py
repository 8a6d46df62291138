"""An agent's `output_type` as the parameters of a tool, which every provider wants to be one object with fields."""

import inspect
from functools import lru_cache, partial
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from perdure.consumers.definitions.signature import DiscreetSchema
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

FIELD = "response"
_REFUSED_AT_THE_TOP = frozenset(("anyOf", "oneOf", "allOf", "not", "enum", "const"))


class Parameters(NamedTuple):
    schema: dict[str, Any]
    wrapped: bool
    """Whether the answer is the one field `FIELD`, as opposed to the whole object."""


def adapter_for(output_type: Any, agent: str) -> TypeAdapter[Any] | None:
    """None for text. A type may still name classes that are defined before the app is built."""
    if output_type is None or output_type is str:
        return None
    if isinstance(output_type, list | tuple | set | dict | str):
        raise _refusal(output_type, agent, "it is not a type. Write a choice as A | B, and a list as list[A]")
    # pydantic would call a function, in a step that may be repeated.
    if inspect.isroutine(output_type) or isinstance(output_type, partial):
        raise _refusal(output_type, agent, "it is a function. Make that a tool")
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output_type)
    except Exception as error:
        raise _refusal(output_type, agent, _cause(error)) from None
    if adapter.pydantic_complete:
        check(output_type, adapter, agent)
    return adapter


def check(output_type: Any, adapter: TypeAdapter[Any], agent: str) -> None:
    try:
        parameters_of(adapter)
    except Exception as error:
        raise _refusal(output_type, agent, _cause(error)) from None


@lru_cache(maxsize=1024)
def parameters_of(adapter: TypeAdapter[Any]) -> Parameters:
    schema = _with_items(adapter.json_schema(schema_generator=DiscreetSchema))
    top = with_top_in_place(schema)
    if top.get("type") == "object" and "properties" in top and not top.keys() & _REFUSED_AT_THE_TOP:
        return Parameters(top, wrapped=False)
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    wrapper = {"type": "object", "properties": {FIELD: schema}, "required": [FIELD], "additionalProperties": False}
    return Parameters(definitions | wrapper, wrapped=True)


def with_top_in_place(schema: dict[str, Any]) -> dict[str, Any]:
    """A recursive type's schema is only a reference to its definition."""
    top, seen = dict(schema), set[str]()
    while (name := top.get("$ref", "").removeprefix("#/$defs/")) in schema.get("$defs", {}).keys() - seen:
        seen.add(name)
        del top["$ref"]
        top = schema["$defs"][name] | top
    return top


def _with_items(schema: Any) -> Any:
    """OpenAI and Google refuse an array without `items`, which is how pydantic describes a tuple."""
    if not isinstance(schema, dict):
        return [_with_items(part) for part in schema] if isinstance(schema, list) else schema
    if schema.get("type") == "array" and "items" not in schema:
        kinds = list({repr(each): each for each in schema.get("prefixItems") or [{}]}.values())
        schema = schema | {"items": kinds[0] if len(kinds) == 1 else {"anyOf": kinds}}
    return {key: _with_items(part) for key, part in schema.items()}


def _cause(error: Exception) -> str:
    first_sentence = error_text(error, named=False).partition("\n")[0].partition(". ")[0].rstrip(".")
    return f"pydantic cannot describe it in JSON ({first_sentence[:300]}). Use JSON types, models or dataclasses"


def _refusal(output_type: Any, agent: str, why: str) -> InvalidInput:
    return InvalidInput(f"output_type= of {agent} is {checks.brief(output_type)}: {why}.")
