"""A script's arguments as Redis takes them, and its reply as it was declared. Only this reads a reply by position."""

import dataclasses
import operator
from collections.abc import Callable
from functools import cache
from inspect import signature
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic_core import from_json, to_json

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis

Decoder = Callable[[Any], Any]


def _token(given: str) -> str:
    return given or identifiers.new_token()


def _seconds(reply: int) -> float:
    return reply / 1000


# In a stub, the annotation converts the argument. Bytes travel beside the JSON, and Lua is given their place.
Seconds = Annotated[float, millis]
Hashed = Annotated[str, identifiers.opaque]
Content = Annotated[Any, codec.encode]
Inline = Annotated[Any, codec.encode_inline]
Token = Annotated[str, _token]
# In a reply, it converts what was read.
InSeconds = Annotated[float, _seconds]

_SCALARS, _LISTS = frozenset((str, int, float, bool)), frozenset((list, tuple, set))
_PLAIN: dict[Any, Decoder] = {
    None: lambda reply: None,
    NoneType: lambda reply: None,
    bool: bool,
    bytes: lambda reply: reply or b"",
    str: lambda reply: reply.decode() if reply else "",
    int: lambda reply: int(reply or 0),
}


def encode(named: dict[str, Any]) -> list[bytes]:
    """The named arguments as JSON, and then their payloads."""
    parts = [b""]
    header = _plain(named, parts)
    header["payloads"] = len(parts) - 1
    parts[0] = to_json(header)
    return parts


def _plain(value: Any, parts: list[bytes]) -> Any:
    kind = type(value)
    if kind is bytes:
        parts.append(value)
        return len(parts) - 1
    if kind in _LISTS:
        return [item if type(item) in _SCALARS else _plain(item, parts) for item in value]
    if kind is not dict and not hasattr(value, "fields"):
        return value
    plain = {}
    for name, item in (value if kind is dict else value.fields()).items():
        if item is not None:  # Lua would take null for true
            plain[name] = item if type(item) in _SCALARS else _plain(item, parts)
    return plain


def without_none(hint: Any) -> Any:
    if get_origin(hint) not in (Union, UnionType):
        return hint
    return next(each for each in get_args(hint) if each is not NoneType)


def converter(hint: Any) -> Decoder | None:
    return without_none(hint).__metadata__[0] if get_origin(without_none(hint)) is Annotated else None


def reply_fields(kind: type) -> dict[str, Any] | None:
    """In the order in which a script sends them. None for a class that is made from another reply, as `Lease` is."""
    hints = get_type_hints(kind, include_extras=True)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}
    return hints if issubclass(kind, tuple) else None


def source_of(kind: type) -> type:
    reply: type = signature(kind).parameters["reply"].annotation
    return reply


@cache
def decoder(hint: Any) -> Decoder:
    """A class is a list of its fields, a dict a list of keys and values, and a record its JSON."""
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        present = decoder(without_none(hint))
        return lambda reply: None if reply is None else present(reply)
    if convert := converter(hint):
        return convert
    if origin is Literal:
        return _PLAIN[str]
    if origin in (list, set):
        item, collect = decoder(get_args(hint)[0]), origin
        return lambda reply: collect(map(item, reply or ()))
    if origin is dict:
        key, value = map(decoder, get_args(hint))
        return lambda reply: dict(zip(map(key, reply[::2]), map(value, reply[1::2]), strict=True)) if reply else {}
    if hint in _PLAIN:
        return _PLAIN[hint]
    if is_typeddict(hint):
        return from_json
    if (fields := reply_fields(hint)) is None:
        source = decoder(source_of(hint))
        return lambda reply: hint(source(reply))
    if set(fields.values()) == {bytes}:  # a journal's entries, of which there are many
        return lambda reply: hint(*reply)
    decoders = list(map(decoder, fields.values()))
    return lambda reply: hint(*map(operator.call, decoders, reply))
