"""The agents and tasks that a worker may run, and how a worker finds them."""

import asyncio
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Container, Coroutine, Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from perdure.consumers.definitions import limits, output_types
from perdure.consumers.definitions.agent import Agent, check_handoffs
from perdure.consumers.definitions.base_agent import BaseAgent
from perdure.consumers.definitions.limits import Limits
from perdure.consumers.definitions.mcp_server import Listing, MCPTool, ServerSetup
from perdure.consumers.definitions.notices import EVENTS
from perdure.consumers.definitions.schedule import Schedule
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.definitions.tool import AnyTool, Tool, by_name
from perdure.state.commands.client import plain_input_for
from perdure.state.common import checks, handlers, loggers, settings
from perdure.state.common.errors import InvalidInput, MissingRequirement
from perdure.state.common.redaction import error_text
from perdure.state.model import prompts
from perdure.state.model.records import Awaited
from perdure.state.redis.store import Store


class Relayed(Protocol):
    @property
    def __perdure__(self) -> Callable[[Store, bool], Coroutine[Any, Any, None]]:
        """Relays to that store for ever, or with True until it is empty."""


class Scheduled(NamedTuple):
    schedule: Schedule
    handler: str
    input: Any


class App:
    """Everything a worker runs. A task is a tool that producers enqueue directly.

    Args:
        lifespan: A context manager's factory or a generator function, sync or async. It runs once in each worker
            process, and the value that it yields is `ctx.deps`.
        on: A task for any of the events 'approval', 'question', 'parked', 'uncertain' and 'finished'. Each gets a
            `Notice`.
        model_limits: Limits on the requests to each model, by its name. '*' stands for each other model.
        tenant_limits: Limits on all the steps of each tenant. '*' stands for each other tenant.
        outboxes: Each `perdure.sql.Outbox` that its workers relay.
    """

    def __init__(
        self,
        agents: Iterable[BaseAgent] = (),
        tasks: Iterable[Callable[..., Any]] = (),
        *,
        lifespan: Callable[..., Any] | None = None,
        schedules: Iterable[Schedule] = (),
        on: Mapping[str, Callable[..., Any]] | None = None,
        model_limits: Mapping[str, Limits] | None = None,
        tenant_limits: Mapping[str, Limits] | None = None,
        outboxes: Iterable[Relayed] = (),
    ) -> None:
        self.outboxes = checks.several(outboxes, "outboxes=")
        for outbox in self.outboxes:
            if not callable(getattr(outbox, "__perdure__", None)):
                raise InvalidInput(f"outboxes= holds a {type(outbox).__name__}: pass perdure.sql.Outbox objects.")
        self.model_limits = limits.by_name(model_limits, "model_limits=")
        self.tenant_limits = limits.by_name(tenant_limits, "tenant_limits=")
        self.agents: dict[str, BaseAgent] = {}
        listed = checks.several(agents, "agents=")
        for agent in listed:
            if not isinstance(agent, BaseAgent):
                raise InvalidInput(f"agents= holds {checks.brief(agent)}: pass perdure.Agent objects, or harnesses.")
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise InvalidInput(f"There are two agents named {agent.name}: rename one.")
            if isinstance(agent, Agent) and agent.output_adapter is not None:
                output_types.check(agent.output_type, agent.output_adapter, agent.name)
            listed += [helper for helper in agent.helpers if helper not in listed]
        for agent in self.agents.values():
            if isinstance(agent, Agent):
                check_handoffs(agent, self.agents)
        self.tasks = by_name(tasks, "tasks=")
        if lifespan is not None and not callable(lifespan):
            raise InvalidInput(f"lifespan= is {checks.brief(lifespan)}: pass the function, without calling it.")
        self.lifespan = lifespan
        self.__perdure__ = Registry(self, {} if on is None else on, schedules)


