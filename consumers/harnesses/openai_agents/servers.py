"""An agent's own MCP servers. One that the app has not connected is connected for as long as runs use it."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

from perdure.consumers.errors import Transient
from perdure.state.common.redaction import error_text


class _Connection:
    """The library must connect and disconnect in one task, which must outlive the run that came first."""

    def __init__(self, server: Any, previous: "_Connection | None") -> None:
        self.users, self.error = set[ExitStack](), ""
        self.is_settled, self.is_unused = asyncio.Event(), asyncio.Event()
        self.task = asyncio.Task(self._hold(server, previous), context=contextvars.Context())

    def leave(self, user: ExitStack) -> None:
        self.users.discard(user)
        if not self.users:
            self.is_unused.set()

    async def _hold(self, server: Any, previous: "_Connection | None") -> None:
        try:
            if previous is not None:
                await asyncio.wait([previous.task])
            await server.connect()
            self.is_settled.set()
            await self.is_unused.wait()
        except BaseException as error:  # the client cancels this task when its transport fails
            self.error = error_text(error)
        finally:
            self.is_unused.set()
            self.is_settled.set()
            try:
                await server.cleanup()
            finally:
                if _connections.get(id(server)) is self:
                    del _connections[id(server)]


_connections: dict[int, _Connection] = {}


async def listed(servers: list[Any], user: ExitStack, listing: Callable[[], Awaitable[list[Any]]]) -> list[Any]:
    """Listing has no effect, so the run tries again, on a new connection if no other run keeps this one."""
    for server in servers:
        await _connect(server, user)
    try:
        return await listing()
    except Exception as error:
        raise Transient(f"the tools of an MCP server could not be listed: {error_text(error)}") from error


async def _connect(server: Any, user: ExitStack) -> None:
    """Until `user` is closed. A server of the app's own class, with no `session`, is the app's to connect."""
    connection = _connections.get(id(server))
    if connection is None and getattr(server, "session", True) is not None:
        return
    if connection is None or connection.is_unused.is_set():
        connection = _connections[id(server)] = _Connection(server, connection)
    if user not in connection.users:
        connection.users.add(user)
        user.callback(connection.leave, user)
    await connection.is_settled.wait()
    if connection.error:
        raise Transient(f"the MCP server {server.name!r} could not be reached: {connection.error}")
