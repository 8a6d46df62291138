"""An approver's changes to a call's arguments."""

from collections.abc import Iterable, Mapping
from typing import Any

from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput

MAX_BYTES = 1024 * 1024
_SHOWN_CHARS = 2000


def checked(arguments: object) -> dict[str, Any]:
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        raise InvalidInput(f"arguments= is {checks.brief(arguments)}: pass a mapping of names to their new values.")
    plain: dict[str, Any] = codec.plain_input(arguments, "arguments=", MAX_BYTES)
    return plain


def changed(asked: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A form sends every argument back, and a secret among them as asterisks."""
    return {name: value for name, value in given.items() if name not in asked or not codec.matches(asked[name], value)}


def shortened(arguments: Mapping[str, Any]) -> dict[str, Any] | str:
    text = codec.as_text(arguments)
    return dict(arguments) if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def told(result: str, edits: Iterable[Mapping[str, Any]]) -> str:
    """A call's result as its model gets it."""
    changes = codec.as_text(shortened({name: value for edit in edits for name, value in edit.items()}))
    return f"[Before approving this call, a person changed these of its arguments: {changes}]\n{result}"