class Registry:
    """The engine's interface to an app: its handlers, subscriptions and schedules."""

    def __init__(self, app: App, on: object, schedules: object) -> None:
        self.runnables: dict[str, BaseAgent | Target] = {}
        """The code for each handler. Nothing else is ever run, whatever a job says."""
        for name, task in app.tasks.items():
            self.runnables |= _targets(handlers.for_task(name), task)
        for agent in app.agents.values():
            self.runnables[handlers.for_agent(agent.name)] = agent
            for name, tool in _own_tools(agent).items():
                self.runnables |= _targets(handlers.for_tool(agent.name, name), tool, agent)
            for name, approval in agent.__perdure__.approvals.items():
                self.runnables |= _targets(handlers.for_tool(agent.name, name), approval)
            if hook := agent.hooks.on_end:
                task = hook if isinstance(hook, Tool) else Tool(hook, name=agent.name)
                self.runnables[handlers.for_notice("ended", agent.name)] = Target("notice", task)
        self._agents = list(app.agents.values())
        self.servers = list(dict.fromkeys(server for agent in self._agents for server in _servers_of(agent)))
        self.unlisted = dict.fromkeys(self.servers, "it has not answered yet")
        """The MCP servers whose tools are not known yet, and why. Their agents cannot run."""
        self._listed: dict[ServerSetup, list[MCPTool]] = {}
        self.left_out: dict[str, str] = {}
        """The agents for which this machine lacks something, and what. Their steps wait for another worker."""
        self.subscriptions = self._subscribe(on)
        self.schedules = [self._schedule(app, schedule) for schedule in checks.several(schedules, "schedules=")]
        if len({scheduled.schedule.name for scheduled in self.schedules}) < len(self.schedules):
            raise InvalidInput("schedules= has two schedules of one name: rename one.")

    def queues(self) -> tuple[str, ...]:
        named = [(each if isinstance(each, BaseAgent) else each.tool).queue for each in self.runnables.values()]
        named += [queue for server in self.servers for queue in server.queues()]
        return tuple(dict.fromkeys([checks.DEFAULT_QUEUE, *filter(None, named)]))

    def users_of(self, server: ServerSetup) -> list[BaseAgent]:
        return [agent for agent in self._agents if server in _servers_of(agent) and agent.name not in self.left_out]

    def is_left_out(self, handler: str) -> bool:
        """An agent's tools go with it, since any of them may use its workspace."""
        return handlers.parse(handler).agent in self.left_out

    def require(self, agents: Iterable[str]) -> None:
        """For a caller that has no other worker to wait for."""
        if reasons := [f"{name}: {self.left_out[name]}" for name in agents if name in self.left_out]:
            raise MissingRequirement(" ".join(reasons))

    def awaited(self) -> list[Awaited]:
        return [
            Awaited(agent=agent.name, server=server.name, why=why)
            for server, why in list(self.unlisted.items())
            for agent in self.users_of(server)
        ] + [Awaited(agent=name, server="", why=why) for name, why in self.left_out.items()]

    def add_tools(self, server: ServerSetup, listing: Listing) -> None:
        """A server's first listing stands. If this raises `InvalidInput`, nothing was added."""
        if server not in self.unlisted:
            return
        listed, offers = self._listed | {server: server.tools(listing)}, {}
        targets: dict[str, Target] = {}
        for agent in self.users_of(server):
            # In the declared order, whichever server answered first, so that all workers make the same requests.
            tools = _own_tools(agent)
            for tool in (tool for each in _servers_of(agent) for tool in listed.get(each, ())):
                if (first := tools.setdefault(tool.name, tool)) is not tool:
                    other = first.origin if isinstance(first, MCPTool) else "one of its own"
                    raise InvalidInput(
                        f"{agent.name} has two tools named {tool.name}: {other}, and {tool.origin}. "
                        "Rename one, with name= in its options."
                    )
            for tool in listed[server]:
                targets |= _targets(handlers.for_tool(agent.name, tool.name), tool, agent)
            if all(each in listed for each in _servers_of(agent)):
                offers[agent] = tools
        self.runnables.update(targets)
        for agent, tools in offers.items():
            agent.tools = tools
        self._listed = listed
        self.unlisted.pop(server, None)

    async def discover(self, deps: Callable[[], Any] = lambda: None) -> None:
        """Try each MCP server once, outside a worker. Those that are down stay in `unlisted`."""
        servers = list(self.unlisted)
        try:
            for server in servers:
                server.client()  # it may refuse, which is better before any other has started
            found = await asyncio.gather(*(server.list_tools(deps) for server in servers))
        finally:
            await self.close_servers()
        for server, listing in zip(servers, found, strict=True):
            if not isinstance(listing, str):
                self.add_tools(server, listing)
            elif server in self.unlisted:
                self.unlisted[server] = listing

    async def close_servers(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))

    def _subscribe(self, on: object) -> dict[str, str]:
        if not isinstance(on, Mapping):
            raise InvalidInput(f"on= is {checks.brief(on)}: pass a mapping from events to tasks.")
        subscriptions = {}
        for event, task in on.items():
            checks.choice(event, "An event in on=", EVENTS)
            tool = task if isinstance(task, Tool) else Tool(task)
            subscriptions[event] = handlers.for_notice(event, tool.name)
            self.runnables[subscriptions[event]] = Target("notice", tool)
        return subscriptions

    def _schedule(self, app: App, schedule: object) -> Scheduled:
        if not isinstance(schedule, Schedule):
            raise InvalidInput(f"schedules= holds {checks.brief(schedule)}: pass perdure.Schedule objects.")
        handler = handler_of(schedule.target, self.runnables, schedule.input)
        if handler not in self.runnables:
            raise InvalidInput(
                f"The target of the schedule {schedule.name} is not in this App: add it to agents= or tasks=."
            )
        input = plain_input_for(handler, schedule.input)
        try:
            if handler.startswith("task:"):
                app.tasks[handlers.parse(handler).name].signature.validate(input)
        except BadArguments as problem:
            raise InvalidInput(f"The input of the schedule {schedule.name} is not valid: {problem}.") from None
        return Scheduled(schedule, handler, input)


