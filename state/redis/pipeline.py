"""Send an event loop's calls to Redis in batches, and send them again after an outage."""

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import hiredis
from redis.exceptions import InvalidResponse, NoScriptError, RedisError, ResponseError

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis.direct import Direct
from perdure.state.redis.refusals import Archived, bookmark_of, is_outage, refusal
from perdure.state.redis.scripts import Call, touch, writes
from perdure.state.redis.sentinel import Sentinels
from perdure.state.redis.store import Store

T = TypeVar("T")
Restore = Callable[["Pipeline", list[str]], Awaitable[None]]
"""Brings sessions back from the archive, so that a call which needs them can be sent again."""

log = logging.getLogger("perdure.redis")

_BATCH_CALLS = 96
_GROUP_CALLS = 32
_GROUPS_UNDER_WAY = 4
_HOLDING_TURNS, _HANDED_BYTES = 4, 12_000
_GROUPED = (
    "client.submit",
    "worker.commit",
    "worker.output",
    "worker.stream",
    "nested.step",
    "queries.journal",
    "queries.result",
    "queries.snapshot",
)
_REPLY_SECONDS = 5.0
_LONGEST_REPLY_SECONDS = 120.0
_SHARED_TIMER_SECONDS = 0.1
_LONGEST_PAUSE = 0.25
_LOGGED_CAUSES = 5
_WAIT_MILLISECONDS = 1000
# A server that never answered is more likely a wrong URL than a restart.
_FIRST_CONTACT_SECONDS = 1.0


@dataclass(slots=True)
class _Request:
    call: Call[Any]
    future: asyncio.Future[Any]
    asked: float


