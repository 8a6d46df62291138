"""Build typed values from JSON data."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticSerializationError, to_json, to_jsonable_python

from perdure.state.common.redaction import redact
from perdure.state.common.structure import SEQUENCES, SETS, dump, fields_of, is_record

_PROBLEMS_SHOWN = 10


def read(adapter: TypeAdapter[Any], plain: Any, *, by_name: bool | None = None) -> Any:
    """A dataclass's field with init=False may be given, if its value is what the class makes of the others."""
    try:
        return _validate(adapter, plain, by_name)
    except ValidationError as error:
        places = [each["loc"] for each in error.errors() if each["type"] == "unexpected_keyword_argument"]
        if not places:
            raise
        rest = json.loads(dump(plain))
        with suppress(ValidationError, LookupError, PydanticSerializationError):
            given = {(place[-1], dump(_pop(rest, place))) for place in places}
            if given <= set(_derived_fields(value := _validate(adapter, rest, by_name))):
                return value
        raise


def problems(error: ValidationError, hide: Callable[[ErrorDetails], str] = lambda each: each["msg"]) -> str:
    """Where the value is wrong and how, without the value. `hide` gives a problem's message."""
    listed = error.errors(include_url=False)[:_PROBLEMS_SHOWN]
    return redact(
        "; ".join(f"{'.'.join(map(str, each['loc']))[:200] or 'the value'}: {hide(each)[:500]}" for each in listed)
    )


def _pop(data: Any, place: tuple[int | str, ...]) -> Any:
    for name in place[:-1]:
        with suppress(LookupError, TypeError):  # it names a member of a union
            data = data[name]
    return data.pop(place[-1])


def _derived_fields(value: Any) -> Iterator[tuple[str, str]]:
    if is_record(value):
        fields = fields_of(value)
        for field in () if isinstance(value, BaseModel) else dataclasses.fields(value):
            if not field.init and field.name in fields:
                yield field.name, dump(to_jsonable_python(fields[field.name]))
        value = fields
    if isinstance(value, (Mapping, *SEQUENCES, *SETS)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _derived_fields(part)


def _validate(adapter: TypeAdapter[Any], plain: Any, by_name: bool | None) -> Any:
    """As JSON, so that strict models take a date as text."""
    try:
        return adapter.validate_json(to_json(plain), by_name=by_name)
    except PydanticSerializationError:
        pass
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    # pydantic's JSON has no lone surrogates, and no deep nesting.
    return adapter.validate_python(plain, by_name=by_name)
