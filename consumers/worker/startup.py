"""Prepare an app to run: check the machine, import the libraries, and enter the app's lifespan."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.app import App
from perdure.consumers.definitions.callables import signature_of
from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.workspaces import scratch
from perdure.state.common import loggers, redaction
from perdure.state.common.errors import InvalidInput

log = logging.getLogger("perdure.worker")


def prepare_agents(app: App) -> None:
    """Refuse a machine that lacks something, such as bubblewrap. Imports take seconds, which no step should pay."""
    for agent in app.agents.values():
        import perdure.consumers.llm.model_step

        if not isinstance(agent, Agent):
            import perdure.consumers.harnesses.harness_step
        try:
            agent.__perdure__.check()
        except InvalidInput as error:
            raise InvalidInput(f"{agent.name}: {error}") from None
    if app.__perdure__.servers:
        with suppress(ImportError):  # it is reported with the server that needs it
            import perdure.consumers.mcp.client  # noqa: F401


def preload(app: App) -> None:
    """Prepare the agents and their models once, for all the processes that are forked later."""
    if not app.agents:
        return
    from perdure.consumers.llm import models

    prepare_agents(app)
    own = [agent for agent in app.agents.values() if isinstance(agent, Agent)]
    for warning in filter(None, map(models.prepare, own)):
        log.warning("%s", warning)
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
