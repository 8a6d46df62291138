"""Ask for prompt caching where a provider must be asked. The others cache by themselves, or not at all."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, cast
from urllib.parse import urlsplit

from pydantic_ai.messages import ModelMessage, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from perdure.consumers.llm.repair.rules import candidates, format_of

# A mark on each block, because gateways and compatible servers refuse Anthropic's newer mark on the whole request.
_MARKS = ("cache_tool_definitions", "cache_instructions", "cache_messages")
_KEY = "openai_prompt_cache_key"
_KEY_CHARS = 4096


class Caching:
    """A setting is named for its provider and ignored by the others, so one mapping serves a `FallbackModel`."""

    def __init__(self, model: Model, settings: Mapping[str, Any], *, enabled: bool) -> None:
        asks: dict[str, bool] = {}
        for each in candidates(model) if enabled else ():
            given = {**(each.settings or {}), **settings}
            for prefix, takes in _settings_read(each).items():
                asks[prefix] = asks.get(prefix, True) and takes and not _has_chosen(given, prefix)
        self._keyed = asks.pop("openai", False)
        self._marks = {f"{prefix}_{mark}": True for prefix, asked in asks.items() if asked for mark in _MARKS}

    def added_to(self, settings: ModelSettings, messages: Sequence[ModelMessage]) -> ModelSettings:
        return cast(ModelSettings, {**settings, **self._marks, **({_KEY: _key(messages)} if self._keyed else {})})


def _settings_read(model: Model) -> dict[str, bool]:
    """The prefixes of the settings that the model reads, and whether its server takes them."""
    format = format_of(model)
    if format in ("anthropic", "bedrock"):
        return {format: True}  # pydantic-ai knows which of Bedrock's models take marks
    if format not in ("chat", "responses"):
        return {}
    read = {"openai": urlsplit(model.base_url or "").hostname == "api.openai.com"}
    return read | {"openrouter": True} if model.profile.get("openrouter_supports_tool_cache") else read


def _has_chosen(settings: Mapping[str, Any], prefix: str) -> bool:
    extra = settings.get("extra_body")
    return any(name == "cache" or (name.startswith(prefix) and "cache" in name) for name in settings) or (
        isinstance(extra, Mapping) and any("cache" in name for name in extra)
    )


def _key(messages: Sequence[ModelMessage]) -> str:
    """OpenAI routes by it. A hash of the opening, which OpenAI is sent anyway, is the same in a session's forks."""
    opening = next((part.content for each in messages for part in each.parts if isinstance(part, UserPromptPart)), "")
    text = opening if isinstance(opening, str) else "".join(item for item in opening if isinstance(item, str))
    return hashlib.sha256(text[:_KEY_CHARS].encode(errors="replace")).hexdigest()[:32]
