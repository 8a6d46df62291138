"""The options that perdure's own agents and harnesses share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from perdure.consumers.definitions import callables
from perdure.consumers.definitions import retry as retries
from perdure.consumers.definitions.builtin_tools import Builtins, tools_for
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.hooks import Hooks
from perdure.consumers.definitions.mcp_server import MCPServer
from perdure.consumers.definitions.prices import Prices, checked_prices
from perdure.consumers.definitions.retry import Retry
from perdure.consumers.definitions.tool import AnyTool, Tool, by_name
from perdure.consumers.workspaces.base import Workspace
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.usage import Budget, budget_fields

Tools = Iterable["Callable[..., Any] | BaseAgent | MCPServer"]


class AgentSetup(NamedTuple):
    """The engine's interface to an agent, beyond the agent's public options."""

    check: Callable[[], None]
    """Raises `MissingRequirement` if this machine cannot run the agent, and `InvalidInput` for a mistake."""
    approvals: dict[str, AnyTool]
    """For each of a harness's own tools that may need approval, the step that asks for it."""


class BaseAgent:
    def __init__(
        self,
        name: str,
        *,
        tools: Tools = (),
        workspace: Workspace | None = None,
        builtins: Builtins = False,
        description: str | None = None,
        max_turns: int = 50,
        queue: str | None = None,
        retry: Retry | None = None,
        timeout: Duration = 900.0,
        budget: Budget | None = None,
        prices: Prices | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        self.name = checks.name(name, "The agent's name")
        self.description = checks.optional_text(description, f"description= of {name}")
        if not isinstance(workspace, Workspace | None):
            raise InvalidInput(
                f"workspace= of {name} is {checks.brief(workspace)}: pass Virtual(), Sandbox() or Local(folder)."
            )
        self.workspace = workspace
        if callable(tools):
            raise InvalidInput(f"tools= of {name} is a function: pass a list, and a function as choose_tools=.")
        listed = checks.several(tools, f"tools= of {name}")
        if isinstance(tools, set | frozenset):  # its order differs between processes, which would cost the prompt cache
            listed.sort(key=lambda tool: str(getattr(tool, "name", None) or callables.name_of(tool)))
        listed += tools_for(workspace, builtins, name)
        self.servers = [tool for tool in listed if isinstance(tool, MCPServer)]
        listed = [tool for tool in listed if not isinstance(tool, MCPServer)]
        self.helpers = [tool for tool in listed if isinstance(tool, BaseAgent)]
        self.tools = by_name([_as_tool(t) if isinstance(t, BaseAgent) else t for t in listed], f"tools= of {name}")
        self.max_turns = checks.count(max_turns, f"max_turns= of {name}")
        self.queue = checks.DEFAULT_QUEUE if queue is None else checks.queue(queue)
        self.retry = retries.checked(retry)
        self.timeout = checks.seconds(timeout, f"timeout= of {name}", positive=True)
        self.budget = budget
        budget_fields(budget)
        self.prices = checked_prices(prices or {}, name)
        self.hooks = hooks or Hooks()
        if not isinstance(self.hooks, Hooks):
            raise InvalidInput(f"hooks= of {name} is {checks.brief(hooks)}: pass perdure.Hooks(...).")
        self._approvals: dict[str, AnyTool] = {}

    @property
    def __perdure__(self) -> AgentSetup:
        return AgentSetup(self._check, self._approvals)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _check(self) -> None:
        if self.workspace is not None:
            self.workspace.__perdure__.check()


class Delegation(Tool[..., Any]):
    """An agent as a tool of another."""


def _as_tool(agent: BaseAgent) -> AnyTool:
    async def ask(ctx: Context, prompt: str) -> Any:
        return await ctx.call("ask", agent, prompt)

    ask.__doc__ = agent.description or f"Ask the agent {agent.name}. It sees only the prompt that you give it."
    return Delegation(ask, name=agent.name, replay="safe")