class Pipeline:
    """The calls of one turn of the event loop share a round trip and an fsync, and those of one script share its run.

    A few such groups are under way at once, so that Redis works on one while this process takes in another. During an
    outage a call waits for `patience` seconds, or for as long as it takes if that is None. Calls that write go to
    `writer`, if there is one.
    """

    def __init__(
        self, store: Store, restore: Restore, patience: float | None = None, writer: "Pipeline | None" = None
    ) -> None:
        self.store = store
        self._restore = restore
        self.ever_answered = False
        self.connections = 0
        self.outage: str | None = None
        """Why Redis cannot be used, while it cannot."""
        self._logged_outages: set[str] = set()
        self._patience = patience
        self._writer = writer
        self._connection: Any = None
        self._direct: Direct | None = None
        self._waiting: deque[_Request] = deque()
        self._sent: deque[list[_Request]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._restores: set[asyncio.Task[None]] = set()
        self._known_scripts: set[str] = set()
        self._failures, self._reply_seconds = 0, _REPLY_SECONDS
        # fakeredis cannot give an error inside a list.
        self._grouped = () if store.is_fake else _GROUPED

    def run(self, call: Call[T]) -> asyncio.Future[T]:
        if self._writer is not None and writes(call):
            return self._writer.run(call)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(call, future, time.monotonic()))
        if self._idle is not None:
            self._wake_sender()
        elif self._sender is None:
            # It serves every caller, so its log lines must not name this one's step.
            self._sender = asyncio.create_task(self._send_all(), context=contextvars.Context())
        # Redis would be idle for the rest of a long turn of the loop.
        is_full = len(self._waiting) >= _GROUP_CALLS and len(self._sent) < _GROUPS_UNDER_WAY
        if is_full and self._direct is not None and self._direct.is_open():
            self._direct.send(self._next_commands())
        return future

    def hand_over(self, reply: asyncio.Future[Any]) -> bool:
        """Write the call that was just made to the socket. Returns whether it reaches Redis even if this process dies.

        It waits there for a few turns of the loop, so that a call which follows from it shares its sync. The kernel
        resets a connection that has unread replies, and Redis may then drop what it was sent, so none may be due.
        """
        is_alone = not self._sent and len(self._waiting) == 1 and self._waiting[0].future is reply
        if not is_alone or self._direct is None or not self._direct.is_open():
            return False
        # Under TLS nothing tells whether the kernel took all of a large one.
        call = self._waiting[0].call
        if call.script not in self._known_scripts or sum(map(len, call.arguments)) > _HANDED_BYTES:
            return False
        return self._direct.hand_over(self._next_commands())

    async def close(self) -> None:
        for task in self._restores:
            task.cancel()
        if self._writer is not None:
            await self._writer.close()
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            self._sender = None
        await self._disconnect()
        self._fail_waiting(_closed())

    async def _send_all(self) -> None:
        try:
            while self._waiting or self._sent:
                try:
                    async with asyncio.timeout(self._reply_seconds + _SHARED_TIMER_SECONDS):
                        await self._exchange_for_a_while()
                except (RedisError, OSError) as error:
                    if isinstance(error, TimeoutError):
                        # A large value on a slow link must get through in the end.
                        self._reply_seconds = min(2 * self._reply_seconds, _LONGEST_REPLY_SECONDS)
                    self._failures += 1
                    await self._recover(error, self._failures)
        finally:
            self._sender = self._idle = None

    async def _exchange_for_a_while(self) -> None:
        """Exchanges that follow each other closely share a task and a timer, which would show in a step's cost."""
        loop = asyncio.get_running_loop()

        def end() -> None:
            timer.cancel()
            self._wake_sender()

        timer = loop.call_later(_SHARED_TIMER_SECONDS, end)
        while not timer.cancelled():
            if not (self._waiting or self._sent):
                self._idle = loop.create_future()
                await self._idle
                continue
            if self.store.sentinels is not None:
                await self._follow_primary(self.store.sentinels)
            await self._exchange()
            if self._failures > 1:
                log.info("Redis at %s answers again", self.store.location)
                self.outage, self._logged_outages = None, set()
            self._failures, self._reply_seconds = 0, _REPLY_SECONDS

    def _wake_sender(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)

    async def _exchange(self) -> None:
        if self.store.is_fake:
            await self._send()
            while self._sent:
                self._take(await self._read_reply())
            return await asyncio.sleep(0)  # those who were just answered make their next calls
        if self._direct is None:
            await self._connect()
            self._direct = Direct(self._connection, self._take)
        for _ in range(_HOLDING_TURNS if self._direct.is_holding else 0):
            if not self._waiting:
                await asyncio.sleep(0)
        if self._direct.is_holding or (self._waiting and len(self._sent) < _GROUPS_UNDER_WAY):
            self._direct.send(self._next_commands())
        if self._sent:
            await self._direct.replies()

    async def _connect(self) -> None:
        if self._connection is None:
            self._connection, self.connections = self.store.async_connection(), self.connections + 1
            await self._connection.connect()

    async def _follow_primary(self, sentinels: Sentinels) -> None:
        if sentinels.is_due():
            asyncio.get_running_loop().run_in_executor(None, sentinels.recheck)
        if self._connection is not None and sentinels.has_moved_from(self._connection):
            await self._disconnect()

    async def _send(self, *last: tuple[bytes, ...]) -> None:
        await self._connect()
        if commands := self._next_commands(*last):
            await self._connection.send_packed_command([commands], check_health=False)

    def _next_commands(self, *last: tuple[bytes, ...]) -> bytes:
        commands = [self._command([request.call for request in group]) for group in self._take_groups()]
        return b"".join(map(hiredis.pack_command, (*commands, *last)))  # type: ignore[arg-type]  # its stub allows one part

    def _take_groups(self) -> list[list[_Request]]:
        """Calls of one script keep their order."""
        groups: list[list[_Request]] = []
        open_groups: dict[str, list[_Request]] = {}
        for _ in range(min(len(self._waiting), _BATCH_CALLS)):
            request = self._waiting.popleft()
            if request.future.done():
                continue
            group = open_groups.get(request.call.script)
            if group is None or len(group) == _GROUP_CALLS:
                groups.append(group := [])
                if request.call.script in self._grouped:
                    open_groups[request.call.script] = group
            group.append(request)
        self._sent.extend(groups)
        return groups

    def _command(self, calls: list[Call[Any]]) -> tuple[bytes, ...]:
        # The first use of a script on a connection carries its text, so calls keep their order.
        command = self.store.scripts.command(calls, cached=calls[0].script in self._known_scripts)
        self._known_scripts.add(calls[0].script)
        return command

    def _answer(self, group: list[_Request], reply: Any) -> None:
        replies = reply if len(group) > 1 and isinstance(reply, list) else [reply] * len(group)
        for request, each in zip(group, replies, strict=True):
            if request.future.done():
                continue
            try:
                if not isinstance(each, ResponseError):
                    answer = request.call.parse(each)
                elif bookmark := bookmark_of(each):
                    answer = request.call.resumed(bookmark)
                else:
                    raise refusal(each)
                if isinstance(answer, Call):
                    self._waiting.append(_Request(answer, request.future, time.monotonic()))
                else:
                    request.future.set_result(answer)
            except Archived as archived:
                self._restores.add(task := asyncio.create_task(self._restore_and_resend(request, archived.sessions)))
                task.add_done_callback(self._restores.discard)
            except Exception as error:
                request.future.set_exception(error)

    async def _restore_and_resend(self, request: _Request, sessions: list[str]) -> None:
        try:
            await self._restore(self, sessions)
            answer = await self.run(request.call)
        except BaseException as error:
            if not request.future.done():
                request.future.set_exception(error if isinstance(error, Exception) else _closed())
        else:
            if not request.future.done():
                request.future.set_result(answer)

    async def _read_reply(self) -> Any:
        try:
            return await self._connection.read_response()
        except ResponseError as error:
            return error

    def _take(self, reply: Any) -> None:
        reply = self._checked(reply)
        if not self._sent:
            raise InvalidResponse("Redis sent a reply to no request.")
        self._answer(self._sent.popleft(), reply)

    def _checked(self, reply: Any) -> Any:
        """Raises an error that is the server's or the connection's. One that is the call's own is its reply."""
        if isinstance(reply, RedisError):
            if isinstance(reply, NoScriptError) or not isinstance(reply, ResponseError) or is_outage(reply):
                raise reply
            if not str(reply).startswith(("PERDURE_ARCHIVED", "PERDURE_AGAIN")):
                self.store.on_error()
        self.ever_answered = True
        return reply

    async def _recover(self, error: Exception, failures: int) -> None:
        await self._disconnect()
        if isinstance(error, NoScriptError):
            return
        self.store.on_error()
        if not is_outage(error) and self._patience is not None:
            return self._fail_waiting(refusal(error))
        if failures > 1:
            self._note_outage(outage := self.store.unavailable(error))
            if self._patience is not None:
                patience = self._patience if self.ever_answered else _FIRST_CONTACT_SECONDS
                self._fail_waiting(outage, asked_before=time.monotonic() - patience)
        if self.store.embedded is not None:
            await asyncio.to_thread(self.store.revive)
        await asyncio.sleep(min(0.02 * (failures - 1), _LONGEST_PAUSE))

    def _note_outage(self, outage: StoreUnavailable) -> None:
        """Each cause is logged once, since the first may not be the one that lasts."""
        self.outage = str(outage)
        if self.outage not in self._logged_outages and len(self._logged_outages) < _LOGGED_CAUSES:
            self._logged_outages.add(self.outage)
            log.log(logging.WARNING if self._patience is None else logging.INFO, "%s Trying again.", outage)

    def _fail_waiting(self, error: StoreError, asked_before: float = float("inf")) -> None:
        while self._waiting and (self._waiting[0].asked < asked_before or self._waiting[0].future.done()):
            future = self._waiting.popleft().future
            if not future.done():
                future.set_exception(error)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if self._direct is not None:
            self._direct.connection_lost(None)
            self._direct = None
        self._known_scripts.clear()
        while self._sent:
            self._waiting.extendleft(reversed(self._sent.pop()))
        if connection is not None:
            with suppress(RedisError, OSError):
                await connection.disconnect(nowait=True)


def _closed() -> StoreUnavailable:
    return StoreUnavailable("The client was closed while a request was under way.")


class ReplicatedPipeline(Pipeline):
    """It answers a call only once replicas have all that the primary had when it ran. Too few is an outage."""

    async def _exchange(self) -> None:
        write = self.store.scripts.command([touch()], cached=False)
        await self._send(write, (b"WAIT", b"%d" % self.store.replicas, b"%d" % _WAIT_MILLISECONDS))
        *replies, touched, confirmed = [self._checked(await self._read_reply()) for _ in range(len(self._sent) + 2)]
        if refused := next((reply for reply in (touched, confirmed) if isinstance(reply, ResponseError)), None):
            replies = [refused] * len(replies)
        elif confirmed < self.store.replicas:
            raise ConnectionError(f"{confirmed} replicas confirmed a write, and min_replicas is {self.store.replicas}")
        for reply in replies:
            self._answer(self._sent.popleft(), reply)
        await asyncio.sleep(0)  # those who were just answered make their next calls
