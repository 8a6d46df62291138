"""One run of an agent of the OpenAI Agents SDK, on copies of the app's objects whose work is done in steps."""

import asyncio
import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from agents import Agent, AgentsException, Handoff, RunConfig, Runner, handoff
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from perdure.consumers.definitions.hooks import ask
from perdure.consumers.errors import ToolError
from perdure.consumers.harnesses.costs import with_cost
from perdure.consumers.harnesses.openai_agents import graph, guardrails, history, items, model, servers, tools
from perdure.consumers.harnesses.openai_agents.scope import Entry, Scope, current
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.state.model import prompts
from perdure.state.model.usage import Usage

_ORIGINAL = "_perdure_original"


def prepare() -> None:
    """Before processes are forked. The libraries load much on first use, which would block each new process."""
    for resource in ("chat", "responses"):
        import_module(f"openai.resources.{resource}")
    with_cost(Usage(1, 1), "unknown", {})


async def run(
    harness: Harness,
    agent: Agent[Any],
    turn: Turn,
    make_context: Any,
    options: dict[str, Any],
    require_finish_reason: bool,
) -> Any:
    operations = turn.__perdure__
    context = await ask(operations.runtime.threads, make_context, turn.ctx) if make_context else turn.ctx.deps
    earlier, speaker = history.load(turn)
    prompt = items.content_of(prompts.parts_of(operations.input))
    config = _durable_config(options.get("run_config"))
    config.group_id = config.group_id or operations.lease.session  # the library makes the prompt cache's key from it
    start = _mirror(graph.named(agent, speaker) or agent, agent)
    if getattr(start, _ORIGINAL) is not agent:  # or a handoff would take the next prompts past them
        own = [each for each in getattr(start, _ORIGINAL).input_guardrails if each not in agent.input_guardrails]
        start.input_guardrails = guardrails.durable([*agent.input_guardrails, *own])
    if config.output_guardrails or any(each.output_guardrails for each in graph.reachable(agent)):
        history.mark(turn, history.ANSWER, is_checked=False)
    if not isinstance(runner := get_default_agent_runner(), _DurableRunner):
        set_default_agent_runner(_DurableRunner(runner))
    approves_last = bool(config.tool_execution and config.tool_execution.pre_approval_tool_input_guardrails)
    current.set(Scope(entry := Entry(harness, turn, require_finish_reason, approves_last)))
    said: Any = [*earlier, {"role": "user", "content": prompt}] if earlier or not isinstance(prompt, str) else prompt
    options = options | {"run_config": config, "context": context, "max_turns": None}  # the harness counts turns
    try:
        with entry.servers:
            result = await Runner.run(start, said, **options)
    except AgentsException as error:
        if type(error) in guardrails.TRIPWIRES:
            raise ToolError(guardrails.reason(error)) from None
        cause = tools.own_cause(error) or error
        raise cause from cause.__cause__  # which may tell that a retry would help
    history.store(turn, result.to_input_list(mode="normalized"), result.last_agent.name)
    return result.final_output


def _mirror(agent: Agent[Any], first: Agent[Any]) -> Agent[Any]:
    """Those that it hands off to are copied when it does, so a circle of handoffs is no trouble."""
    graph.check(agent := getattr(agent, _ORIGINAL, agent))
    mirror = copy.copy(agent)

    async def get_mcp_tools(context: Any) -> list[Any]:
        listing = partial(type(agent).get_mcp_tools, mirror, context)
        scope = current.get()
        return await (servers.listed(agent.mcp_servers, scope.entry.servers, listing) if scope else listing())

    async def get_all_tools(context: Any) -> list[Any]:
        listed = await type(agent).get_all_tools(mirror, context)
        if (scope := current.get()) is None:
            return listed
        scope.agent, own = mirror, [tools.durable(scope, tool) for tool in listed]
        return own + [tools.of_perdure(scope, spec) for spec in scope.entry.turn.tools if not scope.path]

    vars(mirror).update({_ORIGINAL: agent, "get_all_tools": get_all_tools, "get_mcp_tools": get_mcp_tools})
    mirror.model, mirror.model_settings = model.durable(agent.model), model.without_retries(agent.model_settings)
    mirror.input_guardrails = guardrails.durable(agent.input_guardrails)
    mirror.output_guardrails = guardrails.durable(agent.output_guardrails)
    mirror.handoffs = [
        tools.durable_handoff(to if isinstance(to, Handoff) else handoff(to), first, lambda next: _mirror(next, first))
        for to in agent.handoffs
    ]
    return mirror


def _durable_config(given: RunConfig | dict[str, Any] | None) -> RunConfig:
    config = copy.copy(given) if isinstance(given, RunConfig) else RunConfig(**given or {})
    config.model, config.model_settings = model.durable(config.model), model.without_retries(config.model_settings)
    if not isinstance(config.model_provider, model.DurableProvider):
        config.model_provider = model.DurableProvider(config.model_provider)
    config.input_guardrails = guardrails.durable(config.input_guardrails)
    config.output_guardrails = guardrails.durable(config.output_guardrails)
    return config


class _DurableRunner(AgentRunner):
    """Only the library's runner sees the agent that a guardrail runs. Outside a harness it changes nothing."""

    def __init__(self, wrapped: AgentRunner) -> None:
        self._wrapped = wrapped

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _scoped(starting_agent, options) as agent:
            return await self._wrapped.run(agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _scoped(starting_agent, options) as agent:
            return self._wrapped.run_streamed(agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        with _scoped(starting_agent, options) as agent:
            return self._wrapped.run_sync(agent, input, **options)


@contextmanager
def _scoped(agent: Agent[Any], options: dict[str, Any]) -> Iterator[Agent[Any]]:
    outer, inner = current.get(), None
    with suppress(RuntimeError):  # a thread with another loop, or none, cannot make steps
        if outer is not None and asyncio.get_running_loop() is outer.entry.loop:
            if outer.entry.has_begun:
                inner = Scope(outer.entry, outer.name("run"), is_answered_for=outer.is_answered_for)
                agent, options["run_config"] = _mirror(agent, agent), _durable_config(options.get("run_config"))
            else:
                inner, outer.entry.has_begun = outer, True
            inner.options = options
    token = current.set(inner)
    try:
        yield agent
    finally:
        current.reset(token)
