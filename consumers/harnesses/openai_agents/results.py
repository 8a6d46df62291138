"""The results of a wrapped agent's own tools. The library shows its model their `str()`, which JSON data may lose."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agents import FunctionTool

from perdure.consumers.harnesses.attempts import Encoded
from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.openai_agents import items
from perdure.state.common import codec
from perdure.state.model.outcomes import Commit

_ENVELOPE = "openai_agents"


def to_stored(output: Any, tool: FunctionTool) -> Any:
    """The text is stored too, unless the data gives it again."""
    if (stored := items.to_stored(output)) is not output or isinstance(output, str):
        return stored
    try:
        text = codec.well_formed(str(output))
    except Exception:  # the call has acted, so its result is kept
        return output
    value = (commit := Commit.of(output)).value()
    if commit.attached:
        return value
    if isinstance(value, str):
        return text
    if not _is_envelope(value) and str(items.to_output(Result("", value=value), tool)) == text:
        return value
    return Encoded({_ENVELOPE: {"value": value, "text": text}}, text)


def to_output(result: Result, tool: FunctionTool) -> Any:
    if not (result.ok and _is_envelope(result.value)):
        return items.to_output(result, tool)
    stored = result.value[_ENVELOPE]
    return _reading_as(stored["text"], items.to_output(replace(result, value=stored["value"]), tool))


def _is_envelope(value: Any) -> bool:
    inner = value.get(_ENVELOPE) if isinstance(value, dict) and len(value) == 1 else None
    return isinstance(inner, dict) and inner.keys() == {"value", "text"}


def _reading_as(text: str, value: Any) -> Any:
    """Hooks and guardrails still get the value, as a subclass of its type. One that can have none is only the text."""
    kind = type(value)
    with suppress(Exception):
        worded = type(kind.__name__, (kind,), {"__str__": lambda _: text, "__slots__": (), "__module__": __name__})
        if kind.__module__ == "builtins":
            return worded(value)
        object.__setattr__(value := copy.copy(value), "__class__", worded)
        return value
    return text
