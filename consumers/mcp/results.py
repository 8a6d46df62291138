"""A server's result as a tool's: text, JSON data, or a list of texts and files."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perdure.consumers.mcp.credentials import without
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import redact
from perdure.state.model.prompts import File

_KNOWN_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")
# The SDKs and their reference servers wrap a value that is no object in one of these.
_WRAPPERS = ("result", "content")
_UNKNOWN_TYPE = "application/octet-stream"


def to_value(result: dict[str, Any], secrets: list[str]) -> Any:
    """Whatever has no form of its own is shown as JSON."""
    result = _with_texts(result, lambda text: without(text, secrets)) if secrets else result
    blocks = [] if (content := result.get("content")) is None else content if isinstance(content, list) else [content]
    parts = [_without_secrets(part, secrets) for block in blocks for part in _parts(block)]
    structured = result.get("structuredContent")
    if not blocks and structured is None:
        structured = {name: value for name, value in result.items() if name not in _KNOWN_FIELDS} or None
    if all(part == "" for part in parts) and len(parts) <= 1:
        return structured
    if structured is not None and not _repeats(structured, blocks, parts):
        attached = {base64.b64encode(part.data).decode() for part in parts if isinstance(part, File)} - {""}
        parts.append(_json(_with_texts(structured, lambda text: "(attached)" if text in attached else text)))
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else [part for part in parts if part != ""]


def redacted(value: Any) -> Any:
    """For an error result, which is treated like any error's text."""
    return _with_texts(value, redact)


def _parts(block: Any) -> list[str | File]:
    match block:
        case {"type": "text", "text": str(text)}:
            return [text]
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return [_file(data, block.get("mimeType"), kind)]
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return [f"Resource {_described(resource, 'text')}:\n{text}"]
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return [f"Resource {_described(resource, 'blob')}:", _file(data, resource.get("mimeType"), "resource")]
        case {"type": "resource_link"}:
            return [f"Link to a resource: {_described(block, 'type')}"]
    return [_json(block)]


def _described(fields: dict[str, Any], but: str) -> str:
    return _json({name: value for name, value in fields.items() if name not in (but, "_meta", "icons")})


def _file(encoded: str, media_type: object, kind: str) -> str | File:
    if encoded.startswith("data:"):
        encoded = encoded.partition(",")[2]
    try:
        data = base64.b64decode("".join(encoded.split()).rstrip("=") + "==", altchars="-_")
    except ValueError:
        data = b""
    if not data:
        return f"[The server sent {kind} data that is empty or not base64.]"
    with suppress(InvalidInput):
        return File(data, str(media_type).partition(";")[0].strip().lower())
    return File(data, _UNKNOWN_TYPE)


def _without_secrets(part: str | File, secrets: list[str]) -> str | File:
    if isinstance(part, str) or not secrets:
        return part
    return File(without(part.data.decode("latin-1"), secrets).encode("latin-1"), part.media_type)


def _repeats(structured: Any, blocks: list[Any], parts: list[str | File]) -> bool:
    """Whether the content already says it. The protocol asks servers to send both."""
    is_wrapped = isinstance(structured, dict) and len(structured) == 1 and next(iter(structured)) in _WRAPPERS
    for value in (structured, *structured.values()) if is_wrapped else (structured,):
        if value == blocks or any(_says(part, value) for part in parts):
            return True
        items = [item for item in value if item is not None] if isinstance(value, list) else ()
        if len(items) == len(parts) and all(map(_says, parts, items)):
            return True
    return False


def _says(part: str | File, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(part, str) and bool(part == value or json.loads(part) == value)
    return False


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(name): _with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
