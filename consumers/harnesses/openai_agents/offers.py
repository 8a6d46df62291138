"""What a request offered. `is_enabled` may say otherwise at a replay, and its response must be followed as it was."""

from typing import Any

from agents import FunctionTool, Handoff
from agents.mcp import MCPUtil

from perdure.consumers.harnesses.openai_agents import tools
from perdure.consumers.harnesses.openai_agents.scope import Scope


def of(scope: Scope, request: dict[str, Any]) -> list[str]:
    """The keys of the agent's own tools and handoffs in the request."""
    return [key for each in (*request["tools"], *request["handoffs"]) if (key := _key(scope, each))]


def restore(scope: Scope, request: dict[str, Any], offered: list[str] | None) -> None:
    """The library looks up a response's calls in the request's lists, so they are changed in place."""
    if offered is None or offered == of(scope, request):
        return
    for listed, declared in ((request["tools"], scope.agent.tools), (request["handoffs"], scope.agent.handoffs)):
        listed[:] = [each for each in listed if _key(scope, each) in (None, *offered)]
        missing = set(offered).difference(_key(scope, each) for each in listed)
        listed += [_durable(scope, each) for each in declared if _key(scope, each) in missing]


def _durable(scope: Scope, part: Any) -> Any:
    if isinstance(part, Handoff):
        return part
    return tools.durable(scope, MCPUtil._apply_agent_approval_policy(part, scope.agent))  # noqa: SLF001


def _key(scope: Scope, part: Any) -> str | None:
    """Namesakes may be enabled in turn, so they are numbered. A copy is known by its `is_enabled`."""
    if not (name := _name(part)):
        return None
    namesakes = [each for each in (*scope.agent.tools, *scope.agent.handoffs) if _name(each) == name]
    return next((f"{name} {n}" for n, each in enumerate(namesakes, 1) if each.is_enabled is part.is_enabled), None)


def _name(part: Any) -> str | None:
    if isinstance(part, Handoff):
        return part.tool_name
    return part.qualified_name if isinstance(part, FunctionTool) else None
