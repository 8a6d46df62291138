"""Read replies straight from a connection that redis-py has opened. Its streams cost a turn of the loop for each."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hiredis
from redis.connection import DefaultParser
from redis.exceptions import ConnectionError, InvalidResponse, RedisError

_INCOMPLETE = object()
_CORK: int | None = getattr(socket, "TCP_CORK", None)


class Direct(asyncio.Protocol):
    """Gives each reply to `take` as it arrives. An exception from that ends the reading, as a lost connection does."""

    def __init__(self, connection: Any, take: Callable[[Any], None]) -> None:
        self._transport = connection._writer.transport  # noqa: SLF001  (every test with a server would notice a change)
        self._transport.set_protocol(self)
        self._reader = hiredis.Reader(InvalidResponse, DefaultParser.parse_error, notEnoughData=_INCOMPLETE)
        self._take = take
        self._socket, self.is_holding = self._transport.get_extra_info("socket"), False
        self._error: Exception | None = _lost(None) if self._transport.is_closing() else None
        self._waiter: asyncio.Future[None] | None = None

    def send(self, data: bytes) -> None:
        if self._error is not None:
            raise self._error
        self._transport.write(data)
        if self.is_holding:
            self._hold(False)

    def hand_over(self, data: bytes) -> bool:
        """Give it to the kernel, which sends it with the next `send`, after 0.2 s, or when this process dies.

        Returns whether the kernel has all of it.
        """
        self._hold(True)
        self._transport.write(data)
        return not (self._transport.get_write_buffer_size() or self._transport.is_closing())

    def is_open(self) -> bool:
        return self._error is None and not self._transport.is_closing()

    def _hold(self, holds: bool) -> None:
        self.is_holding = holds
        if _CORK is not None and self._socket.family != socket.AF_UNIX:
            with suppress(OSError):  # a connection that has gone is noticed by reading
                self._socket.setsockopt(socket.IPPROTO_TCP, _CORK, holds)

    async def replies(self) -> None:
        """Returns after the next reply, and after those whom it has answered have had their turn."""
        if self._error is None:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if self._error is not None:
            raise self._error

    def connection_lost(self, exc: Exception | None) -> None:
        self._error = self._error or _lost(exc)
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._error is not None:
            return
        self._reader.feed(data)
        taken = False
        try:
            while (reply := self._reader.gets()) is not _INCOMPLETE:
                if not isinstance(reply, hiredis.PushNotification):
                    self._take(reply)
                    taken = True
        except RedisError as error:
            self._error = error
        if taken or self._error:
            self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


def _lost(cause: Exception | None) -> ConnectionError:
    return ConnectionError(f"The connection was lost: {cause}" if cause else "Connection closed by server.")
