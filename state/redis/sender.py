"""Send an event loop's calls to one server in batches, and send them again after an outage."""

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import hiredis
from redis.exceptions import InvalidResponse, NoScriptError, RedisError, ResponseError

from perdure.state.common.errors import StoreError
from perdure.state.redis.direct import Direct
from perdure.state.redis.refusals import is_failure, is_outage, is_redirect
from perdure.state.redis.scripts import Call, touch
from perdure.state.redis.sentinel import Sentinels
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

log = logging.getLogger("perdure.redis")

LONGEST_PAUSE = 0.25

_BATCH_CALLS = 96
# Calls share a script's run only within a partition, so a cluster's node is sent more of them at once.
_CLUSTER_BATCHES = 8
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
_SLOW_SECONDS = 1.0
_LOGGED_CAUSES = 5
_WAIT_MILLISECONDS = 1000


class Caller(Protocol):
    partition: int

    def answer(self, group: list["Request"], reply: Any) -> None: ...


class Router(Protocol):
    """What the senders of one process share."""

    store: Store
    patience: float | None
    ever_answered: bool

    def too_old(self) -> float:
        """The calls that were made before this time have waited long enough."""

    async def reroute(self, sender: "Sender") -> bool:
        """Take away the calls of partitions that are no longer on the sender's node. Returns whether there were any."""


@dataclass(slots=True)
class Request:
    call: Call[Any]
    future: asyncio.Future[Any]
    asked: float
    caller: Caller


def fail(requests: deque[Request], error: StoreError, asked_before: float = float("inf")) -> None:
    while requests and (requests[0].asked < asked_before or requests[0].future.done()):
        future = requests.popleft().future
        if not future.done():
            future.set_exception(error)


