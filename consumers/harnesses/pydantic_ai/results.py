"""The results of a wrapped agent's own tools: from the library's payloads to what is stored, and back."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_ai import ToolReturn, durable_exec
from pydantic_ai.exceptions import ToolFailed

from perdure.consumers.harnesses.base import Result
from perdure.consumers.llm.conversation import content_of
from perdure.state.model.prompts import File

_ENVELOPE, _PLAIN_RETURN, _FILES = "pydantic_ai", "tool_return", "perdure_files"
_DIGESTS = "content_file_digests"
"""The library's record of which objects in a result are its own items, such as an `ImageUrl`."""
_FILE_FIELDS = ("data", "media_type", "identifier", "kind")


class Codec:
    """The library would write out a `File` as it does any dataclass."""

    def dump(self, tp: Any, value: Any) -> Any:
        if getattr(value, "kind", None) == _PLAIN_RETURN:
            value = replace(value, result=_mapped(value.result, _is_file, content_of))
        elif getattr(value, "kind", None) == "tool_return_with_raw_content":  # a `File` is raw to the library
            said = value.result
            content = [content_of(each.value) if _is_file(getattr(each, "value", 0)) else each for each in said.content]
            returned = _mapped(said.return_value, _is_file, content_of)
            value = replace(value, result=replace(said, return_value=returned, content=content))
        return durable_exec.JSON_CODEC.dump(tp, value)

    def load(self, tp: Any, payload: Any) -> Any:
        return durable_exec.JSON_CODEC.load(tp, payload)


def to_stored(payload: dict[str, Any]) -> Any:
    """A plain result is stored unwrapped, because people and later runs are shown it. Files are stored as `File`s."""
    if _is_plain(payload):
        return _mapped(payload["result"], _is_binary, _file)
    files: dict[str, Any] = {}

    def set_apart(binary: dict[str, Any]) -> str:
        """Text is valid wherever a file is, so the first release can still read the payload."""
        files[mark := f"[perdure file {len(files) + 1}]"] = [_file(binary), _other_fields(binary)]
        return mark

    return {_ENVELOPE: _mapped(payload, _is_binary, set_apart) | ({_FILES: files} if files else {})}


def to_payload(result: Result) -> Any:
    if not result.ok:
        raise ToolFailed(result.text)
    if not _is_envelope(result.value):
        return {"kind": _PLAIN_RETURN, "result": _mapped(result.value, _is_file, _binary)}
    payload = dict(result.value[_ENVELOPE])
    files = payload.pop(_FILES, {})

    def put_back(mark: str) -> Any:
        file, fields = files[mark]
        return _binary(file) | fields if _is_file(file) else file  # a note stands in for one that was too large

    return _mapped(payload, lambda part: isinstance(part, str) and part in files, put_back)


def is_deferral(stored: Any) -> bool:
    payload = stored[_ENVELOPE] if _is_envelope(stored) else None
    return isinstance(payload, dict) and payload.get("kind") in ("approval_required", "call_deferred")


def _is_plain(payload: dict[str, Any]) -> bool:
    if payload.keys() - {_DIGESTS} != {"kind", "result"} or payload["kind"] != _PLAIN_RETURN:
        return False
    items: list[dict[str, Any]] = []
    _mapped(payload["result"], lambda part: isinstance(part, dict) and "kind" in part, items.append)
    return not _is_envelope(payload["result"]) and all(_is_binary(each) and not _other_fields(each) for each in items)


def _is_envelope(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_ENVELOPE}


def _is_file(value: Any) -> bool:
    return isinstance(value, File)


def _is_binary(value: Any) -> bool:
    """A `BinaryContent`, as the library writes it out."""
    if not isinstance(value, dict) or value.get("kind") != "binary":
        return False
    try:
        return _binary(_file(value)).items() <= value.items()
    except (KeyError, TypeError, ValueError):
        return False  # it is a tool's own data


def _file(binary: dict[str, Any]) -> File:
    return File(base64.urlsafe_b64decode(binary["data"]), binary["media_type"], binary["identifier"])


def _binary(file: File) -> dict[str, Any]:
    data = base64.urlsafe_b64encode(file.data).decode()
    return dict(zip(_FILE_FIELDS, (data, file.media_type, file.name, "binary"), strict=True))


def _other_fields(binary: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in binary.items() if name not in _FILE_FIELDS and value is not None}


def _mapped(value: Any, matches: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """A copy in which each part that matches is changed."""

    def copied(part: Any) -> Any:
        if matches(part):
            return change(part)
        if isinstance(part, ToolReturn):
            return replace(part, return_value=copied(part.return_value))
        if type(part) is dict:
            return {key: copied(item) for key, item in part.items()}
        return [copied(item) for item in part] if type(part) in (list, tuple) else part

    return copied(value)
