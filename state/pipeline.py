"""Send an event loop's calls to Redis in batches, and send them again after an outage."""

import asyncio
import contextvars
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from redis.exceptions import NoScriptError, RedisError, ResponseError

from perdure.state.errors import StoreError, StoreUnavailable
from perdure.state.scripts import Call, is_outage, refusal, together
from perdure.state.store import Store

T = TypeVar("T")
log = logging.getLogger("perdure.redis")

_BATCH_CALLS = 256
_GROUP_CALLS = 32
_REPLY_SECONDS = 5.0
_LONGEST_REPLY_SECONDS = 120.0
_LONGEST_PAUSE = 0.25
# A server that never answered is more likely a wrong URL than a restart.
_FIRST_CONTACT_SECONDS = 1.0


@dataclass(slots=True)
class _Request:
    call: Call[Any]
    future: asyncio.Future[Any]
    asked: float


class Pipeline:
    """The calls made while one batch is under way form the next, and so share one round trip and one fsync.

    During an outage a call waits for `patience` seconds, or for as long as it takes if that is None.
    """

    def __init__(self, store: Store, patience: float | None = None) -> None:
        self.store = store
        self._patience = patience
        self._connection: Any = None
        self._waiting: deque[_Request] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._known_scripts: set[str] = set()
        # fakeredis cannot give an error inside a list.
        self._grouped = () if store.is_fake else ("submit", "commit")
        self.ever_answered = False

    def run(self, call: Call[T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(call, future, time.monotonic()))
        if self._sender is None:
            # It serves every caller, so its log lines must not name this one's step.
            self._sender = asyncio.create_task(self._send_all(), context=contextvars.Context())
        return future

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            self._sender = None
        self._fail_waiting(StoreUnavailable("The client was closed while a request was under way."))
        await self._disconnect()

    async def _send_all(self) -> None:
        failures, reply_seconds = 0, _REPLY_SECONDS
        try:
            while self._waiting:
                try:
                    async with asyncio.timeout(reply_seconds):
                        await self._send_batch()
                    if failures:
                        log.info("Redis at %s answers again", self.store.location)
                    failures, reply_seconds = 0, _REPLY_SECONDS
                except (RedisError, OSError) as error:
                    if isinstance(error, TimeoutError):
                        # A large value on a slow link must get through in the end.
                        reply_seconds = min(2 * reply_seconds, _LONGEST_REPLY_SECONDS)
                    failures += 1
                    await self._recover(error, failures)
        finally:
            self._sender = None

    async def _send_batch(self) -> None:
        if self._connection is None:
            self._connection = self.store.async_connection()
        batch: deque[_Request] = deque()
        while self._waiting and len(batch) < _BATCH_CALLS:
            request = self._waiting.popleft()
            if not request.future.done():
                batch.append(request)
        try:
            groups = self._group(batch)
            if groups:
                await self._connection.send_packed_command([self._pack(groups)], check_health=False)
            for group in groups:
                reply = await self._read_reply()
                for each in reply if len(group) > 1 and isinstance(reply, list) else [reply] * len(group):
                    _answer(batch.popleft(), each)
        finally:
            self._waiting.extendleft(reversed(batch))

    def _group(self, batch: deque[_Request]) -> list[list[Call[Any]]]:
        """Neighbouring calls of the busiest scripts go as one."""
        groups: list[list[Call[Any]]] = []
        for request in batch:
            call, last = request.call, groups[-1] if groups else None
            if last and last[0].script == call.script and call.script in self._grouped and len(last) < _GROUP_CALLS:
                last.append(call)
            else:
                groups.append([call])
        return groups

    def _pack(self, groups: list[list[Call[Any]]]) -> bytes:
        pieces: list[bytes] = []
        for group in groups:
            call = together(group) if len(group) > 1 else group[0]
            # The first use of a script on a connection carries its text, so calls keep their order.
            command = self.store.scripts.command(call, cached=call.script in self._known_scripts)
            self._known_scripts.add(call.script)
            pieces.append(b"*%d\r\n" % len(command))
            pieces.extend([b"$%d\r\n%b\r\n" % (len(part), part) for part in command])
        return b"".join(pieces)

    async def _read_reply(self) -> Any:
        try:
            reply = await self._connection.read_response()
        except ResponseError as error:
            if isinstance(error, NoScriptError) or is_outage(error):
                raise
            self.store.on_error()
            reply = error
        self.ever_answered = True
        return reply

    async def _recover(self, error: Exception, failures: int) -> None:
        await self._disconnect()
        if isinstance(error, NoScriptError):
            return
        self.store.on_error()
        if not is_outage(error) and self._patience is not None:
            return self._fail_waiting(refusal(error))
        if failures == 2:
            level = logging.WARNING if self._patience is None else logging.INFO
            log.log(level, "%s Trying again.", self.store.unavailable(error))
        if self._patience is not None and failures > 1:
            patience = self._patience if self.ever_answered else _FIRST_CONTACT_SECONDS
            self._fail_waiting(self.store.unavailable(error), asked_before=time.monotonic() - patience)
        if self.store.embedded is not None:
            with suppress(StoreError):
                await asyncio.to_thread(self.store.revive)
        await asyncio.sleep(min(0.02 * (failures - 1), _LONGEST_PAUSE))

    def _fail_waiting(self, error: StoreError, asked_before: float = float("inf")) -> None:
        while self._waiting and (self._waiting[0].asked < asked_before or self._waiting[0].future.done()):
            future = self._waiting.popleft().future
            if not future.done():
                future.set_exception(error)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._known_scripts.clear()
        if connection is not None:
            with suppress(RedisError, OSError):
                await connection.disconnect(nowait=True)


def _answer(request: _Request, reply: Any) -> None:
    if request.future.done():
        return
    if isinstance(reply, ResponseError):
        return request.future.set_exception(refusal(reply))
    try:
        request.future.set_result(request.call.parse(reply))
    except Exception as error:
        request.future.set_exception(error)