class Sender:
    """The calls of one turn of the event loop share a round trip and an fsync.

    Those of one script and one partition share its run. A few such groups are under way at once, so that Redis works
    on one while this process takes in another.
    """

    def __init__(self, router: Router, node: Address | None) -> None:
        self._router, self._store, self.node = router, router.store, node
        self.connections = 0
        self.outage: str | None = None
        """Why the server cannot be used, while it cannot."""
        self._logged_outages: set[str] = set()
        self._connection: Any = None
        self._direct: Direct | None = None
        self._waiting: deque[Request] = deque()
        self._sent: deque[list[Request]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._watch: asyncio.Task[None] | None = None
        self._deadline: asyncio.Timeout | None = None
        self._idle: asyncio.Future[None] | None = None
        self._known_scripts: set[str] = set()
        self._failures, self._reply_seconds, self._answered = 0, _REPLY_SECONDS, 0.0
        # fakeredis cannot give an error inside a list.
        self._grouped = () if self._store.is_fake else _GROUPED
        self._scale = min(len(self._store.partitions), _CLUSTER_BATCHES)

    @property
    def stall(self) -> float:
        """The seconds for which it has had calls, and no answer to any."""
        oldest = self._sent[0] if self._sent else self._waiting
        return time.monotonic() - max(oldest[0].asked, self._answered) if oldest else 0.0

    def add(self, request: Request) -> None:
        self._waiting.append(request)
        if self._idle is not None:
            self._wake()
        elif self._task is None:
            # It serves every caller, so its log lines must not name this one's step.
            self._task = asyncio.create_task(self._send_all(), context=contextvars.Context())
            if self.node is not None and (self._watch is None or self._watch.done()):
                self._watch = asyncio.create_task(self._watch_node(), context=contextvars.Context())
        # Redis would be idle for the rest of a long turn of the loop.
        is_full = len(self._waiting) >= _GROUP_CALLS * self._scale and len(self._sent) < _GROUPS_UNDER_WAY
        if is_full and self._direct is not None and self._direct.is_open():
            self._direct.send(self._next_commands())

    def add_next(self, request: Request) -> None:
        """From within a reply, when the sender is awake."""
        self._waiting.append(request)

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

    def awaits_replies_for(self, caller: Caller) -> bool:
        return any(group[0].caller is caller for group in self._sent)

    def give_up(self, caller: Caller) -> list[Request]:
        """The caller's requests that are not under way."""
        own = [request for request in self._waiting if request.caller is caller]
        if own:
            self._waiting = deque(request for request in self._waiting if request.caller is not caller)
        return own

    async def close(self, error: StoreError) -> None:
        if tasks := [task for task in (self._task, self._watch) if task is not None]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._task = self._watch = None
        await self._disconnect()
        fail(self._waiting, error)

    async def _send_all(self) -> None:
        try:
            while self._waiting or self._sent:
                try:
                    async with asyncio.timeout(self._reply_seconds + _SHARED_TIMER_SECONDS) as self._deadline:
                        await self._exchange_for_a_while()
                except (RedisError, OSError) as error:
                    self._deadline = None
                    if isinstance(error, TimeoutError):
                        # A large value on a slow link must get through in the end.
                        self._reply_seconds = min(2 * self._reply_seconds, _LONGEST_REPLY_SECONDS)
                    self._failures += 1
                    await self._recover(error, self._failures)
        finally:
            self._task = self._idle = self._deadline = None

    async def _watch_node(self) -> None:
        """A primary whose host has gone never closes the connection, and its replica should not wait for a timeout."""
        while self._task is not None:
            deadline = self._deadline
            await asyncio.sleep(_SLOW_SECONDS)
            is_stuck = deadline is not None and deadline is self._deadline
            if is_stuck and await self._router.reroute(self) and deadline is self._deadline:
                with suppress(RuntimeError):  # it has just expired by itself
                    deadline.reschedule(0)  # type: ignore[union-attr]

    async def _exchange_for_a_while(self) -> None:
        """Exchanges that follow each other closely share a task and a timer, which would show in a step's cost."""
        loop = asyncio.get_running_loop()

        def end() -> None:
            timer.cancel()
            self._wake()

        timer = loop.call_later(_SHARED_TIMER_SECONDS, end)
        while not timer.cancelled():
            if not (self._waiting or self._sent):
                self._idle = loop.create_future()
                await self._idle
                continue
            if self._store.sentinels is not None:
                await self._follow_primary(self._store.sentinels)
            await self._exchange()
            if self._failures > 1:
                log.info("%s answers again", self._store.name_of(self.node))
                self.outage, self._logged_outages = None, set()
            self._failures, self._reply_seconds = 0, _REPLY_SECONDS

    def _wake(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)

    async def _exchange(self) -> None:
        if self._store.is_fake:
            await self._connect()
            await self._send(self._next_commands())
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
        if self._connection is None or not self._connection.is_connected:  # `close` may have cut it short
            self._connection, self.connections = self._store.async_connection(self.node), self.connections + 1
            await self._connection.connect()

    async def _follow_primary(self, sentinels: Sentinels) -> None:
        if sentinels.is_due():
            asyncio.get_running_loop().run_in_executor(None, sentinels.recheck)
        if self._connection is not None and sentinels.has_moved_from(self._connection):
            await self._disconnect()

    async def _send(self, commands: bytes) -> None:
        if commands:
            await self._connection.send_packed_command([commands], check_health=False)

    def _next_commands(self) -> bytes:
        return _packed(map(self._command, self._take_groups()))

    def _take_groups(self) -> list[list[Request]]:
        """Calls of one script keep their order."""
        groups: list[list[Request]] = []
        open_groups: dict[tuple[str, Caller], list[Request]] = {}
        for _ in range(min(len(self._waiting), _BATCH_CALLS * self._scale)):
            request = self._waiting.popleft()
            if request.future.done():
                continue
            group = open_groups.get(kind := (request.call.script, request.caller))
            if group is None or len(group) == _GROUP_CALLS:
                groups.append(group := [])
                if request.call.script in self._grouped:
                    open_groups[kind] = group
            group.append(request)
        self._sent.extend(groups)
        return groups

    def _command(self, group: list[Request]) -> tuple[bytes, ...]:
        # The first use of a script on a connection carries its text, so calls keep their order.
        script, scripts = group[0].call.script, self._store.scripts[group[0].caller.partition]
        command = scripts.command([request.call for request in group], cached=script in self._known_scripts)
        self._known_scripts.add(script)
        return command

    async def _read_reply(self) -> Any:
        try:
            return await self._connection.read_response()
        except ResponseError as error:
            return error

    def _take(self, reply: Any) -> None:
        reply = self._checked(reply)
        if not self._sent:
            raise InvalidResponse("Redis sent a reply to no request.")
        group = self._sent.popleft()
        group[0].caller.answer(group, reply)

    def _checked(self, reply: Any) -> Any:
        """Raises an error that is the server's or the connection's. One that is the call's own is its reply."""
        if isinstance(reply, RedisError) and not is_redirect(reply):
            if isinstance(reply, NoScriptError) or not isinstance(reply, ResponseError) or is_outage(reply):
                raise reply
            if is_failure(reply):
                self._store.on_error()
        self._router.ever_answered, self._answered = True, time.monotonic()
        return reply

    async def _recover(self, error: Exception, failures: int) -> None:
        await self._disconnect()
        if isinstance(error, NoScriptError):
            return
        self._store.on_error()
        patience = self._router.patience
        if not is_outage(error) and patience is not None:
            return fail(self._waiting, self._store.refusal(error))
        if self.node is not None:
            await self._router.reroute(self)
        if failures > 1:
            self._note_outage(outage := self._store.unavailable(error, self.node))
            fail(self._waiting, outage, self._router.too_old())
        if self._store.embedded is not None:
            await asyncio.to_thread(self._store.revive)
        await asyncio.sleep(min(0.02 * (failures - 1), LONGEST_PAUSE))

    def _note_outage(self, outage: StoreError) -> None:
        """Each cause is logged once, since the first may not be the one that lasts."""
        self.outage = str(outage)
        if self.outage not in self._logged_outages and len(self._logged_outages) < _LOGGED_CAUSES:
            self._logged_outages.add(self.outage)
            log.log(logging.WARNING if self._router.patience is None else logging.INFO, "%s Trying again.", outage)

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


class ReplicatedSender(Sender):
    """It answers a call only once replicas have all that the primary had when it ran. Too few is an outage."""

    async def _exchange(self) -> None:
        await self._connect()
        calls, wanted = self._next_commands(), self._store.replicas
        # In each partition, since one may be leaving the node while the others stay.
        touched = list(dict.fromkeys(group[0].caller.partition for group in self._sent))
        writes = [self._store.scripts[each].command([touch()], cached=False) for each in touched]
        await self._send(calls + _packed([*writes, (b"WAIT", b"%d" % wanted, b"%d" % _WAIT_MILLISECONDS)]))
        replies = await self._read_unconfirmed()
        touches = {each: self._checked(await self._read_reply()) for each in touched}
        confirmed = self._checked(await self._read_reply())
        if not isinstance(confirmed, ResponseError) and confirmed < wanted and None in touches.values():
            raise ConnectionError(f"{confirmed} replicas confirmed a write, and min_replicas is {wanted}")
        for reply in replies:
            group = self._sent.popleft()
            refusals = (each for each in (touches[group[0].caller.partition], confirmed) if isinstance(each, Exception))
            group[0].caller.answer(group, next(refusals, reply))
        await asyncio.sleep(0)  # those who were just answered make their next calls

    async def _read_unconfirmed(self) -> list[Any]:
        """A call that was turned away leaves at once. It may have had the script's text, which the next then lacks."""
        replies: list[Any] = []
        for group in list(self._sent):
            if is_redirect(reply := self._checked(await self._read_reply())):
                del self._sent[len(replies)]
                group[0].caller.answer(group, reply)
            else:
                replies.append(reply)
        return replies


def _packed(commands: Iterable[tuple[bytes, ...]]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]  # its stub allows one part
