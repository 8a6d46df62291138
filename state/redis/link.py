"""Blocking connections, for the supervisor and other code that has no event loop."""

import math
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import hiredis
from redis.exceptions import MovedError, NoScriptError, RedisError, ResponseError

from perdure.state.common.errors import StoreError
from perdure.state.redis import opening
from perdure.state.redis.partitions import FIRST
from perdure.state.redis.refusals import bookmark_of, is_failure, is_outage, is_redirect
from perdure.state.redis.scripts import Call, writes
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

T = TypeVar("T")
Command = tuple[bytes | str, ...]
Routine = Generator[Call[Any], Any, T]
"""It yields calls, and is given their answers or their errors."""


class Link:
    """One connection to each server, on which threads take turns. An outage raises `StoreUnavailable`."""

    def __init__(self, store: Store, timeout: float = 10.0) -> None:
        self.store = store
        self._timeout = timeout
        self._connections: dict[Address | None, Any] = {}
        self._locks: dict[Address | None, threading.Lock] = {}
        self.broke_at = -math.inf
        """When a connection was last lost, or a primary or a slot moved."""

    def run(self, call: Call[T], partition: int = FIRST) -> T:
        return self._finish(call, partition, self._send(call, partition))

    def run_together(self, routines: Mapping[int, Routine[T]]) -> dict[int, T | StoreError]:
        """Each is for one partition. The next calls of all share a round trip, and an fsync, if they share a node."""
        ended: dict[int, T | StoreError] = {}
        answers: dict[int, Any] = dict.fromkeys(routines)
        while answers:
            calls = {}
            for partition, answer in answers.items():
                routine = routines[partition]
                try:
                    calls[partition] = routine.throw(answer) if isinstance(answer, StoreError) else routine.send(answer)
                except StopIteration as end:
                    ended[partition] = end.value
                except StoreError as error:
                    ended[partition] = error
            answers = self._run_each(calls)
        return ended

    def subscribers(self, channels: list[str], partition: int = FIRST) -> list[int]:
        command = ("PUBSUB", "SHARDNUMSUB" if self.store.cluster else "NUMSUB", *channels)
        return list(self.command(*command, node=self.node_of(partition))[1::2]) if channels else []

    def command(self, *parts: bytes | str, node: Address | None = None) -> Any:
        (reply,) = self._exchange(node, [parts])
        if isinstance(reply, RedisError):
            raise self._error(reply, node)
        return reply

    def node_of(self, partition: int) -> Address | None:
        if (cluster := self.store.cluster) and not cluster.owners:
            try:
                cluster.refresh()
            except (RedisError, OSError) as error:
                raise self._error(error, None) from None
        return self.store.node_of(partition)

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.disconnect()

    def _run_each(self, calls: Mapping[int, Call[Any]]) -> dict[int, Any]:
        answers: dict[int, Any] = {}
        by_node: dict[Address | None, list[int]] = {}
        try:
            for partition in calls:
                by_node.setdefault(self.node_of(partition), []).append(partition)
        except StoreError as error:
            return dict.fromkeys(calls, error)
        for node, own in by_node.items():
            try:
                replies = self._exchange(node, [self.store.scripts[each].command([calls[each]]) for each in own])
            except StoreError as error:
                answers |= dict.fromkeys(own, error)
                continue
            for partition, reply in zip(own, replies, strict=True):
                try:
                    answers[partition] = self._finish(calls[partition], partition, reply)
                except StoreError as error:
                    answers[partition] = error
        return answers

    def _send(self, call: Call[Any], partition: int, *, cached: bool = True) -> Any:
        command = self.store.scripts[partition].command([call], cached=cached)
        return self._exchange(self.node_of(partition), [command])[0]

    def _finish(self, call: Call[T], partition: int, reply: Any) -> T:
        """Send whatever the reply asks for, until there is an answer."""
        redirected = False
        while True:
            answer: T | Call[T] = call
            if not isinstance(reply, RedisError):
                answer = call.parse(reply)
            elif bookmark := bookmark_of(reply):
                answer = call.resumed(bookmark)
            elif str(reply).startswith("PERDURE_UNOPENED"):
                answer = self._open(call, partition)
            elif isinstance(reply, MovedError) and not redirected:
                redirected = True
            elif not isinstance(reply, NoScriptError):
                raise self._error(reply, self.store.node_of(partition))
            if not isinstance(answer, Call):
                return answer
            call, reply = answer, self._send(answer, partition, cached=not isinstance(reply, NoScriptError))

    def _open(self, call: Call[T], partition: int) -> Call[T]:
        if not (settings := self.run(opening.open_namespace() if writes(call) else opening.settings())):
            return call.resumed('{"may_be_empty":true}')
        self.run(opening.adopt(settings), partition)
        return call

    def _error(self, error: Exception, node: Address | None) -> StoreError:
        if is_failure(error):
            self.store.on_error()
        return self.store.unavailable(error, node) if is_outage(error) else self.store.refusal(error)

    def _exchange(self, node: Address | None, commands: Sequence[Command]) -> list[Any]:
        """An error that is one command's own is its reply."""
        with self._locks.setdefault(node, threading.Lock()):
            try:
                try:
                    replies = self._exchange_once(node, commands)
                except RedisError as error:
                    if not is_outage(error):
                        raise
                    # The connection may only have gone stale since it was last used.
                    self._drop(node)
                    self.store.revive()
                    replies = self._exchange_once(node, commands)
            except RedisError as error:
                self._drop(node)
                self.refresh(avoid=node)
                raise self._error(error, node) from None
        if any(map(is_redirect, replies)):
            self.broke_at = time.monotonic()
            self.refresh(prefer=node)
        return replies

    def refresh(self, **order: Address | None) -> None:
        """Look a cluster's nodes up again. If none answers, those that are known stand."""
        if self.store.cluster is not None:
            with suppress(RedisError, OSError):
                self.store.cluster.refresh(**order)

    def _drop(self, node: Address | None) -> None:
        self.broke_at = time.monotonic()
        if (connection := self._connections.pop(node, None)) is not None:
            connection.disconnect()

    def _exchange_once(self, node: Address | None, commands: Sequence[Command]) -> list[Any]:
        if sentinels := self.store.sentinels:
            if sentinels.is_due():
                sentinels.recheck()
            if node in self._connections and sentinels.has_moved_from(self._connections[node]):
                self._drop(node)
        if (connection := self._connections.get(node)) is None:
            connection = self._connections[node] = self.store.connection(self._timeout, node)
        packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]  # its stub allows one part
        connection.send_packed_command([packed], check_health=False)
        return [_read(connection) for _ in commands]


def _read(connection: Any) -> Any:
    try:
        return connection.read_response()
    except ResponseError as error:
        if is_outage(error) and not is_redirect(error):
            raise
        return error
