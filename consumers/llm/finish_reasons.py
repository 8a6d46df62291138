"""The finish reason of a pydantic-ai response, as evidence for `judgement`."""

from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure.consumers.llm import judgement

_PROVIDERS = ("anthropic", "bedrock", "cohere", "google", "groq", "huggingface", "mistral", "openai", "xai")
_MODULES = tuple(f"pydantic_ai.models.{name}" for name in _PROVIDERS)


def are_sent_by(model: Any) -> bool:
    """A model that an app wrote itself need give none: that its stream ends without an error is its evidence."""
    if isinstance(model, FallbackModel):
        return any(map(are_sent_by, model.models))
    if isinstance(model, WrapperModel):
        return are_sent_by(model.wrapped)
    return isinstance(model, str | None) or any(kind.__module__.startswith(_MODULES) for kind in type(model).__mro__)


def reason_of(response: ModelResponse, *, required: bool) -> str | None:
    """The provider's own word where that says more. Unless one is `required`, only a known one counts against it."""
    usual, own = response.finish_reason, (response.provider_details or {}).get("finish_reason")
    own = None if own is None else str(own)
    if judgement.ending_of(own) not in (None, "whole"):
        return own
    if response.state != "complete":
        return None
    # Behind OpenRouter, the provider's own word can be anything.
    reason = usual or own
    return reason if judgement.ending_of(reason) or (required and response.provider_url) else "stop"


def check(response: ModelResponse, *, required: bool) -> judgement.Ending:
    return judgement.check(reason_of(response, required=required), (response.provider_details or {}).get("refusal"))
