"""List the tools of an app's MCP servers, and keep trying those that are down while the process serves the rest."""

import asyncio
import logging
from collections.abc import Callable, Container
from typing import Any

from perdure.consumers.definitions.app import App
from perdure.consumers.definitions.mcp_server import Listing, ServerSetup
from perdure.state.common.errors import InvalidInput

log = logging.getLogger("perdure.worker")

# How long a starting worker waits, so that it can refuse an app that is wrong before it takes any step.
_HTTP_SECONDS, _STDIO_SECONDS = 3.0, 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


class Discovery:
    """With `agents`, it is only for the servers of those agents."""

    def __init__(self, app: App, deps: Any, agents: Container[str] | None = None) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.listings: dict[str, Listing] = {}
        """What it has found, by the server's place in the registry's `servers`."""
        self._registry, self._deps = app.__perdure__, deps
        self._servers = [
            server
            for server in self._registry.unlisted
            if any(agents is None or agent.name in agents for agent in self._registry.users_of(server))
        ]
        self._tried = {server: asyncio.Event() for server in self._servers}
        self._mistakes: list[InvalidInput] = []
        self._logged: dict[ServerSetup, str] = {}
        self._started = False
        self._tasks = [asyncio.create_task(self._keep_trying(server)) for server in self._servers]

    async def start(self, *, to_the_end: bool = False) -> None:
        """Wait a little for the first tries, or until they end. Raises `InvalidInput` if one finds the app wrong."""

        async def wait(server: ServerSetup) -> None:
            try:
                async with asyncio.timeout(None if to_the_end else _STDIO_SECONDS if server.command else _HTTP_SECONDS):
                    await self._tried[server].wait()
            except TimeoutError:
                self._warn(server, self._registry.unlisted.get(server, ""))

        await asyncio.gather(*map(wait, self._servers))
        if self._mistakes:
            raise self._mistakes[0]

    def go_on(self, on_change: Callable[[], None]) -> None:
        """From now on a mistake holds up only its server's agents, as an outage does."""
        self.on_change, self._started = on_change, True

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_trying(self, server: ServerSetup) -> None:
        pause = _FIRST_PAUSE
        while server in self._registry.unlisted and (why := await self._try(server)):
            if server in self._registry.unlisted and why != self._registry.unlisted[server]:
                self._registry.unlisted[server] = why
                self.on_change()
            self._tried[server].set()
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        if server in self._logged:
            log.info(
                "The tools of the MCP server %s are listed, so %s on", server.name, self._agents(server, "goes", "go")
            )
        self._tried[server].set()
        self.on_change()

    async def _try(self, server: ServerSetup) -> str | None:
        """Returns why it failed."""
        try:
            if isinstance(found := await server.list_tools(lambda: self._deps), str):
                self._warn(server, found)
                return found
            self._registry.add_tools(server, found)
        except InvalidInput as mistake:
            why = str(mistake).rstrip(".")
            if self._started:
                self._warn(server, why)
            else:
                self._mistakes.append(mistake)
            return why
        self.listings[str(self._registry.servers.index(server))] = found
        return None

    def _warn(self, server: ServerSetup, why: str) -> None:
        if self._logged.get(server) != why:
            self._logged[server] = why
            log.warning(
                "The tools of the MCP server %s could not be listed, so %s until they can be: %r",
                server.name,
                self._agents(server, "waits", "wait"),
                why,
            )

    def _agents(self, server: ServerSetup, one: str, several: str) -> str:
        names = [agent.name for agent in self._registry.users_of(server)]
        return f"the agents {', '.join(names)} {several}" if names[1:] else f"the agent {names[0]} {one}"
