"""The agents and tasks that a worker may run, and how a worker finds them."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from perdure.consumers.agent import Agent
from perdure.consumers.tool import AnyTool, by_name
from perdure.state import checks, handlers
from perdure.state.errors import InvalidInput
from perdure.state.holders import CatalogEntry
from perdure.state.redact import error_text


class App:
    """Everything a worker runs. A task is a tool that producers enqueue directly.

    `lifespan` is a context manager's factory or a generator function, sync or async. It runs once in each
    worker process, and what it yields is `ctx.deps`.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        tasks: Iterable[Callable[..., Any]] = (),
        *,
        lifespan: Callable[..., Any] | None = None,
    ) -> None:
        self.agents: dict[str, Agent] = {}
        for agent in checks.several(agents, "agents="):
            if not isinstance(agent, Agent):
                raise InvalidInput(f"agents= holds {checks.brief(agent)}: pass perdure.Agent objects.")
            if agent.name in self.agents:
                raise InvalidInput(f"agents= has two agents named {agent.name}: rename one.")
            self.agents[agent.name] = agent
        self.tasks = by_name(tasks, "tasks=")
        if lifespan is not None and not callable(lifespan):
            raise InvalidInput(f"lifespan= is {checks.brief(lifespan)}: pass the function, without calling it.")
        self.lifespan = lifespan


def runnables(app: App) -> dict[str, Agent | AnyTool]:
    """What runs each handler. Nothing else is ever run, whatever a job says."""
    found: dict[str, Agent | AnyTool] = {handlers.for_task(name): task for name, task in app.tasks.items()}
    for agent in app.agents.values():
        found[handlers.for_agent(agent.name)] = agent
        found |= {handlers.for_tool(agent.name, name): tool for name, tool in agent.tools.items()}
    return found


def catalog(app: App) -> list[CatalogEntry]:
    entries = []
    for handler, runnable in runnables(app).items():
        if isinstance(runnable, Agent):
            entries.append(CatalogEntry(handler, "safe", "hold", runnable.timeout, runnable.queue))
        elif handlers.parse(handler).kind == "task":
            queue = runnable.queue or checks.DEFAULT_QUEUE
            entries.append(CatalogEntry(handler, runnable.replay, "hold", runnable.timeout, queue))
        else:
            entries.append(CatalogEntry(handler, runnable.replay, runnable.on_uncertain, runnable.timeout))
    return entries


def declared_queues(app: App) -> tuple[str, ...]:
    named = [runnable.queue for runnable in runnables(app).values() if runnable.queue]
    return tuple(dict.fromkeys([checks.DEFAULT_QUEUE, *named]))


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[Any]:
    factory = app.lifespan
    if factory is None:
        yield None
        return
    if inspect.isasyncgenfunction(factory):
        factory = asynccontextmanager(factory)
    elif inspect.isgeneratorfunction(factory):
        factory = contextmanager(factory)
    manager: Any = factory(app) if _wants_app(factory) else factory()
    async with AsyncExitStack() as stack:
        if hasattr(manager, "__aenter__"):
            yield await stack.enter_async_context(manager)
        elif hasattr(manager, "__enter__"):
            yield stack.enter_context(manager)
        else:
            raise InvalidInput("lifespan= gave no context manager: make it a function that yields ctx.deps.")


def _wants_app(factory: Callable[..., Any]) -> bool:
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return True
    return False


def load(path: str | None) -> App:
    """Import `MODULE:app` from the current folder."""
    path = path or os.environ.get("PERDURE_APP")
    if not path:
        raise InvalidInput("No app was named. Pass MODULE:app, such as myproject.agents:app, or set PERDURE_APP.")
    module_name, _, attribute = path.partition(":")
    module_name, attribute = (module_name.removesuffix(".py").replace(os.sep, ".").lstrip("."), attribute or "app")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InvalidInput(
                f"There is no module {module_name!r} in {os.getcwd()} or on the Python path. Check MODULE:app."
            ) from None
        raise InvalidInput(f"Importing {module_name!r} failed{where(error)}: {error_text(error)}") from None
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        others = [name for name, value in vars(module).items() if isinstance(value, App)]
        fix = f"Use {module_name}:{others[0]}." if others else f"Add `{attribute} = App(agents=[...])` to it."
        raise InvalidInput(f"{module_name}:{attribute} is not a perdure App. {fix}")
    return app


def where(error: BaseException) -> str:
    """The last line of the user's own code that an error passed through."""
    libraries = (sys.prefix, sys.base_prefix, os.path.dirname(__file__), os.path.dirname(checks.__file__), "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
