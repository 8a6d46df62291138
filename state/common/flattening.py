"""Turn Python values into JSON data. What becomes of a value that JSON cannot hold depends on the purpose."""

import base64
import dataclasses
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from perdure.state.common import checks, round_trip
from perdure.state.common.comparison import Unordered, Withheld, in_order
from perdure.state.common.redaction import SECRETS, redact
from perdure.state.common.structure import SCALARS, SEQUENCES, SETS, Refused, dump, is_record, parts, unrooted

MAX_DEPTH = 100
MAX_ITEMS = 5_000_000
_MAX_INT_BITS = 14_000  # Python refuses to print or parse integers past 4,300 digits
_RETURN_JSON = "Return JSON data, a pydantic model or a dataclass"


class TooLarge(Exception):
    pass


class Flattener:
    """One walk over a value. It counts as it goes, so that shared references cannot blow it up.

    This one is for a value that is only compared: it masks secrets, and refuses what has no JSON form.
    """

    def __init__(self, limit: int) -> None:
        self._limit = self._chars_left = limit
        self._items_left = MAX_ITEMS
        self._path: list[int] = []

    def flatten(self, value: Any) -> Any:
        kind = type(value)
        self._items_left -= 1
        if kind is str:
            self._chars_left -= len(value)
        if self._items_left < 0 or self._chars_left < 0:
            raise TooLarge
        if kind is str or value is None or kind is bool or kind is float:
            return value
        if kind is int:
            fits = value.bit_length() < _MAX_INT_BITS
            return value if fits else self._stand_in("an integer of over 4,000 digits", hex(value))
        if id(value) in self._path:
            return self._stand_in("a reference to itself", "<circular reference>")
        if len(self._path) >= MAX_DEPTH:
            return self._stand_in(f"more than {MAX_DEPTH} levels of nesting", "<nested too deeply>")
        self._path.append(id(value))
        try:
            return self._mapping(value) if kind is dict else self._list(value) if kind is list else self._other(value)
        except (TooLarge, Refused):
            raise
        except Exception:
            return self._unknown(value)
        finally:
            self._path.pop()

    def _mapping(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        plain = {}
        for key, item in value.items():
            name = self.flatten(key)
            if type(name) is not str:
                name = self._key(name)
            if name in plain:
                self._collision(name)
            try:
                plain[name] = self.flatten(item)
            except Refused as refusal:
                raise refusal.under(name) from None
        return plain

    def _list(self, value: Any) -> list[Any]:
        plain: list[Any] = []
        try:
            for item in value:
                plain.append(self.flatten(item))
        except Refused as refusal:
            raise refusal.under(len(plain)) from None
        return plain

    def _other(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, SEQUENCES):
            return self._list(value)
        if isinstance(value, SETS):
            # A set has no order, and the same input must always give the same bytes.
            return Unordered(sorted(self._list(value), key=dump))
        if isinstance(value, Enum):
            return self.flatten(value.value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._stand_in("bytes, which must be encoded as text first", base64.b64encode(value).decode())
        if isinstance(value, SECRETS):
            return self._secret(value)
        if is_record(value):
            return self._record(value)
        if isinstance(value, Iterator):
            return self._iterator(value)
        return self.flatten(to_jsonable_python(value))

    def _record(self, value: Any) -> Any:
        if not isinstance(value, BaseModel):
            return self._mapping({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        try:
            dumped = value.model_dump(mode="json", by_alias=True, warnings=False)
        except ValueError:
            return self.flatten(self._dumped_as_python(value))
        return self._marked(value, self.flatten(dumped))

    def _dumped_as_python(self, model: BaseModel) -> Any:
        return model.model_dump(by_alias=True, warnings=False)

    def _marked(self, value: Any, dumped: Any) -> Any:
        """Find a model's sets and secrets in its dump, where they are plain lists and texts."""
        value = unrooted(value)
        if isinstance(value, SECRETS):
            return self._dumped_secret(value, dumped)
        for _, part, key in parts(value, dumped) or ():
            if key is not None and type(part) not in SCALARS:
                dumped[key] = self._marked(part, dumped[key])
        if isinstance(value, BaseModel) and isinstance(dumped, dict):
            for name, field in type(value).model_computed_fields.items():
                if isinstance(dumped.get(key := field.alias or name), list | dict):
                    dumped[key] = self._marked(getattr(value, name), dumped[key])
        if isinstance(value, SETS) and isinstance(dumped, list):
            return Unordered(dumped) if all(map(_has_fixed_hash, value)) else in_order(dumped)
        return dumped

    def _stand_in(self, problem: str, text: str) -> Any:
        raise Refused(problem)

    def _unknown(self, value: Any) -> Any:
        raise Refused(f"a value of type {type(value).__name__}") from None

    def _iterator(self, value: Iterator[Any]) -> Any:
        raise Refused("an iterator, which must be made a list first")

    def _key(self, plain: Any) -> str:
        return dump(plain)

    def _collision(self, name: str) -> None:
        pass

    def _secret(self, value: Any) -> Any:
        return self.flatten(to_jsonable_python(value))

    def _dumped_secret(self, value: Any, dumped: Any) -> Any:
        """A model's own serializer may have revealed it."""
        return Withheld(value)


class InputFlattener(Flattener):
    """For a value that is sent: it refuses whatever would not arrive as it is."""

    def __init__(self, limit: int, is_document: bool, checked: dict[int, Any]) -> None:
        super().__init__(limit)
        self._is_document = is_document
        self._checked = checked  # by id. Checking a record again for each one around it would take exponential time

    def _other(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            fix = "pass base64, or a reference to where they are stored. A File goes only in a prompt or a result"
            raise Refused("bytes, which must be encoded as text first", fix)
        return super()._other(value)

    def _record(self, value: Any) -> Any:
        plain = super()._record(value)
        if id(value) not in self._checked:
            # The parts have been counted once, so they are flattened again on an allowance of their own.
            again = InputFlattener(self._limit, self._is_document, self._checked)
            round_trip.check(value, plain, again.flatten, is_document=self._is_document)
            self._checked[id(value)] = value
        return plain

    def _key(self, plain: Any) -> str:
        if plain is None or isinstance(plain, list | dict):
            raise Refused("a key that cannot be read back from text", "use texts or numbers as keys")
        return dump(plain)

    def _collision(self, name: str) -> None:
        raise Refused("two keys that are the same in JSON", "give the keys one type").under(name)

    def _secret(self, value: Any) -> Any:
        raise Refused(
            f"a secret ({type(value).__name__})",
            "inputs are journaled, so pass its name and look it up in the tool, such as through ctx.deps",
        )

    def _dumped_secret(self, value: Any, dumped: Any) -> Any:
        return dumped  # the round trip judges it


class ResultFlattener(Flattener):
    """For what a tool returned. It has acted, so nothing is refused, and `losses` says what was not kept."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.losses: set[str] = set()

    def _stand_in(self, problem: str, text: str) -> Any:
        self.losses.add(f"{problem}, so a text stands in for that. {_RETURN_JSON}")
        return self.flatten(text)

    def _unknown(self, value: Any) -> Any:
        kind = type(value)
        self.losses.add(
            f"a value of type {kind.__module__}.{kind.__qualname__}, which JSON cannot hold, so its repr is stored "
            f"and given back. {_RETURN_JSON}"
        )
        if callable(value):
            return checks.brief(value)  # the repr of a partial or a method shows what is bound to it
        try:
            return self.flatten(redact(str.__str__(repr(value))))
        except TooLarge:
            raise
        except Exception:
            return f"<{kind.__name__}>"

    def _iterator(self, value: Iterator[Any]) -> Any:
        return self._list(islice(value, MAX_ITEMS))

    def _collision(self, name: str) -> None:
        self.losses.add("two keys that are the same in JSON, so only the last is kept. Give the keys one type")

    def _secret(self, value: Any) -> Any:
        return self._dumped_secret(value, super()._secret(value))

    def _dumped_secret(self, value: Any, dumped: Any) -> Any:
        if dumped and dumped == str(value):
            self.losses.add(
                f"a secret ({type(value).__name__}), so asterisks are stored and given back. "
                "Look a secret up where it is used, such as through ctx.deps"
            )
        return dumped


def _has_fixed_hash(value: Any) -> bool:
    """A set of these has the same order in every process. It keeps that order, and so the first release's digests."""
    if isinstance(value, tuple | frozenset):
        return all(map(_has_fixed_hash, value))
    return isinstance(value, int | float | Decimal | UUID)
