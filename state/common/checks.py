"""Checks of the names, durations and counts that users pass in."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import is_secret_name, redact

Duration = float | timedelta

DEFAULT_QUEUE = "default"
PARKED_QUEUE = "parked"
MAX_SECONDS = 100 * 365 * 86400
MAX_TEXT_CHARS = 1_000_000

_SHOWN_WHOLE = (type(None), Number, date, time, timedelta, PurePath, Enum, type)
_NAME_CHARS, _CHARS_SEARCHED, _ITEMS_SHOWN = 78, 4000, 40
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def brief(value: object) -> str:
    """Show a value in an error message, however long it is, and without its secrets."""
    if type(value) is str and len(value) <= _NAME_CHARS and value.isprintable():
        return repr(value)[:80]  # most are names, on the hot path. `redact` can still find a secret that is whole
    shown = _shown(value, 2)
    return shown if len(shown) <= 80 else shown[:77] + "..."


def _shown(value: object, depth: int) -> str:
    if isinstance(value, str):
        return repr(redact(value[:_CHARS_SEARCHED])[:80])
    if isinstance(value, _SHOWN_WHOLE):
        return "<a very large int>" if isinstance(value, int) and value.bit_length() > 1000 else redact(repr(value))
    if isinstance(value, Mapping) and depth:
        items = islice(value.items(), _ITEMS_SHOWN)
        pairs = (f"{_shown(k, 0)}: {'***' if is_secret_name(k) else _shown(v, depth - 1)}" for k, v in items)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple | set | frozenset) and depth:
        ends = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
        return ends[0] + ", ".join(_shown(item, depth - 1) for item in islice(value, _ITEMS_SHOWN)) + ends[1]
    # Any other repr may show what the object holds, as a partial's shows its bound values.
    while isinstance(value, partial):
        value = value.func
    kind = "function" if isinstance(value, FunctionType | MethodType) else type(value).__name__
    is_ours = type(value).__module__.startswith("perdure.")
    name = getattr(value, "name" if is_ours else "__name__", None) if is_ours or callable(value) else None
    return f"<{kind} {name}>" if isinstance(name, str) else f"<{kind}>"


def is_name(value: str) -> bool:
    return bool(_NAME.fullmatch(value))


def name(value: object, what: str) -> str:
    if not isinstance(value, str) or not is_name(value):
        raise InvalidInput(f"{what} {brief(value)} is not valid: use 1 to 64 letters, digits, '_' or '-'.")
    return value


def queue(value: object) -> str:
    if value == PARKED_QUEUE:
        raise InvalidInput("The queue 'parked' is the dead-letter queue: choose another name.")
    return name(value, "The queue name")


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be text, not {type(value).__name__}: pass a str.")
    if len(value) > MAX_TEXT_CHARS:
        raise InvalidInput(f"{what} has {len(value):,} characters: use at most {MAX_TEXT_CHARS:,}.")
    return value


def seconds(value: object, what: str, *, positive: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidInput(f"{what} is {brief(value)}: pass a number of seconds or a timedelta.")
    if not 0 <= value <= MAX_SECONDS or (positive and value == 0):
        least = "more than 0 seconds" if positive else "0 seconds or more"
        raise InvalidInput(f"{what} is {brief(value)}: pass {least}, and at most 100 years.")
    return float(value)


def timestamp(value: object, what: str) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidInput(f"{what} is {brief(value)}: pass a datetime with a time zone, such as datetime.now(UTC).")
    if value.year > 2200:
        raise InvalidInput(f"{what} is in the year {value.year}: pass a time no later than 2200.")
    return value.timestamp()


def moment(value: object, what: str) -> tuple[float | None, float | None]:
    """A duration or a datetime, as seconds from now or seconds since the epoch."""
    if value is None:
        return None, None
    return (None, timestamp(value, what)) if isinstance(value, datetime) else (seconds(value, what), None)


def count(value: object, what: str, *, most: int = 1_000_000) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise InvalidInput(f"{what} is {brief(value)}: pass a whole number from 1 to {most:,}.")
    return value


def choice(value: object, what: str, options: tuple[str, ...]) -> None:
    if value not in options:
        raise InvalidInput(f"{what} is {brief(value)}: pass {' or '.join(map(repr, options))}.")


def known_names(given: Mapping[str, object], kind: type, refusal: str) -> None:
    """Refuse a keyword that the TypedDict `kind` does not have."""
    if unknown := given.keys() - kind.__annotations__.keys():
        raise InvalidInput(f"{refusal} {min(unknown)!r}. Use {', '.join(kind.__annotations__)}.")


def millis(duration: float) -> int:
    return math.ceil(duration * 1000)


def optional_text(value: object, what: str) -> str | None:
    return None if value is None else text(value, what)


def several(value: object, what: str, *, most: int = 100_000) -> list[Any]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise InvalidInput(f"{what} is {brief(value)}: pass a list.")
    if len(items := list(islice(value, most + 1))) > most:
        raise InvalidInput(f"{what} has more than {most:,} items: split them up.")
    return items
