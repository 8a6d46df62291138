"""Declaring an agent. The model library is not loaded until a worker needs it."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from perdure.consumers.definitions import callables, output_types
from perdure.consumers.definitions.base_agent import BaseAgent, Tools
from perdure.consumers.definitions.builtin_tools import Builtins
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import Compaction, Hooks
from perdure.consumers.definitions.prices import Prices
from perdure.consumers.definitions.retry import Retry
from perdure.consumers.workspaces.base import Workspace
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.usage import Budget

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    ModelChoice = str | Model | Callable[[Context], Any]

OUTPUT_TOOL = "final_result"
TRANSFER_TOOL = "transfer_to_"
_LONGEST_TOOL_NAME = 64


class Agent(BaseAgent):
    """A model with instructions and tools. It answers with text, or with an `output_type`'s JSON data.

    Args:
        model: A pydantic-ai model name, such as "openai:gpt-6.2-sol", a `Model`, or a function of the context.
        instructions: Text, or a function of the context. Such functions are asked at every attempt.
        choose_tools: A function of the context that returns the subset of `tools` to offer.
        fallbacks: Models that take over in turn when a step's retries, or the quota, are spent.
        prices: Dollars for a million tokens, by the model's name without its provider: `(input, output)`, or a mapping
            of those and any of `cache_read`, `cache_write` and `reasoning`.
        tools: Tools, plain functions, MCP servers, or other agents, each call of which is a child run.
        handoffs: Agents, or their names, to which it may pass the conversation. They may pass it back.
        builtins: Give it read, write, edit, list, search and bash in its `workspace`. A mapping gives some of them
            `@tool`'s options, or leaves them out with False.
        description: The agent's purpose, shown to other agents that use it as a tool or hand over to it.
        output_type: Any type that pydantic can describe in JSON, such as a model, `list[int]` or `Refund | Refusal`.
        max_turns: A run fails rather than make more model requests than this.
        retry: For model requests. Each tool has its own.
        timeout: The deadline of one model request.
        stall_timeout: The longest silence before or within a model's stream.
        model_settings: pydantic-ai's `ModelSettings`, such as `temperature`.
        cache: Ask for the provider's prompt caching, unless `model_settings` has a setting for that.
        require_finish_reason: Pass False for a server that sends no finish reason, or words of its own.
            A stream that such a server cuts short then looks whole.
    """

    def __init__(
        self,
        name: str,
        model: "ModelChoice",
        *,
        instructions: str | Callable[[Context], Any] | None = None,
        tools: Tools = (),
        handoffs: Iterable["Agent | str"] = (),
        workspace: Workspace | None = None,
        builtins: Builtins = False,
        choose_tools: Callable[[Context], Any] | None = None,
        description: str | None = None,
        output_type: Any = None,
        max_turns: int = 50,
        queue: str | None = None,
        retry: Retry | None = None,
        timeout: Duration = 900.0,
        stall_timeout: Duration = 180.0,
        model_settings: Mapping[str, Any] | None = None,
        cache: bool = True,
        require_finish_reason: bool = True,
        fallbacks: Iterable["ModelChoice"] = (),
        budget: Budget | None = None,
        prices: Prices | None = None,
        compaction: Compaction | bool = True,
        hooks: Hooks | None = None,
    ) -> None:
        super().__init__(
            name,
            tools=tools,
            workspace=workspace,
            builtins=builtins,
            description=description,
            max_turns=max_turns,
            queue=queue,
            retry=retry,
            timeout=timeout,
            budget=budget,
            prices=prices,
            hooks=hooks,
        )
        self.model = _checked_model(model, f"model= of {name}")
        self.fallbacks = [
            _checked_model(each, f"A fallback of {name}") for each in checks.several(fallbacks, "fallbacks=")
        ]
        self.instructions = (
            instructions if callable(instructions) else checks.optional_text(instructions, f"instructions= of {name}")
        )
        self.output_type = output_type
        self.output_adapter = output_types.adapter_for(output_type, name)
        if self.output_adapter is not None and OUTPUT_TOOL in self.tools:
            raise InvalidInput(f"{name} has a tool named {OUTPUT_TOOL}, which output_type= needs: rename it.")
        self.stall_timeout = checks.seconds(stall_timeout, f"stall_timeout= of {name}", positive=True)
        if not isinstance(model_settings, Mapping | None):
            raise InvalidInput(f"model_settings= of {name} is {type(model_settings).__name__}: pass a mapping.")
        self.model_settings = dict(model_settings or {})
        if not isinstance(cache, bool):
            raise InvalidInput(
                f"cache= of {name} is {checks.brief(cache)}: pass True or False. "
                "Give a retention as model_settings={'cache': '1h'}."
            )
        self.cache = cache
        self.require_finish_reason = require_finish_reason
        self.choose_tools = choose_tools
        self.compaction = Compaction() if compaction is True else compaction or None
        if not isinstance(self.compaction, Compaction | None):
            raise InvalidInput(f"compaction= of {name} is {checks.brief(compaction)}: pass perdure.Compaction(...).")
        self._check_functions()
        listed = checks.several(handoffs, f"handoffs= of {name}")
        for each in listed:
            if not isinstance(each, Agent | str):
                raise InvalidInput(
                    f"handoffs= of {name} holds {checks.brief(each)}: pass perdure.Agent objects, or their names. "
                    "A harness can be one of its tools."
                )
        self.helpers += [each for each in listed if isinstance(each, Agent)]
        names = [each if isinstance(each, str) else each.name for each in listed]
        self.handoffs = list(dict.fromkeys(sorted(names) if isinstance(handoffs, set | frozenset) else names))

    def _check_functions(self) -> None:
        of_context = [
            ("model", model) for model in (self.model, *self.fallbacks) if not hasattr(model, "request_stream")
        ]
        for option, function in (*of_context, ("instructions", self.instructions), ("choose_tools", self.choose_tools)):
            if callable(function):
                callables.check_takes(function, ("ctx",), f"{option}= of {self.name}")
        for option, given in (("before_model", "messages"), ("after_model", "response")):
            if hook := getattr(self.hooks, option):
                callables.check_takes(hook, ("ctx", given), f"The hook {option}= of {self.name}")
                callables.check_returns(hook, f"The hook {option}= of {self.name}")


def check_handoffs(agent: Agent, agents: Mapping[str, BaseAgent]) -> None:
    for name in agent.handoffs:
        if not isinstance(other := agents.get(name), Agent) or other is agent:
            raise InvalidInput(
                f"{agent.name} hands over to {checks.brief(name)}, which is not another perdure.Agent of this App. "
                "Add it to agents=."
            )
        for giver, taker in ((agent, other), (other, agent)):
            if (tool := TRANSFER_TOOL + taker.name) in giver.tools or len(tool) > _LONGEST_TOOL_NAME:
                raise InvalidInput(
                    f"{giver.name} needs the tool {tool} for a handoff, and that name is taken or has over "
                    f"{_LONGEST_TOOL_NAME} characters. Rename the agent or the tool."
                )


def _checked_model(model: Any, what: str) -> "ModelChoice":
    if not (model and isinstance(model, str)) and not hasattr(model, "request_stream") and not callable(model):
        raise InvalidInput(
            f"{what} is {checks.brief(model)}: pass 'PROVIDER:MODEL', a pydantic-ai Model, or a function."
        )
    return cast("ModelChoice", model)
