"""Refuse a model or a dataclass that its own class would not build again from its JSON."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from perdure.state.common.comparison import matches
from perdure.state.common.reading import read
from perdure.state.common.structure import SCALARS, SEQUENCES, Refused, fields_of, is_record, parts, unrooted

_FIX = "make it survive a round trip through JSON, or pass the data in a dict"
_LEFT_OUT = "a field that is left out of its model's JSON"
_ERRORS_OF_SHAPE = ("missing", "missing_argument", "extra_forbidden", "unexpected_keyword_argument")
_UNKNOWN: Any = object()


class _Changed(Refused):
    """The JSON holds the value, and a validator makes another of it."""


def check(record: Any, dumped: Any, flatten: Callable[[Any], Any], *, is_document: bool) -> None:
    """`flatten` gives a part's JSON form outside a model, or refuses it.

    A tool edits a document in place and has acted by now, so its validators and its excluded fields are let be.
    """
    lenient = _Comparison(flatten, validators_may_change=True, may_exclude=is_document)
    kind: type = type(record)
    if (adapter := _adapter(kind)) is None:
        return
    try:
        back = read(adapter, dumped)
    except Exception as error:
        lenient.compare(record, dumped, _UNKNOWN)  # a lossy part is the likelier cause
        if refusal := _unreadable(record, error):
            raise refusal from None
        return
    try:
        (lenient if is_document else _Comparison(flatten)).compare(record, dumped, back)
    except _Changed:
        # A validator may tidy what was assigned after construction. One that changes its own output may not.
        if not _is_settled(adapter, back):
            raise
        lenient.compare(record, dumped, back)


@lru_cache(maxsize=1024)
def _adapter(kind: type) -> TypeAdapter[Any] | None:
    """None for a dataclass that pydantic cannot build, and that can therefore only be received as a dict."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
    except PydanticUserError:
        return None
    return adapter if adapter.pydantic_complete else None


def _is_settled(adapter: TypeAdapter[Any], value: Any) -> bool:
    try:
        once = adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        return matches(once, adapter.dump_python(read(adapter, once), mode="json", by_alias=True, warnings=False))
    except Exception:
        return False


def _unreadable(record: Any, error: Exception) -> Refused | None:
    """Neither a validator's message nor the input is shown, because either may hold a secret."""
    problem = f"a value that {type(record).__name__} cannot read back"
    if not isinstance(error, ValidationError):
        return Refused(f"{problem} ({type(error).__name__})", _FIX)
    for each in error.errors(include_url=False):
        # What never fitted its annotation, as in `name: str = None`, is sent as it is. Its receiver judges it.
        unchecked = each["input"] is None or not hasattr(record, "__pydantic_validator__")
        if each["type"] in _ERRORS_OF_SHAPE or not unchecked:
            return Refused(f"{problem} ({each['type']})", _FIX).under(*each["loc"])
    return None


