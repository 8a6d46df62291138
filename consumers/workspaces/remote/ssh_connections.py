"""A process's connections to one SSH server. They live on the service loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import asyncssh

from perdure.consumers.errors import Transient

_CHANNELS = 8  # OpenSSH allows ten on a connection by default
_IDLE_SECONDS = 60.0


@dataclass(eq=False)
class _Line:
    connection: asyncssh.SSHClientConnection
    users: int = 0
    closing: asyncio.TimerHandle | None = None


class Connections:
    def __init__(self, connect: Callable[[], Awaitable[asyncssh.SSHClientConnection]]) -> None:
        self._connect, self._lines = connect, list[_Line]()
        self._connecting = asyncio.Lock()  # a server drops logins when many are under way

    @asynccontextmanager
    async def process(self, command: str) -> AsyncIterator[asyncssh.SSHClientProcess[str]]:
        """It may start `command` twice, so that must do nothing until it is given input."""
        while True:
            line, is_new = await self._borrow()
            try:
                try:
                    process = await line.connection.create_process(command, errors="replace", stderr=asyncssh.STDOUT)
                except (asyncssh.Error, OSError) as error:
                    self._retire(line)  # it has died unnoticed, or the server allows it no more channels
                    if is_new:
                        raise Transient(f"the SSH server started no command: {error}") from None
                    continue
                try:
                    yield process
                finally:
                    process.close()
                return
            finally:
                self._give_back(line)

    async def _borrow(self) -> tuple[_Line, bool]:
        if (line := self._with_room()) is None:
            async with self._connecting:
                if (line := self._with_room()) is None:
                    self._lines.append(line := _Line(await self._connect(), users=1))
                    return line, True
        line.users += 1
        if line.closing:
            line.closing.cancel()
        return line, False

    def _with_room(self) -> _Line | None:
        return next((line for line in self._lines if line.users < _CHANNELS), None)

    def _give_back(self, line: _Line) -> None:
        line.users -= 1
        if not line.users:
            delay = _IDLE_SECONDS if line in self._lines else 0
            line.closing = asyncio.get_running_loop().call_later(delay, self._close, line)

    def _retire(self, line: _Line) -> None:
        if line in self._lines:
            self._lines.remove(line)

    def _close(self, line: _Line) -> None:
        self._retire(line)
        line.connection.close()
