"""What one model's provider demands of a conversation, beyond what all of them do."""

import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from perdure.consumers.llm.repair import values
from perdure.consumers.llm.repair.files import FileRules

Format = Literal["chat", "responses", "anthropic", "google", "bedrock", "groq", "mistral", "other"]

# By name, so that no provider's library is imported.
_FORMATS: dict[str, Format] = {
    "OpenAIChatModel": "chat",
    "OpenAIResponsesModel": "responses",
    "AnthropicModel": "anthropic",
    "GoogleModel": "google",
    "BedrockConverseModel": "bedrock",
    "GroqModel": "groq",
    "MistralModel": "mistral",
}


def format_of(model: Model) -> Format:
    return next((_FORMATS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _FORMATS), "other")


class Rules:
    """For a `FallbackModel` these are only the common rules, since each of its models then applies its own."""

    def __init__(self, model: Model, settings: Mapping[str, Any] | None = None) -> None:
        while isinstance(model, WrapperModel):
            model = model.wrapped
        self._model, self.format = model, format_of(model)
        format, name = self.format, model.model_name
        self.name = f"{model.system}:{name}"
        profile: Mapping[str, Any] = {} if isinstance(model, FallbackModel) else model.profile
        is_mistral = format == "mistral" or profile.get("tool_call_id_length") == 9
        self.call_ids: re.Pattern[str] = values.MISTRAL_ID if is_mistral else values.LONG_ID
        if format in ("chat", "groq") and not is_mistral:
            self.call_ids = values.chat_ids(name)
        self.strict_template = is_mistral or (format == "chat" and (values.is_mistral(name) or "gemma" in name.lower()))
        """The server's chat template takes one user's message at a time, and none after a tool's result."""
        self.alternates = self.strict_template or format in ("google", "bedrock")
        """Two responses in a row are refused."""
        self.signs_thinking = format in ("anthropic", "bedrock")
        self.needs_tools = self.signs_thinking
        """Calls in the history are refused unless the request offers tools."""
        self.must_think = self.signs_thinking and _thinks({**(model.settings or {}), **(settings or {})}, profile)
        """Results must belong to a turn that began with the model's own thinking."""
        self.files = FileRules(format, profile)
        self.key = (self.name, format, self._host(), self.must_think, self.files.key)
        """Rules with the same key repair a conversation in the same way."""

    def is_own(self, response: ModelResponse) -> bool:
        """Whether the provider can verify the signatures in the response."""
        if self.format == "other":
            return True
        if self.format == "anthropic" and response.provider_name == self._model.system and response.provider_url:
            # Other vendors' servers are reached under Anthropic's name, and sign with keys of their own.
            return urlsplit(response.provider_url).hostname == self._host()
        return self._model.accepts_stateless_artifacts(response)

    def replays_server_tools(self, response: ModelResponse) -> bool:
        if self.format in ("chat", "groq", "mistral"):
            return False
        return self.format == "other" or (response.provider_name == self._model.system and self.is_own(response))

    def resumes(self, response: ModelResponse) -> bool:
        """Whether the response is paused, and this model goes on with it when it is sent back."""
        in_background = self.format == "responses" and "background" in (response.provider_details or {})
        can_pause = in_background or self.format in ("anthropic", "other")
        return response.state == "suspended" and can_pause and self.replays_server_tools(response)

    def _host(self) -> str | None:
        return urlsplit(self._model.base_url or "").hostname


def _thinks(settings: Mapping[str, Any], profile: Mapping[str, Any]) -> bool:
    """Whether it thinks in every turn. With adaptive thinking, it need not."""
    given = [settings.get("anthropic_thinking")]
    given += [
        section.get("thinking")
        for name in ("extra_body", "bedrock_additional_model_requests_fields")
        if isinstance(section := settings.get(name), Mapping)
    ]
    own = [each.get("type") for each in given if isinstance(each, Mapping)]
    adapts = any(profile.get(f"{provider}_supports_adaptive_thinking") for provider in ("anthropic", "bedrock"))
    return "enabled" in own if own else bool(settings.get("thinking")) and not adapts
