"""Prepare an app to run: check the machine, import the libraries, and enter the app's lifespan."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.app import App
from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.consumers.definitions.callables import signature_of
from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.workspaces import scratch
from perdure.state.common import checks, loggers, redaction
from perdure.state.common.errors import InvalidInput, MissingRequirement

log = logging.getLogger("perdure.worker")


def prepare_agents(app: App, queues: Sequence[str] = (), *more: Callable[[BaseAgent], None]) -> None:
    """Leave out the agents for which this machine lacks something. Imports take seconds, which no step should pay."""
    left_out: dict[str, str] = {}
    for agent in app.agents.values():
        import perdure.consumers.llm.model_step

        if not isinstance(agent, Agent):
            import perdure.consumers.harnesses.harness_step  # noqa: F401
        # Every check runs, so that what is missing does not hide a mistake.
        if missing := [why for check in (_check_agent, _check_servers, *more) if (why := _missing(check, agent))]:
            left_out[agent.name] = " ".join(missing)
    app.__perdure__.left_out = left_out
    if left_out and not _has_work(app, queues):
        reasons = " ".join(f"{name}: {why}" for name, why in left_out.items())
        raise MissingRequirement(f"This worker has nothing that it can run. {reasons}")
    for name, why in left_out.items():
        log.warning("The agent %s is left out, and its steps wait for another worker. %s", name, why)


def _missing(check: Callable[[BaseAgent], None], agent: BaseAgent) -> str | None:
    """What this machine lacks. Raises `InvalidInput` for a mistake in the app."""
    try:
        check(agent)
    except ImportError as error:
        return f"It needs a library that is missing ({error}). Install perdure with the agent's extra."
    except InvalidInput as error:
        # The refusal that follows a failed import names the extra to install.
        if isinstance(error, MissingRequirement) or isinstance(error.__context__, ImportError):
            return str(error)
        raise InvalidInput(f"{agent.name}: {str(error).removeprefix(f'{agent.name}: ')}") from None
    return None


def _check_agent(agent: BaseAgent) -> None:
    agent.__perdure__.check()


def _check_servers(agent: BaseAgent) -> None:
    try:
        if agent.servers:
            import perdure.consumers.mcp.client  # noqa: F401
    except ImportError:
        raise MissingRequirement("Its MCP servers need the SDK: install perdure with its 'mcp' extra.") from None


def _has_work(app: App, queues: Sequence[str]) -> bool:
    """Whether an agent or a task is left, and one of the given queues is not just for agents that are left out."""
    registry = app.__perdure__
    kept = [agent for agent in app.agents.values() if agent.name not in registry.left_out]
    wanted = {task.queue or checks.DEFAULT_QUEUE for task in app.tasks.values()}.union(*map(_queues_of, kept))
    in_vain = set[str]().union(*(_queues_of(app.agents[name]) for name in registry.left_out)) - wanted
    return bool(wanted) and not (queues and in_vain.issuperset(queues))


def _queues_of(agent: BaseAgent) -> set[str]:
    of_servers = (queue for server in agent.servers for queue in server.__perdure__.queues())
    return set(filter(None, [agent.queue, *(tool.queue for tool in agent.tools.values()), *of_servers]))


def preload(app: App, queues: Sequence[str] = ()) -> None:
    """Prepare the agents and their models once, for all the processes that are forked later."""
    if not app.agents:
        return
    from perdure.consumers.llm import models

    warnings: dict[str, str] = {}

    def check_model(agent: BaseAgent) -> None:
        if isinstance(agent, Agent) and (warning := models.prepare(agent)):
            warnings[agent.name] = warning

    prepare_agents(app, queues, check_model)
    for name, warning in warnings.items():
        if name not in app.__perdure__.left_out:
            log.warning("%s", warning)
    own = [agent for agent in app.agents.values() if isinstance(agent, Agent)]
    used = [model for agent in own for model in (agent.model, *agent.fallbacks)]
    if len(own) == len(app.agents) and not any(map(callable, used)):
        for name in app.model_limits.keys() - {"*", *(name for model in used for name in models.names_of(model))}:
            log.warning("model_limits= names %r, which no agent uses. Check its spelling.", name)


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[Any]:
    # For asyncio.to_thread and getaddrinfo, which then wait for a thread where they would have failed.
    threads = Threads(min(32, (os.cpu_count() or 1) + 4), "perdure-asyncio")
    threads.reserve()
    asyncio.get_running_loop().set_default_executor(threads)
    if any(agent.workspace for agent in app.agents.values()):
        threads.submit(scratch.sweep)
    async with AsyncExitStack() as stack:
        deps = None if app.lifespan is None else await _enter(stack, app.lifespan, app)
        redaction.hide(redaction.marked_in(deps))
        loggers.recover()
        stack.push_async_callback(app.__perdure__.close_servers)
        yield deps


async def _enter(stack: AsyncExitStack, factory: Callable[..., Any], app: App) -> Any:
    if inspect.isasyncgenfunction(factory):
        factory = asynccontextmanager(factory)
    elif inspect.isgeneratorfunction(factory):
        factory = contextmanager(factory)
    manager: Any = factory(app) if _wants_app(factory) else factory()
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    if hasattr(manager, "__enter__"):
        return stack.enter_context(manager)
    raise InvalidInput("lifespan= gave no context manager: make it a function that yields ctx.deps.")


def _wants_app(factory: Callable[..., Any]) -> bool:
    try:
        signature_of(factory).bind()
    except TypeError:
        return True
    return False
