"""The policy of each handler, as a worker registers it for the scripts to read."""

from dataclasses import replace
from typing import NamedTuple, cast

from perdure.consumers.definitions import limits
from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.app import App
from perdure.consumers.definitions.base_agent import BaseAgent, Delegation
from perdure.consumers.definitions.hooks import HOOK_SECONDS, Hooks
from perdure.consumers.definitions.target import Target
from perdure.consumers.harnesses.base import BaseHarness
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.common import checks, handlers
from perdure.state.model.records import Awaited
from perdure.state.model.usage import budget_fields


class Offer(NamedTuple):
    """What one process can run. It grows as the process lists the tools of MCP servers."""

    catalog: list[CatalogEntry]
    awaited: list[Awaited]


def offer(app: App) -> Offer:
    return Offer(awaited=app.__perdure__.awaited(), catalog=catalog(app))


def catalog(app: App) -> list[CatalogEntry]:
    """A left-out agent still declares its queue and its notices. It is `awaited`, so its steps are not taken."""
    registry = app.__perdure__
    runnables = [
        (handler, runnable)
        for handler, runnable in list(registry.runnables.items())
        if isinstance(runnable, BaseAgent) or not registry.is_left_out(handler)
    ]
    return [replace(_entry(app, *each), tenants=bool(app.tenant_limits)) for each in runnables]


def _entry(app: App, handler: str, runnable: BaseAgent | Target) -> CatalogEntry:
    subscriptions = app.__perdure__.subscriptions or None
    if isinstance(runnable, BaseAgent):
        return _agent_entry(app, handler, runnable)
    kind, tool = runnable.kind, runnable.tool
    if kind == "check":
        return CatalogEntry(handler, "safe", "hold", tool.timeout, tool.queue)
    return CatalogEntry(
        handler,
        tool.replay,
        tool.on_uncertain if kind == "tool" else "hold",
        tool.timeout + (HOOK_SECONDS if runnable.hooks.after_tool else 0),
        # A compensation that names no queue stays on that of the call which it undoes.
        {"tool": None, "undo": tool.queue}.get(kind, tool.queue or checks.DEFAULT_QUEUE),
        screen=bool(tool.approval or tool.key or runnable.hooks.before_tool),
        reads=runnable.takes_context
        or bool(tool.docs or tool.approval or tool.key or tool.reconcile)
        or runnable.hooks != Hooks(),
        writes=list(tool.docs),
        workspace=tool.workspace,
        delegates=isinstance(tool, Delegation),
        reconcile=bool(tool.reconcile),
        undo=handlers.companion("undo", handler) if tool.compensation else None,
        subscriptions=subscriptions if kind == "task" else None,
        limits=limits.gates(tool.limits, f"the tool {tool.name}"),
    )


def _agent_entry(app: App, handler: str, agent: BaseAgent) -> CatalogEntry:
    ended = {"ended": handlers.for_notice("ended", agent.name)} if agent.hooks.on_end else {}
    entry = CatalogEntry(handler, "safe", "hold", agent.timeout, agent.queue, budget=budget_fields(agent.budget))
    entry = replace(entry, subscriptions=app.__perdure__.subscriptions | ended or None)
    if not isinstance(agent, Agent):
        return replace(entry, reads=True, harness=True, writes=list(cast(BaseHarness, agent).docs))
    from perdure.consumers.llm import models

    hooks, options = agent.hooks, (agent.model, *agent.fallbacks, agent.instructions, agent.choose_tools)
    reads = any(map(callable, (*options, hooks.before_model, hooks.after_model)))
    return replace(entry, reads=reads, model=models.first_gate(agent, app.model_limits), team=_team(app, agent))


def _team(app: App, agent: Agent) -> list[str]:
    names = list(agent.handoffs)
    for name in names:
        names += [other for other in cast(Agent, app.agents[name]).handoffs if other not in names]
    return names
