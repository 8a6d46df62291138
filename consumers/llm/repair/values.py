"""Texts, names, ids and arguments that every provider accepts. This module needs no model library."""

import hashlib
import math
import re
from typing import Any

from perdure.state.common import codec
from perdure.state.model.exchanges import parse_arguments

OPENING = "[The conversation begins.]"
GO_ON = "[Go on.]"
NO_ANSWER = "[No answer.]"
EMPTY_PROMPT = "[An empty message.]"
EMPTY_RESULT = "[The result is empty.]"
NO_RESULT = "This call has no result: its run ended first. It may or may not have taken effect."

# OpenAI allows 40 characters, and Anthropic and Bedrock only these.
PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
LONG_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_KIMI_ID = re.compile(rf"{PORTABLE_ID.pattern}|functions\.[a-zA-Z0-9_-]{{1,64}}:\d+")
_MISTRAL_MODELS = re.compile("stral|ixtral", re.IGNORECASE)

_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64
# Python's own idea of white space, and the invisible characters that other languages add to it.
_VISIBLE = re.compile(r"[^\s\u200b\ufeff]")
_DEEPEST_ARGUMENTS = 48


def is_blank(text: str) -> bool:
    return _VISIBLE.search(text) is None


def well_formed(value: Any) -> Any:
    """A lone surrogate cannot be encoded."""
    if isinstance(value, str):
        return codec.well_formed(value)
    if type(value) is dict:
        return {well_formed(key): well_formed(each) for key, each in value.items()}
    return list(map(well_formed, value)) if type(value) is list else value


def text_or(text: str, placeholder: str) -> str:
    return placeholder if is_blank(text) else codec.well_formed(text)


def tool_name(name: str) -> str:
    return _NOT_IN_NAMES.sub("_", name[:_LONGEST_NAME]) or "unnamed"


def arguments(raw: Any) -> dict[str, Any]:
    """What is not a JSON object is shown inside one, so that the model can see its mistake."""
    parsed = parse_arguments(raw)
    if isinstance(parsed, dict) and _is_json(parsed, _DEEPEST_ARGUMENTS):
        return dict(well_formed(parsed))
    return {"INVALID_JSON": codec.well_formed(codec.as_text(raw))}


def _is_json(value: Any, depth: int) -> bool:
    """Python reads NaN and 1e999, which no server does. The client libraries recurse, so depth is limited."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_json(each, depth - 1) for each in items)
    return not isinstance(value, float) or math.isfinite(value)


def is_mistral(model: str) -> bool:
    return _MISTRAL_MODELS.search(model) is not None


def chat_ids(model: str) -> re.Pattern[str]:
    """The ids for a model behind Chat Completions. Kimi reads a call's name from an id of its own making."""
    return MISTRAL_ID if is_mistral(model) else _KIMI_ID if "kimi" in model.lower() else PORTABLE_ID


class CallIds:
    """Gives each call of a conversation a valid id of its own, which depends only on the calls before it."""

    def __init__(self, valid: re.Pattern[str] = PORTABLE_ID) -> None:
        self._valid = valid
        self._taken: set[str] = set()

    def take(self, given: str) -> str:
        while given in self._taken or not self._valid.fullmatch(given):
            given = hashlib.sha256(f"{len(self._taken)} {given}".encode(errors="replace")).hexdigest()[:9]
        self._taken.add(given)
        return given
