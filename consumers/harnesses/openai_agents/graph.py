"""The agents and the tools that an agent leads to."""

import inspect
from collections.abc import Iterator
from typing import Any

from agents import Agent as Agent
from agents import ApplyPatchTool, ComputerTool, CustomTool, FunctionTool, Handoff, LocalShellTool, ShellTool, Tool

from perdure.state.common.errors import InvalidInput


def target_of(handoff: "Handoff[Any, Any] | Agent[Any]") -> Agent[Any] | None:
    """None if only the handoff's own function knows."""
    if isinstance(handoff, Agent):
        return handoff
    target = handoff._agent_ref() if handoff._agent_ref else None  # noqa: SLF001
    return target if isinstance(target, Agent) else None


def has_callback(handoff: Handoff[Any, Any]) -> bool:
    """`handoff()` keeps `on_handoff` only in a closure. Any other function may do anything."""
    function = next(iter(getattr(handoff.on_invoke_handoff, "args", ())), None)
    return (
        not inspect.isfunction(function) or inspect.getclosurevars(function).nonlocals.get("on_handoff", 1) is not None
    )


def agent_behind(tool: Tool) -> Agent[Any] | None:
    agent = getattr(tool, "_agent_instance", None)
    return agent if isinstance(agent, Agent) else None


def reachable(first: Agent[Any], *, through_tools: bool = False) -> Iterator[Agent[Any]]:
    found = [first]
    for agent in found:
        yield agent
        for other in [*map(target_of, agent.handoffs), *map(agent_behind, agent.tools if through_tools else ())]:
            if other is not None and not any(other is each for each in found):
                found.append(other)


def named(first: Agent[Any], name: str) -> Agent[Any] | None:
    return next((agent for agent in reachable(first) if agent.name == name), None)


def tool_names(first: Agent[Any]) -> tuple[list[str], bool]:
    """Returns the names of the tools and the handoffs, and whether there can be no others."""
    names, listed_in_full = list[str](), True
    for agent in reachable(first, through_tools=True):
        check(agent)
        names += [tool.name for tool in agent.tools if isinstance(tool, FunctionTool)]
        names += [Handoff.default_tool_name(to) if isinstance(to, Agent) else to.tool_name for to in agent.handoffs]
        listed_in_full &= not agent.mcp_servers and all(map(target_of, agent.handoffs))
    return list(dict.fromkeys(names)), listed_in_full


def check(agent: Agent[Any]) -> None:
    """These act in the worker by ways of their own, so a replay would act again."""
    is_sandboxed = any(kind.__name__ == "SandboxAgent" for kind in type(agent).__mro__)
    for part in [agent] if is_sandboxed else filter(_acts_outside_steps, agent.tools):
        raise InvalidInput(
            f"perdure cannot make the calls of the {type(part).__name__} {part.name!r} durable. Use a function tool, "
            "or give the harness a workspace= and builtins=True."
        )


def _acts_outside_steps(tool: Tool) -> bool:
    is_local_shell = isinstance(tool, ShellTool) and tool.executor is not None
    return is_local_shell or isinstance(tool, LocalShellTool | ApplyPatchTool | ComputerTool | CustomTool)
