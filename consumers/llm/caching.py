"""Ask for prompt caching where a provider must be asked. The others cache by themselves, or not at all."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai.models import Model

from perdure.consumers.llm.clients.access import models_in
from perdure.consumers.llm.repair.rules import format_of

# pydantic-ai's `cache=True` puts one mark on the whole request, which some gateways to Anthropic refuse.
_MARKS = ("cache_tool_definitions", "cache_instructions", "cache_messages")


def settings_for(model: Model, given: Mapping[str, Any]) -> dict[str, bool]:
    """A setting is named for its provider and ignored by the others, so one mapping serves a `FallbackModel`."""
    chosen: dict[str, bool] = {}
    for each in models_in(model):
        if prefix := _prefix(each):
            chosen[prefix] = chosen.get(prefix) or _has_chosen({**(each.settings or {}), **given}, prefix)
    return {f"{prefix}_{mark}": True for prefix in chosen if not chosen[prefix] for mark in _MARKS}


def _prefix(model: Model) -> str | None:
    if (format := format_of(model)) in ("anthropic", "bedrock"):
        return format  # pydantic-ai knows which of Bedrock's models take marks
    return "openrouter" if format == "chat" and model.profile.get("openrouter_supports_tool_cache") else None


def _has_chosen(settings: Mapping[str, Any], prefix: str) -> bool:
    extra = settings.get("extra_body")
    return any(name == "cache" or (name.startswith(prefix) and "cache" in name) for name in settings) or (
        isinstance(extra, Mapping) and any("cache" in name for name in extra)
    )
