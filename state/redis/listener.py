"""Wake waiting coroutines when a script announces a change. Any number of them share one connection."""

import asyncio
import contextvars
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


class Listener:
    """Announcements can be lost, so watchers poll too. A subscription's start also wakes its watchers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.hears = False
        """Whether its connection has brought it a message, and is still open."""
        self._watchers: dict[bytes, set[asyncio.Event]] = {}
        self._subscribed: set[bytes] = set()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, channels: list[str], event: asyncio.Event) -> Iterator[None]:
        names = [channel.encode() for channel in channels]
        if not self._subscribed.isdisjoint(names):
            event.set()  # no subscription will start, and the news may have just gone by
        for name in names:
            self._watchers.setdefault(name, set()).add(event)
        self._changed.set()
        if self._task is None:
            self._task = asyncio.create_task(self._listen(), context=contextvars.Context())
        try:
            yield
        finally:
            for name in names:
                self._watchers[name].discard(event)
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
            for event in self._watchers.get(message[1], ()):
                event.set()
