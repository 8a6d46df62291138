"""`returns=`: a stored result, read as a value of a type."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from perdure.state.common import checks, reading
from perdure.state.common.errors import InvalidInput, InvalidResult
from perdure.state.common.redaction import error_text

Reader = Callable[[Any, str], Any]
"""From the stored value, and what it is in words."""

# Not for other types: unions are equal in any order, though the order decides which member is chosen.
_of_class = lru_cache(maxsize=256)(TypeAdapter)


def reader(returns: Any) -> Reader:
    """Make it before the call that gives the result, so that a bad type is refused before anything has acted."""
    if returns is None:
        return lambda value, _: value
    adapter = _adapter(returns)

    def read(value: Any, what: str) -> Any:
        try:
            return reading.read(adapter, value)
        except Exception as error:
            why = reading.problems(error) if isinstance(error, ValidationError) else error_text(error)
            raise InvalidResult(f"{what} does not fit returns={_name(returns)}: {why}", value) from None

    return read


def _adapter(returns: Any) -> TypeAdapter[Any]:
    advice = "Pass a type such as Order, list[Order] or Order | None"
    if isinstance(returns, list | tuple | set | dict | str) or inspect.isroutine(returns):
        raise InvalidInput(f"returns= is {checks.brief(returns)}, which is not a type. {advice}.")
    try:
        adapter: TypeAdapter[Any] = (_of_class if isinstance(returns, type) else TypeAdapter)(returns)
        adapter.rebuild()
    except Exception as error:
        why = error_text(error, named=False).partition("\n")[0].partition(". ")[0][:300]
        raise InvalidInput(f"returns={_name(returns)} cannot be read from JSON ({why}). {advice}.") from None
    return adapter


def _name(returns: Any) -> str:
    return returns.__name__ if isinstance(returns, type) else repr(returns)[:200]
