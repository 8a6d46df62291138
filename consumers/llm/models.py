"""An agent's pydantic-ai model, set up so that perdure alone retries, and a truncated stream is noticed."""

import copy
import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from perdure.consumers.definitions import limits
from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.limits import ANY_OTHER, Limit
from perdure.consumers.llm import answers, caching, finish_reasons, handoffs
from perdure.consumers.llm.clients import access
from perdure.consumers.llm.repair.fallbacks import repairing
from perdure.consumers.llm.repair.rules import Rules
from perdure.consumers.llm.schemas import with_object_schemas
from perdure.state.common import identifiers, settings
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text, without_secret
from perdure.state.model.records import ModelGates

_FINISH_REASON = "openai_chat_streaming_requires_finish_reason"
_EXTRAS = ("anthropic", "bedrock", "google", "groq", "mistral")


class AgentModel:
    """One of an agent's models."""

    def __init__(self, agent: Agent, chosen: Any, model_limits: Mapping[str, list[Limit]]) -> None:
        if not isinstance(chosen, str | Model):
            raise InvalidInput(
                f"The model of {agent.name} is {type(chosen).__name__}: give a name or a pydantic-ai Model."
            )
        if isinstance(chosen, str):
            settings.clean_library_variables()
        try:
            model = with_object_schemas(infer_model(chosen))
        except ImportError as error:
            extra = next((name for name in _EXTRAS if name in str(chosen)), None)
            fix = f"Install perdure with its '{extra}' extra." if extra else error_text(error, named=False)
            raise InvalidInput(f"The model {chosen} of {agent.name} needs a library that is missing. {fix}") from None
        self.model = requiring_finish_reason(model) if agent.require_finish_reason else model
        # An SDK's own retries would sleep in the worker, and be lost with it.
        self.settings = cast(ModelSettings, agent.model_settings | {"max_retries": 0})
        self.gives_reasons = agent.require_finish_reason and finish_reasons.are_sent_by(model)
        self.gate = gate([*names_of(chosen), *names_of(model)], identity_of(model), model_limits)
        self.rules = Rules(model, agent.model_settings)
        marks = caching.settings_for(model, agent.model_settings) if agent.cache else {}
        self.cached_settings = cast(ModelSettings, {**self.settings, **marks})
        """For the conversation. A summary's request is not sent again, so it would only pay for the cache."""
        self.model = repairing(self.model, agent.model_settings)

    def without_key(self, text: str) -> str:
        """A key that was looked up for one customer is in no environment variable, so it is hidden here."""
        return functools.reduce(without_secret, access.secrets_of(self.model), text)


def names_of(chosen: Any) -> list[str]:
    """The names under which `model_limits=` may list a model."""
    if isinstance(chosen, str):
        return [chosen, chosen.partition(":")[2]]
    return [f"{chosen.system}:{chosen.model_name}", chosen.model_name]


def gate(names: list[str], identity: str, model_limits: Mapping[str, list[Limit]]) -> ModelGates:
    """Limits go by the model's name. A 429 holds back only requests with the same address and credential."""
    listed = next((name for name in names if name in model_limits), None)
    own = model_limits.get(ANY_OTHER, []) if listed is None else model_limits[listed]
    return {"key": identifiers.opaque(identity)[:20], "limits": limits.gates(own, f"the model {listed or names[0]}")}


def identity_of(model: Model) -> str:
    credentials = access.credentials_of(model) or ["None"]
    return " ".join([f"{model.system} {model.model_name} {model.base_url}", *credentials])


def first_gate(agent: Agent, model_limits: Mapping[str, list[Limit]]) -> ModelGates | None:
    """None if the model is a function's choice, or cannot be set up, which its steps will report."""
    with suppress(UserError, InvalidInput):
        if not callable(agent.model):
            return AgentModel(agent, agent.model, model_limits).gate | {"attempts": agent.retry.attempts}
    return None


def prepare(agent: Agent) -> str | None:
    """Import the agent's model library before processes are forked. Returns a warning, or None."""
    if callable(agent.model):
        return None
    try:
        model = AgentModel(agent, agent.model, {}).model
    except UserError as error:
        if str(error).startswith("Unknown model"):
            raise InvalidInput(
                f"{agent.name}: {error}. Name it as PROVIDER:MODEL, such as openai:gpt-6.2-sol."
            ) from None
        return f"Runs of {agent.name} will fail: {error_text(error, named=False)}"
    # The SDKs import most of themselves on first use, which would cost every new process a second.
    for resource in ("chat.completions", "responses", "beta.messages", "aio.models"):
        with suppress(AttributeError):
            functools.reduce(getattr, ["client", *resource.split(".")], cast(Any, model))
    return None


def requiring_finish_reason(model: Model) -> Model:
    """A copy on which a Chat Completions stream that ends early raises, instead of looking complete."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [requiring_finish_reason(each) for each in model.models]
    elif isinstance(model, WrapperModel):
        model = copy.copy(model)
        model.wrapped = requiring_finish_reason(model.wrapped)
    elif any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__):
        model = copy.copy(model)
        vars(model)["profile"] = {**model.profile, _FINISH_REASON: True}  # a cached property
    return model


@functools.lru_cache(maxsize=256)
def parameters(
    agent: Agent, offered: tuple[str, ...], transfers: tuple[handoffs.Transfer, ...] = ()
) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=name, description=tool.signature.description, parameters_json_schema=tool.signature.json_schema
        )
        for name, tool in agent.tools.items()
        if name in offered
    ]
    tools += (
        ToolDefinition(name=each.tool, description=each.description, parameters_json_schema=handoffs.SCHEMA)
        for each in transfers
    )
    if agent.output_adapter is None:
        return ModelRequestParameters(function_tools=tools)
    return ModelRequestParameters(
        function_tools=tools, output_mode="tool", output_tools=[answers.output_tool(agent)], allow_text_output=False
    )