@dataclasses.dataclass
class _Comparison:
    """Walks what was sent, its JSON and what was read back, side by side."""

    flatten: Callable[[Any], Any]
    validators_may_change: bool = False
    may_exclude: bool = False

    def compare(self, sent: Any, dumped: Any, back: Any, was_read: bool = True) -> None:
        if type(sent) in SCALARS and type(sent) is type(back) and (sent == back or (sent != sent and back != back)):
            return
        if back is not _UNKNOWN and is_record(sent):
            if dumped is _UNKNOWN and not is_record(back):
                raise Refused(_LEFT_OUT, _FIX)
            if _is_json(back, dumped):
                back = _UNKNOWN  # a place with no type gets the JSON, as a parameter with no type does
                if not matches(dumped, self.flatten(sent)):
                    raise Refused("a value that its serializer changes", _FIX)
            elif _origin(sent) is not _origin(back):
                fix = "name its class in the field's type, and tell a union's classes apart with a Literal field"
                raise Refused(f"a {type(sent).__name__} that would arrive as a {type(back).__name__}", fix)
        sent, back = unrooted(sent), unrooted(back)
        if is_record(sent) and (back is _UNKNOWN or is_record(back)):
            self._compare_records(sent, dumped, back, was_read)
        elif (found := parts(sent, dumped)) and (others := _counterparts(sent, dumped, back)) is not None:
            for (name, part, key), other in zip(found, others, strict=True):
                try:
                    self.compare(part, dumped[key], other, was_read)
                except Refused as refusal:
                    raise refusal.under(key if isinstance(dumped, dict) else name) from None
        elif not _is_same(sent, back):
            self._judge_difference(sent, dumped, back, was_read)

    def _compare_records(self, sent: Any, dumped: Any, back: Any, was_read: bool) -> None:
        keys = {name: key for name, _, key in parts(sent, dumped) or ()}
        others = {} if back is _UNKNOWN else fields_of(back)
        for name, part in fields_of(sent).items():
            key, other = keys.get(name), others.get(name, _UNKNOWN)
            if key is None and self.may_exclude:
                continue
            try:
                if back is not _UNKNOWN and other is _UNKNOWN:
                    raise Refused("a field that is not read back", _FIX)
                self.compare(part, _UNKNOWN if key is None else dumped[key], other, was_read and _reads(back, name))
            except Refused as refusal:
                raise refusal.under(name) from None

    def _judge_difference(self, sent: Any, dumped: Any, back: Any, was_read: bool) -> None:
        if dumped is _UNKNOWN and back is _UNKNOWN:
            return
        plain = self.flatten(sent)
        if dumped is _UNKNOWN:
            raise Refused(_LEFT_OUT, _FIX)
        if not matches(dumped, plain):
            raise Refused("a value that its model's JSON does not keep", _FIX)
        if back is _UNKNOWN or _is_json(back, plain):
            return
        if not was_read:
            raise Refused("a field that is not read back, as with init=False or a serialization_alias", _FIX)
        if not self.validators_may_change:
            raise _Changed("a value that changes each time it is validated", _FIX)


def _is_json(back: Any, plain: Any) -> bool:
    """Whether what was read back is just this JSON data."""
    try:
        return matches(back, plain)
    except TypeError:
        return False


def _origin(value: Any) -> Any:
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _reads(record: Any, name: str) -> bool:
    """Whether validation took this field from the JSON."""
    if isinstance(record, BaseModel):
        return name in record.model_fields_set
    if record is _UNKNOWN:
        return True
    declared = getattr(type(record), "__pydantic_fields__", {}).get(name)
    has_alias = declared is not None and declared.validation_alias not in (None, name)
    return not has_alias and any(field.init for field in dataclasses.fields(record) if field.name == name)


def _counterparts(sent: Any, dumped: Any, back: Any) -> list[Any] | None:
    """The parts of `back` in the order of those of `sent`, if they can be paired."""
    if back is _UNKNOWN:
        return [_UNKNOWN] * len(sent)
    if isinstance(sent, Mapping) and isinstance(back, Mapping) and len(sent) == len(back):
        for keys in (sent.keys(), dumped.keys()):  # with no type, a key comes back as text
            if back.keys() == keys:
                return [back[key] for key in keys]
    if isinstance(sent, SEQUENCES) and isinstance(back, SEQUENCES) and len(sent) == len(back):
        return list(back)
    return None


def _is_same(sent: Any, back: Any) -> bool:
    if back is _UNKNOWN:
        return False
    if isinstance(sent, Iterator):
        return True  # dumping it has used it up
    # An object of a class with no `==`, or with one like an array's, is left to its own serializer.
    alike = type(sent) is type(back)
    if alike and inspect.getattr_static(sent, "__eq__") is object.__eq__ and not isinstance(sent, Enum):
        return True
    try:
        return bool(sent == back)
    except Exception:
        return alike
