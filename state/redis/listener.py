"""Wake waiting coroutines when a script announces a change. Any number of them share one connection to each server."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from redis.exceptions import RedisError, ResponseError

from perdure.state.common.waiting import pause
from perdure.state.redis.partitions import FIRST
from perdure.state.redis.refusals import is_outage, is_redirect
from perdure.state.redis.sentinel import RECHECK_SECONDS
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

_RECONNECT_SECONDS = 0.25
_REFUSED_SECONDS = 60.0
_MOST_UNREAD = 200


class Wakeable(Protocol):
    def set(self) -> None: ...


class Listener:
    """Announcements can be lost, so watchers poll too. A subscription's start also wakes its watchers."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.watchers: dict[bytes, dict[Wakeable, deque[bytes] | None]] = {}
        self.channels: dict[int, set[bytes]] = {}
        """Those that have watchers, by partition."""
        self.has_trouble = asyncio.Event()
        """Set when a cluster's node is away, or no longer has a slot."""
        self._subscribers: dict[Address | None, _Subscriber] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def hears(self, partition: int) -> bool:
        """Whether the partition's connection has brought a message, and is still open."""
        subscriber = self._subscribers.get(self.store.node_of(partition))
        return subscriber is not None and subscriber.hears

    @contextmanager
    def watching(
        self, channels: list[str], event: Wakeable, inbox: deque[bytes] | None = None, *, partition: int = FIRST
    ) -> Iterator[None]:
        """The `inbox` gets each message, and an empty one wherever some may have been missed."""
        names = [channel.encode() for channel in channels]
        if not self._tasks and self.store.cluster is not None:
            self._start(self._follow_cluster())
        if (subscriber := self._changed(partition)) and not subscriber.subscribed.get(partition, set()).isdisjoint(
            names
        ):
            _tell(event, inbox, b"")  # no subscription will start, and the news may have just gone by
        for name in names:
            self.watchers.setdefault(name, {})[event] = inbox
        self.channels.setdefault(partition, set()).update(names)
        try:
            yield
        finally:
            for name in names:
                self.watchers[name].pop(event, None)
                if not self.watchers[name]:
                    del self.watchers[name]
                    self.channels[partition].discard(name)
            if subscriber := self._subscribers.get(self.store.node_of(partition)):
                subscriber.changed.set()

    async def close(self) -> None:
        tasks, self._tasks, self._subscribers = self._tasks, [], {}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _start(self, work: Any) -> None:
        self._tasks.append(asyncio.create_task(work, context=contextvars.Context()))

    def _changed(self, partition: int) -> "_Subscriber | None":
        if (node := self.store.node_of(partition)) is None and self.store.cluster is not None:
            return None
        if node not in self._subscribers:
            self._subscribers[node] = _Subscriber(self, node)
            self._start(self._subscribers[node].listen())
        self._subscribers[node].changed.set()
        return self._subscribers[node]

    async def _follow_cluster(self) -> None:
        """The pipelines share the map of nodes, and find the changes that no subscriber is told of."""
        cluster, followed = self.store.cluster, None
        while cluster is not None:
            if not cluster.owners or self.has_trouble.is_set():
                self.has_trouble.clear()
                with suppress(RedisError, OSError):
                    await asyncio.to_thread(cluster.refresh)
            if followed is not cluster.owners:  # an equal map may have been another in between
                followed = cluster.owners
                for subscriber in self._subscribers.values():
                    subscriber.changed.set()
                for partition in self.channels:
                    self._changed(partition)
            await asyncio.sleep(_RECONNECT_SECONDS / 5)
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    await self.has_trouble.wait()


class _Subscriber:
    def __init__(self, listener: Listener, node: Address | None) -> None:
        self._listener, self._store, self._node = listener, listener.store, node
        self.hears = False
        self.subscribed: dict[int, set[bytes]] = {}
        self.changed = asyncio.Event()

    async def listen(self) -> None:
        while True:
            connection, rest = self._store.async_connection(self._node), _RECONNECT_SECONDS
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
                self.hears, self.subscribed = False, {}
                with suppress(RedisError, OSError):
                    await connection.disconnect(nowait=True)
            self._listener.has_trouble.set()
            await asyncio.sleep(rest)
            while not any(self._wanted().values()):
                await pause(self.changed, _REFUSED_SECONDS)

    def _wanted(self) -> dict[int, set[bytes]]:
        every = self._listener.channels.items()
        return {partition: set(names) for partition, names in every if self._store.node_of(partition) == self._node}

    async def _subscribe(self, connection: Any) -> None:
        # A cluster would pass an ordinary message to every node. One command names the channels of one slot.
        start, end = ("SUBSCRIBE", "UNSUBSCRIBE") if self._node is None else ("SSUBSCRIBE", "SUNSUBSCRIBE")
        while True:
            self.changed.clear()
            wanted, subscribed = self._wanted(), self.subscribed
            self.subscribed, commands = wanted, []
            for partition in wanted.keys() | subscribed.keys():
                now, before = wanted.get(partition, set()), subscribed.get(partition, set())
                commands += [(verb, *names) for verb, names in ((start, now - before), (end, before - now)) if names]
            if commands:
                await connection.send_packed_command(connection.pack_commands(commands), check_health=False)
            if (sentinels := self._store.sentinels) is None:
                await self.changed.wait()
                continue
            await pause(self.changed, RECHECK_SECONDS)
            if sentinels.has_moved_from(connection):
                raise ConnectionError  # a primary whose host has gone never closes the connection

    async def _deliver(self, connection: Any) -> None:
        while True:
            try:
                kind, channel, *said = await connection.read_response(push_request=True)
            except ResponseError as error:
                if not is_redirect(error):
                    raise
                self._subscribe_anew()
                continue
            self.hears = True
            if kind == b"sunsubscribe" and any(channel in names for names in self.subscribed.values()):
                self._subscribe_anew()  # its slot has moved
            for event, inbox in self._listener.watchers.get(channel, {}).items():
                _tell(event, inbox, said[0] if kind.endswith(b"message") else b"")

    def _subscribe_anew(self) -> None:
        """To all its channels, since an error does not name one. A second subscription changes nothing."""
        if any(self.subscribed.values()):
            self._listener.has_trouble.set()
            asyncio.get_running_loop().call_later(_RECONNECT_SECONDS, self.changed.set)
            self.subscribed = {}


def _tell(event: Wakeable, inbox: deque[bytes] | None, message: bytes) -> None:
    if inbox is not None:
        if len(inbox) >= _MOST_UNREAD:
            inbox.clear()
            message = b""
        inbox.append(message)
    event.set()
