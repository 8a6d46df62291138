"""The one way in and out of the store for users' content.

A payload is UTF-8 JSON, encrypted if there is a key. Past `INLINE_BYTES` it is sent after `@<sha256>`, and the
scripts keep it beside the journal and `@<sha256>` in its place. Lua never looks further into a payload.
"""

import base64
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from perdure.state.common import encryption
from perdure.state.common.errors import CorruptData, InvalidInput

REFERENCE_BYTES = 65
INLINE_BYTES = 32 * 1024
MAX_INPUT_BYTES = 16 * 1024 * 1024
MAX_RESULT_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 100
MAX_ITEMS = 5_000_000
_MAX_INT_BITS = 14_000  # Python refuses to print or parse integers past 4,300 digits

_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_dump_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False, sort_keys=True).encode


def to_json(value: Any) -> bytes:
    """Serialise a value that is already plain."""
    return _dump(value).encode("utf-8", "surrogatepass")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(value: Any) -> str:
    """A hash of plain data, whatever the order of its mappings."""
    return digest(_dump_sorted(value).encode("utf-8", "surrogatepass"))


def marker_hash(data: bytes) -> str:
    """Encryption notices damage by itself, and a hash would let a short result be guessed."""
    return "" if encryption.ring.encrypts else digest(data)


def seal(data: bytes) -> bytes:
    data = encryption.ring.encrypt(data)
    return data if len(data) <= INLINE_BYTES else b"@" + digest(data).encode() + data


def encode(value: Any) -> bytes:
    """The payload of a value that is already plain."""
    return seal(to_json(value))


def encode_inline(value: Any) -> bytes:
    """The payload of a value that is replaced or trimmed, and so must not be left lying beside the journal."""
    return encryption.ring.encrypt(to_json(value))


def decode(payload: bytes | None, expected_hash: str | None = None) -> Any:
    if not payload:
        return None
    payload = encryption.ring.decrypt(payload)
    if expected_hash and digest(payload) != expected_hash:
        raise CorruptData("a stored result does not match its hash")
    try:
        return json.loads(payload.decode("utf-8", "surrogatepass"))
    except (ValueError, RecursionError):
        problem = "is missing" if payload.startswith(b"@") else "is not JSON"
        raise CorruptData(f"a stored value {problem}") from None


def plain_input(value: Any, what: str, limit: int = MAX_INPUT_BYTES) -> Any:
    """Turn what a producer passed into JSON data, or refuse it."""
    try:
        plain = _Flattener(limit, strict=True).flatten(value)
        if len(to_json(plain)) > limit:
            raise _TooLarge
    except _TooLarge:
        raise InvalidInput(
            f"{what} is larger than {limit // 1024:,} KiB or {MAX_ITEMS:,} items: "
            "store it elsewhere and pass a reference."
        ) from None
    except _Unstorable as problem:
        raise InvalidInput(f"{what} holds {problem}: pass JSON data, pydantic models or dataclasses.") from None
    return plain


def comparable(arg: Any) -> Any:
    """A nested step's argument as it is journaled. Of a client or a connection, only the type is the same each time."""
    if isinstance(arg, bytes | bytearray):
        return f"<bytes {digest(bytes(arg))}>"
    try:
        return plain_input(arg, "")
    except InvalidInput:
        return f"<{type(arg).__name__}>"


def matches(stored: Any, plain: Any) -> bool:
    """Whether an input that some release stored is the same as this one."""
    return fingerprint(stored) == fingerprint(plain)


def plain_result(value: Any) -> tuple[Any, bytes]:
    """Turn whatever a tool returned into JSON data, and its bytes. It has acted, so this never fails."""
    try:
        plain = _Flattener(MAX_RESULT_BYTES, strict=False).flatten(value)
        data = to_json(plain)
        if len(data) <= MAX_RESULT_BYTES:
            return plain, data
    except _TooLarge:
        pass
    plain = f"<{type(value).__name__} of over {MAX_RESULT_BYTES >> 20} MiB or {MAX_ITEMS:,} items, not kept>"
    if isinstance(value, str):
        plain += " It began: " + value[:INLINE_BYTES]
    return plain, to_json(plain)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _dump(value)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which can be stored but not sent or printed."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _TooLarge(Exception):
    pass


class _Unstorable(Exception):
    pass


class _Flattener:
    """One walk over a value. It counts as it goes, so that shared references cannot blow it up."""

    def __init__(self, limit: int, *, strict: bool) -> None:
        self._chars_left = limit
        self._items_left = MAX_ITEMS
        self._strict = strict
        self._path: list[int] = []

    def flatten(self, value: Any) -> Any:
        kind = type(value)
        self._items_left -= 1
        if kind is str:
            self._chars_left -= len(value)
        if self._items_left < 0 or self._chars_left < 0:
            raise _TooLarge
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
            return self._compound(value)
        except (_TooLarge, _Unstorable):
            raise
        except Exception:
            return self._stand_in(f"a value of type {kind.__name__}", _describe(value))
        finally:
            self._path.pop()

    def _compound(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {as_text(self.flatten(key)): self.flatten(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.flatten(item) for item in value]
            # A set has no order, and the same input must always give the same bytes.
            return sorted(items, key=_dump) if isinstance(value, set | frozenset) else items
        if isinstance(value, Enum):
            return self.flatten(value.value)
        if isinstance(value, bytes | bytearray | memoryview):
            text = base64.b64encode(value).decode()
            return self._stand_in("bytes, which must be encoded as text first", text)
        if isinstance(value, BaseModel):
            try:
                return self.flatten(value.model_dump(mode="json", by_alias=True, warnings=False))
            except ValueError:
                return self.flatten(value.model_dump(by_alias=True, warnings=False))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: self.flatten(getattr(value, field.name)) for field in dataclasses.fields(value)}
        if isinstance(value, Iterator):
            if self._strict:
                raise _Unstorable("an iterator, which must be made a list first")
            return [self.flatten(item) for item in islice(value, MAX_ITEMS)]
        return self.flatten(to_jsonable_python(value))

    def _stand_in(self, problem: str, text: str) -> Any:
        if self._strict:
            raise _Unstorable(problem)
        return self.flatten(text)


def _describe(value: Any) -> str:
    try:
        return str.__str__(repr(value))
    except Exception:
        return f"<{type(value).__name__}>"
