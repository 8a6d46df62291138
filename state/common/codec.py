"""The one way in and out of the store for users' content.

A payload is UTF-8 JSON, encrypted if there is a key. Past `INLINE_BYTES` it is sent after `@<sha256>`, and the
scripts keep it beside the journal and `@<sha256>` in its place. Lua never looks further into a payload.
"""

import hashlib
import json
import logging
from functools import lru_cache
from typing import Any

import pydantic_core

from perdure.state.common import comparison, encryption, flattening
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.flattening import Flattener, InputFlattener, ResultFlattener, TooLarge
from perdure.state.common.structure import Refused, dump

log = logging.getLogger("perdure.step")

REFERENCE_BYTES = 65
INLINE_BYTES = 32 * 1024
MAX_INPUT_BYTES = 16 * 1024 * 1024
MAX_RESULT_BYTES = 64 * 1024 * 1024
MAX_ITEMS = flattening.MAX_ITEMS

_dump_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False, sort_keys=True).encode


def to_json(value: Any) -> bytes:
    """Serialise a value that is already plain."""
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:  # the quick writer refuses lone surrogates
        return dump(value).encode("utf-8", "surrogatepass")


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
        return pydantic_core.from_json(payload)
    except ValueError:
        pass  # the quick parser refuses lone surrogates
    try:
        return json.loads(payload.decode("utf-8", "surrogatepass"))
    except (ValueError, RecursionError):
        problem = "is missing" if payload.startswith(b"@") else "is not JSON"
        raise CorruptData(f"a stored value {problem}") from None


def plain_input(value: Any, what: str, limit: int = MAX_INPUT_BYTES, *, is_document: bool = False) -> Any:
    """Turn what a producer passed into JSON data, or refuse it if it would not arrive as it is."""
    try:
        return _within(limit, InputFlattener(limit, is_document, {}).flatten(value))
    except TooLarge:
        raise InvalidInput(
            f"{what} is larger than {limit // 1024:,} KiB or {MAX_ITEMS:,} items: "
            "store it elsewhere and pass a reference."
        ) from None
    except Refused as refusal:
        place = f", at `{refusal.place()}`" if refusal.path else ""
        raise InvalidInput(f"{what} holds {refusal.problem}{place}: {refusal.fix}.") from None


def comparable(arg: Any) -> Any:
    """A nested step's argument as it is journaled. Of a client or a connection, only the type is the same each time."""
    if isinstance(arg, bytes | bytearray):
        return f"<bytes {digest(bytes(arg))}>"
    try:
        return _within(MAX_INPUT_BYTES, Flattener(MAX_INPUT_BYTES).flatten(arg))
    except (TooLarge, Refused):
        return f"<{type(arg).__name__}>"


def matches(stored: Any, plain: Any) -> bool:
    """Whether an input that some release stored is the same as this one, from `plain_input` or `comparable`."""
    return comparison.matches(stored, plain)


def plain_result(value: Any, tool: str | None = None, flattener: ResultFlattener | None = None) -> tuple[Any, bytes]:
    """Turn whatever a tool returned into JSON data, and its bytes. It has acted, so this never fails.

    With the name of the `tool`, the log says what was not kept.
    """
    try:
        flattener = flattener or ResultFlattener(MAX_RESULT_BYTES)
        plain = flattener.flatten(value)
        data = to_json(plain)
        if len(data) <= MAX_RESULT_BYTES:
            for loss in flattener.losses if tool else ():
                _warn_once(tool, loss)
            return plain, data
    except TooLarge:
        pass
    plain = f"<{type(value).__name__} of over {MAX_RESULT_BYTES >> 20} MiB or {MAX_ITEMS:,} items, not kept>"
    if isinstance(value, str):
        plain += " It began: " + value[:INLINE_BYTES]
    return plain, to_json(plain)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump(value)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which can be stored but not sent or printed."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _within(limit: int, plain: Any) -> Any:
    if len(to_json(plain)) > limit:
        raise TooLarge
    return plain


@lru_cache(maxsize=1024)
def _warn_once(tool: str, loss: str) -> None:
    log.warning("The result of %s, or of one of its steps, holds %s. Each process says this once.", tool, loss)
