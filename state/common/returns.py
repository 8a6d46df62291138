"""`returns=`: a stored result, read as a value of a type."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, RootModel, TypeAdapter, ValidationError, create_model

from perdure.state.common import checks, reading
from perdure.state.common.errors import InvalidInput, InvalidResult
from perdure.state.common.redaction import error_text

Reader = Callable[[Any, str], Any]
"""From the stored value, and what it is in words."""


class _Stored(RootModel[Any]):
    model_config = ConfigDict(val_json_bytes="base64")


def reader(returns: Any) -> Reader:
    """Make it before the call that gives the result, so that a bad type is refused before anything has acted."""
    if returns is None:
        return lambda value, _: value
    adapter = _adapter(returns)

    def read(value: Any, what: str) -> Any:
        try:
            if _has_files(value):  # a file has its bytes already, which are no JSON
                typed = adapter.validate_python(value, strict=False, by_name=True).root
            else:
                typed = reading.read(adapter, value, by_name=True).root
        except Exception as error:
            why = reading.problems(error) if isinstance(error, ValidationError) else error_text(error)
            raise InvalidResult(f"{what} does not fit returns={_name(returns)}: {why}", value) from None
        if field := next(_unread_fields(typed, value), None):
            raise InvalidResult(
                f"{what} does not fit returns={_name(returns)}: {field} is stored under an alias that works one way. "
                "Use alias=, or give it the same validation_alias=.",
                value,
            )
        return typed

    return read


def _has_files(stored: Any) -> bool:
    if isinstance(stored, dict | list):
        return any(map(_has_files, stored.values() if isinstance(stored, dict) else stored))
    return dataclasses.is_dataclass(stored)


def _unread_fields(typed: Any, stored: Any) -> Iterator[str]:
    """Those that have taken their default, although a value is stored for them."""
    if isinstance(typed, BaseModel) and not isinstance(typed, RootModel) and isinstance(stored, dict):
        for name, field in type(typed).model_fields.items():
            if (key := field.serialization_alias or name) in stored:
                if name not in typed.model_fields_set:
                    yield f"{type(typed).__name__}.{name}"
                yield from _unread_fields(getattr(typed, name), stored[key])
    elif isinstance(typed, list | tuple) and isinstance(stored, list):
        yield from (name for pair in zip(typed, stored, strict=False) for name in _unread_fields(*pair))
    elif isinstance(typed, Mapping) and isinstance(stored, dict):
        yield from (name for key, part in typed.items() for name in _unread_fields(part, stored.get(key)))


def _new_adapter(returns: Any) -> TypeAdapter[Any]:
    """The model around the type says how results store bytes."""
    return TypeAdapter(create_model("Result", __base__=_Stored, root=(returns, ...)))


# Not for other types: unions are equal in any order, though the order decides which member is chosen.
_of_class = lru_cache(maxsize=256)(_new_adapter)


def _adapter(returns: Any) -> TypeAdapter[Any]:
    advice = "Pass a type such as Order, list[Order] or Order | None"
    if isinstance(returns, list | tuple | set | dict | str) or inspect.isroutine(returns):
        raise InvalidInput(f"returns= is {checks.brief(returns)}, which is not a type. {advice}.")
    try:
        adapter: TypeAdapter[Any] = (_of_class if isinstance(returns, type) else _new_adapter)(returns)
        adapter.rebuild()
    except Exception as error:
        why = error_text(error, named=False).partition("\n")[0].partition(". ")[0][:300]
        raise InvalidInput(f"returns={_name(returns)} cannot be read from JSON ({why}). {advice}.") from None
    return adapter


def _name(returns: Any) -> str:
    return returns.__name__ if isinstance(returns, type) else repr(returns)[:200]
