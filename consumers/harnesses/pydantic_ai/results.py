"""The results of a wrapped agent's own tools: from the library's payloads to what is stored, and back."""

from typing import Any

from pydantic_ai.exceptions import ToolFailed

from perdure.consumers.harnesses.base import Result

_ENVELOPE, _PLAIN_RETURN = "pydantic_ai", "tool_return"


def to_stored(payload: dict[str, Any]) -> Any:
    """A plain result is stored unwrapped, because people and later runs are shown it."""
    plain = payload.keys() == {"kind", "result"} and payload["kind"] == _PLAIN_RETURN
    return payload["result"] if plain and not _is_envelope(payload["result"]) else {_ENVELOPE: payload}


def to_payload(result: Result) -> Any:
    if not result.ok:
        raise ToolFailed(result.text)
    return result.value[_ENVELOPE] if _is_envelope(result.value) else {"kind": _PLAIN_RETURN, "result": result.value}


def is_deferral(stored: Any) -> bool:
    payload = stored[_ENVELOPE] if _is_envelope(stored) else None
    return isinstance(payload, dict) and payload.get("kind") in ("approval_required", "call_deferred")


def _is_envelope(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_ENVELOPE}
