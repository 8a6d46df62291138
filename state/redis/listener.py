"""Wake waiting coroutines when a script announces a change. Any number of them share one connection."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis.exceptions import RedisError, ResponseError

from perdure.state.common.waiting import pause
from perdure.state.redis.refusals import is_outage
from perdure.state.redis.sentinel import RECHECK_SECONDS
from perdure.state.redis.store import Store

_RECONNECT_SECONDS = 0.25
_REFUSED_SECONDS = 60.0
_MOST_UNREAD = 200


class Listener:
    """Announcements can be lost, so watchers poll too. A subscription's start also wakes its watchers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.hears = False
        """Whether its connection has brought it a message, and is still open."""
        self._watchers: dict[bytes, dict[asyncio.Event, deque[bytes] | None]] = {}
        self._subscribed: set[bytes] = set()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, channels: list[str], event: asyncio.Event, inbox: deque[bytes] | None = None) -> Iterator[None]:
        """The `inbox` gets each message, and an empty one wherever some may have been missed."""
        names = [channel.encode() for channel in channels]
        if not self._subscribed.isdisjoint(names):
            _tell(event, inbox, b"")  # no subscription will start, and the news may have just gone by
        for name in names:
            self._watchers.setdefault(name, {})[event] = inbox
        self._changed.set()
        if self._task is None:
            self._task = asyncio.create_task(self._listen(), context=contextvars.Context())
        try:
            yield
        finally:
            for name in names:
                self._watchers[name].pop(event, None)
                if not self._watchers[name]:
                    del self._watchers[name]
            self._changed.set()

    async def close(self) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.cancel()
            await asyncio.wait([task])

    async def _listen(self) -> None:
        while True:
            connection, rest = self._store.async_connection(), _RECONNECT_SECONDS
            try:
                await connection.connect()
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._subscribe(connection))
                    group.create_task(self._deliver(connection))
            except* ResponseError as refused:
                rest = rest if all(map(is_outage, refused.exceptions)) else _REFUSED_SECONDS
            except* (RedisError, OSError):
                pass
            finally:
                self.hears = False
                with suppress(RedisError, OSError):
                    await connection.disconnect(nowait=True)
            await asyncio.sleep(rest)
            while not self._watchers:
                await pause(self._changed, _REFUSED_SECONDS)

    async def _subscribe(self, connection: Any) -> None:
        self._subscribed = set()
        while True:
            self._changed.clear()
            wanted, subscribed = set(self._watchers), self._subscribed
            self._subscribed = wanted
            for command, names in (("SUBSCRIBE", wanted - subscribed), ("UNSUBSCRIBE", subscribed - wanted)):
                if names:
                    await connection.send_command(command, *names, check_health=False)
            if (sentinels := self._store.sentinels) is None:
                await self._changed.wait()
                continue
            await pause(self._changed, RECHECK_SECONDS)
            if sentinels.has_moved_from(connection):
                raise ConnectionError  # a primary whose host has gone never closes the connection

    async def _deliver(self, connection: Any) -> None:
        while True:
            message = await connection.read_response(push_request=True)
            self.hears = True
            for event, inbox in self._watchers.get(message[1], {}).items():
                _tell(event, inbox, message[2] if message[0] == b"message" else b"")


def _tell(event: asyncio.Event, inbox: deque[bytes] | None, message: bytes) -> None:
    if inbox is not None:
        if len(inbox) >= _MOST_UNREAD:
            inbox.clear()
            message = b""
        inbox.append(message)
    event.set()
