"""A blocking connection, for the supervisor and other code that has no event loop."""

import math
import threading
import time
from typing import Any, TypeVar

from redis.exceptions import NoScriptError, RedisError, ResponseError

from perdure.state.redis.refusals import bookmark_of, is_outage, refusal
from perdure.state.redis.scripts import Call
from perdure.state.redis.store import Store

T = TypeVar("T")


class Link:
    """One connection that threads take turns on. An outage raises `StoreUnavailable`."""

    def __init__(self, store: Store, timeout: float = 10.0) -> None:
        self.store = store
        self._timeout, self._connection = timeout, store.connection(timeout)
        self._lock = threading.Lock()
        self.broke_at = -math.inf
        """When its connection was last lost, or its primary moved."""

    def run(self, call: Call[T]) -> T:
        while True:
            try:
                answer = call.parse(self._send(call))
            except ResponseError as error:
                answer = call.resumed(bookmark_of(error) or "{}")
            if not isinstance(answer, Call):
                return answer
            call = answer

    def subscribers(self, channels: list[str]) -> list[int]:
        return list(self.command("PUBSUB", "NUMSUB", *channels)[1::2]) if channels else []

    def _send(self, call: Call[Any]) -> Any:
        try:
            return self.command(*self.store.scripts.command([call]))
        except NoScriptError:
            return self.command(*self.store.scripts.command([call], cached=False))

    def command(self, *parts: bytes | str) -> Any:
        with self._lock:
            try:
                try:
                    return self._exchange(parts)
                except RedisError as error:
                    if not is_outage(error):
                        raise
                    # The connection may only have gone stale since it was last used.
                    self._drop()
                    self.store.revive()
                    self._connection = self.store.connection(self._timeout)  # an embedded server may have moved
                    return self._exchange(parts)
            except RedisError as error:
                if isinstance(error, NoScriptError) or bookmark_of(error):
                    raise
                self.store.on_error()
                raise (self.store.unavailable(error) if is_outage(error) else refusal(error)) from None

    def close(self) -> None:
        self._connection.disconnect()

    def _drop(self) -> None:
        self.broke_at = time.monotonic()
        self._connection.disconnect()

    def _exchange(self, parts: tuple[bytes | str, ...]) -> Any:
        if sentinels := self.store.sentinels:
            if sentinels.is_due():
                sentinels.recheck()
            if sentinels.has_moved_from(self._connection):
                self._drop()
        self._connection.send_command(*parts)
        return self._connection.read_response()