def _servers_of(agent: BaseAgent) -> list[ServerSetup]:
    return [server.__perdure__ for server in agent.servers]


def _own_tools(agent: BaseAgent) -> dict[str, AnyTool]:
    """Another app may have added its servers' tools."""
    return {name: tool for name, tool in agent.tools.items() if not isinstance(tool, MCPTool)}


def _targets(handler: str, tool: AnyTool, agent: BaseAgent | None = None) -> dict[str, Target]:
    hooks, workspace = (agent.hooks, agent.workspace) if agent else (None, None)
    targets = {
        handler: Target(handlers.parse(handler).kind, tool, hooks=hooks, workspace=workspace),
        handlers.companion("check", handler): Target("check", tool),
    }
    if tool.compensation is not None:
        targets[handlers.companion("undo", handler)] = Target("undo", tool.compensation, tool, workspace=workspace)
    return targets


def handler_of(target: object, known: Container[str], input: object) -> str:
    """The handler of an agent or a task, or of a name. Where a name leaves it open, text is for an agent."""
    if not isinstance(target, str):
        name = getattr(target, "name", None) or getattr(target, "__name__", type(target).__name__)
        return handlers.for_agent(name) if isinstance(target, BaseAgent) else handlers.for_task(name)
    as_agent, as_task = handlers.for_agent(checks.name(target, "The name")), handlers.for_task(target)
    if (as_agent in known) != (as_task in known):
        return as_agent if as_agent in known else as_task
    return as_agent if prompts.is_prompt(input) else as_task


def named(path: str | None) -> str:
    """The `MODULE:app` that was given, or else PERDURE_APP."""
    path = settings.clean(path or "") or settings.read("PERDURE_APP")
    if not path:
        raise InvalidInput("No app was named. Pass MODULE:app, such as myproject.agents:app, or set PERDURE_APP.")
    if "://" in path:  # it is not shown, since it may have a password
        raise InvalidInput("The app is a URL. Pass MODULE:app or set PERDURE_APP, and put a Redis URL in PERDURE_URL.")
    return path


def load(path: str | None) -> App:
    """Import `MODULE:app` from the current folder."""
    name, _, attribute = named(path).partition(":")
    settings.clean_library_variables()  # the app may build its models as it is imported
    module, attribute = import_module(name), attribute or "app"
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        others = [name for name, value in vars(module).items() if isinstance(value, App)]
        fix = f"Use {module.__name__}:{others[0]}." if others else f"Add `{attribute} = App(agents=[...])` to it."
        raise InvalidInput(f"{module.__name__}:{attribute} is not a perdure App. {fix}")
    return app


def module_name(given: str) -> str:
    return given.removesuffix(".py").replace(os.sep, ".").lstrip(".")


def import_module(name: str) -> ModuleType:
    """Import a user's module, named with dots or as a file, from the current folder."""
    name = module_name(name)
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InvalidInput(
                f"There is no module {name!r} in {os.getcwd()} or on the Python path. Check its name."
            ) from None
        raise InvalidInput(f"Importing {name!r} failed{where(error)}: {error_text(error)}") from None
    finally:
        loggers.recover()


def where(error: BaseException) -> str:
    """The last line of the user's own code that an error passed through."""
    own = (os.path.dirname(os.path.dirname(module)) for module in (__file__, checks.__file__))
    libraries = (sys.prefix, sys.base_prefix, *own, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
