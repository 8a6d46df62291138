"""The parts of a value, and where pydantic puts each of them when it dumps the value."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, RootModel

SCALARS = frozenset((str, int, float, bool, type(None)))
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)

dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Refused(Exception):
    """A value cannot be sent. Its `path` grows, innermost part first, as this passes up through the containers."""

    def __init__(self, problem: str, fix: str = "pass JSON data, pydantic models or dataclasses") -> None:
        self.problem, self.fix = problem, fix
        self.path: list[object] = []

    def under(self, *names: object) -> "Refused":
        self.path.extend(reversed(names))
        return self

    def place(self) -> str:
        """Such as `order.items[2].price`."""
        parts = (f"[{name}]" if type(name) is int else f".{str(name)[:64]}" for name in reversed(self.path))
        return "".join(parts).removeprefix(".")[-300:]


def is_record(value: object) -> bool:
    """Whether it is a model or a dataclass: something with fields, which its receiver builds anew."""
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def unrooted(value: Any) -> Any:
    while isinstance(value, RootModel):
        value = value.root
    return value


def fields_of(record: Any) -> dict[str, Any]:
    """What a record holds, without private attributes and computed fields."""
    if isinstance(record, BaseModel):
        declared = type(record).model_fields
        return {name: value for name, value in vars(record).items() if name in declared} | (record.model_extra or {})
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if hasattr(record, f.name)}


def parts(value: Any, dumped: Any) -> Iterator[tuple[Any, Any, Any]] | None:
    """Each part's name, the part, and its key in `dumped`. None if a serializer has given the value another shape.

    A field that was left out has the key None.
    """
    if isinstance(dumped, list):
        if isinstance(value, SEQUENCES + SETS) and len(value) == len(dumped):
            return ((index, item, index) for index, item in enumerate(value))
    elif isinstance(dumped, dict):
        if is_record(value):
            return _record_parts(value, dumped)
        if isinstance(value, Mapping) and len(value) == len(dumped):
            in_place = dumped.keys() == value.keys()
            return zip(value, value.values(), value if in_place else dumped, strict=True)
    return None


def _record_parts(record: Any, dumped: dict[str, Any]) -> Iterator[tuple[str, Any, str | None]]:
    fields, declared = fields_of(record), getattr(type(record), "__pydantic_fields__", {})
    # A plain dataclass takes the aliases of the model that it is in, so only the order tells which key is which field.
    renamed = not declared and len(fields) == len(dumped) and fields.keys() != dumped.keys()
    for (name, part), key in zip(fields.items(), dumped if renamed else fields, strict=True):
        alias = declared[name].serialization_alias if name in declared else None
        yield name, part, alias if alias is not None and alias in dumped else key if key in dumped else None
