"""An event loop's way to a namespace: a pipeline for each partition, over one connection to each server."""

import asyncio
import contextvars
import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from redis.exceptions import RedisError, ResponseError

from perdure.state.common import identifiers
from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis import opening, partitions
from perdure.state.redis.refusals import Archived, bookmark_of, is_outage, is_redirect
from perdure.state.redis.scripts import Call, script, writes
from perdure.state.redis.sender import LONGEST_PAUSE, ReplicatedSender, Request, Sender, fail
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

T = TypeVar("T")
Restore = Callable[["Pipeline", list[str]], Awaitable[None]]
"""Brings sessions back from the archive, so that a call which needs them can be sent again."""

log = logging.getLogger("perdure.redis")

# A server that never answered is more likely a wrong URL than a restart.
_FIRST_CONTACT_SECONDS = 1.0
_SHORTEST_PAUSE, _LONG_MOVE_SECONDS = 0.002, 5.0
_KNOWN_RUNS, _SLOW_HOME_SECONDS = 50_000, 0.2


@script("queries.has_run")
def _has_run(run: str) -> Call[bool]: ...


class Pipeline:
    """One partition's calls. They keep their order while the partition moves from one node to another."""

    def __init__(self, all: "Pipelines", partition: int, writer: "Pipeline | None") -> None:
        self.all, self.store, self.partition = all, all.store, partition
        self.keys = self.store.partitions[partition]
        self._writer = writer
        self.sender = all.sender_to(None)
        self._held: deque[Request] | None = deque() if self.store.cluster else None
        """The calls that wait until the partition's node is known."""
        self._is_moving = False
        self._earlier_connections = 0
        self._redirected: tuple[float, Exception] | None = None
        """Since when nodes have turned its calls away, and how."""
        self._trouble: str | None = None

    @property
    def outage(self) -> str | None:
        """Why the partition cannot be used, while it cannot."""
        return self._trouble or self.sender.outage

    @property
    def stall(self) -> float:
        """The seconds for which its node or its slot has seemed to be away."""
        return time.monotonic() - self._held[0].asked if self._held else self.sender.stall

    @property
    def connections(self) -> int:
        """It rises whenever calls may have reached another server than before."""
        return self._earlier_connections + max(self.sender.connections, 1)

    def run(self, call: Call[T]) -> asyncio.Future[T]:
        if self._writer is not None and writes(call):
            return self._writer.run(call)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        request = Request(call, future, time.monotonic(), self)
        if self._held is None:
            self.sender.add(request)
        else:
            self.hold([request])
        return future

    def hand_over(self, reply: asyncio.Future[Any]) -> bool:
        """As `Sender.hand_over`."""
        return self._held is None and self.sender.hand_over(reply)

    def answer(self, group: list[Request], reply: Any) -> None:
        if type(reply) is not list and is_redirect(reply):
            self._redirected = self._redirected[0] if self._redirected else time.monotonic(), reply
            return self.hold(group)
        self._redirected = self._trouble = None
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
                    self._refused(request, each)
                    continue
                if isinstance(answer, Call):
                    self.sender.add_next(Request(answer, request.future, time.monotonic(), self))
                else:
                    request.future.set_result(answer)
            except Exception as error:
                request.future.set_exception(error)

    def hold(self, requests: list[Request]) -> None:
        """Keep these calls, and all later ones, until the partition's node has been looked up."""
        self._held = deque() if self._held is None else self._held
        self._held += requests
        if not self._is_moving:
            self._is_moving = True
            self.all.spawn(self._move())

    def fail_held(self, error: StoreError, asked_before: float = math.inf) -> None:
        fail(self._held or deque(), error, asked_before)

    async def _move(self) -> None:
        try:
            if self._redirected:
                await self._wait_for_slot(*self._redirected)
            if not await self._find_node():
                return
            while self.sender.awaits_replies_for(self):
                await asyncio.sleep(_SHORTEST_PAUSE if self.sender.outage is None else LONGEST_PAUSE / 5)
            requests = sorted([*(self._held or ()), *self.sender.give_up(self)], key=attrgetter("asked"))
            old, connections = self.sender, self.connections
            self.sender, self._held = self.all.sender_to(self.store.node_of(self.partition)), None
            self._earlier_connections += connections - self.connections + (old.node not in (None, self.sender.node))
            for request in requests:
                self.sender.add(request)
        finally:
            self._is_moving = False

    async def _wait_for_slot(self, since: float, redirect: Exception) -> None:
        """A call is never sent to the slot's next node with ASKING, where it would find only some of its keys."""
        waited, outage = time.monotonic() - since, self.store.unavailable(redirect, self.sender.node)
        if waited > _LONG_MOVE_SECONDS:
            self._note(outage)
        self.fail_held(outage, self.all.too_old())
        await asyncio.sleep(min(waited / 2, LONGEST_PAUSE))
        with suppress(RedisError, OSError):  # the node that it knows says again what is wrong
            await self.all.refresh(prefer=self.sender.node)

    async def _find_node(self) -> bool:
        """False if nobody waits for it any more."""
        while self.store.node_of(self.partition) is None:
            try:
                await self.all.refresh()
            except (RedisError, OSError) as error:
                self.store.on_error()
                if is_outage(error) or self.all.patience is None:
                    self._note(outage := self.store.unavailable(error))
                    self.fail_held(outage, self.all.too_old())
                else:
                    self.fail_held(self.store.refusal(error))
                if not self._held:
                    return False
                await asyncio.sleep(LONGEST_PAUSE)
        return True

    def _note(self, outage: StoreError) -> None:
        if self._trouble is None and self.all.patience is None:
            log.warning("%s Trying again.", outage)
        self._trouble = str(outage)

    def _refused(self, request: Request, error: ResponseError) -> None:
        if str(error).startswith("PERDURE_UNOPENED"):
            self.all.spawn(self._resend(request, self._open))
        elif str(error).startswith("PERDURE_LATER"):
            self.all.spawn(self._resend(request, self._rest))
        elif isinstance(refusal := self.store.refusal(error), Archived):

            async def restore(request: Request) -> Call[Any]:
                await self.all.restore(self, refusal.sessions)
                return request.call

            self.all.spawn(self._resend(request, restore))
        else:
            request.future.set_exception(refusal)

    async def _resend(self, request: Request, prepare: Callable[[Request], Awaitable[Call[Any]]]) -> None:
        try:
            request.call = await prepare(request)
        except BaseException as error:
            if not request.future.done():
                request.future.set_exception(error if isinstance(error, Exception) else _closed())
        else:
            self.sender.add(request) if self._held is None else self.hold([request])

    async def _rest(self, request: Request) -> Call[Any]:
        await asyncio.sleep(min(_SHORTEST_PAUSE + (time.monotonic() - request.asked) / 4, LONGEST_PAUSE))
        return request.call

    async def _open(self, request: Request) -> Call[Any]:
        call = opening.open_namespace() if writes(request.call) else opening.settings()
        if not (settings := await self.all.first.run(call)):
            return request.call.resumed('{"may_be_empty":true}')
        await self.run(opening.adopt(settings))
        return request.call


class Pipelines:
    """All partitions of a namespace. A node that is away stalls only its own.

    During an outage a call waits for `patience` seconds, or for as long as it takes if that is None. If they are
    `replicated`, a call is answered once `min_replicas` have it. Calls that write go to any `writers`.
    """

    def __init__(
        self,
        store: Store,
        restore: Restore,
        patience: float | None = None,
        *,
        replicated: bool = False,
        writers: "Pipelines | None" = None,
    ) -> None:
        self.store, self.restore, self.patience = store, restore, patience
        self.ever_answered = False
        self._kind, self._writers = ReplicatedSender if replicated else Sender, writers
        self._senders: dict[Address | None, Sender] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._refreshing: asyncio.Task[None] | None = None
        self._runs: OrderedDict[str, Pipeline] = OrderedDict()
        self._each = [Pipeline(self, n, writers[n] if writers else None) for n in range(len(store.partitions))]
        self.first = self._each[partitions.FIRST]

    def __getitem__(self, partition: int) -> Pipeline:
        return self._each[partition]

    def __iter__(self) -> Iterator[Pipeline]:
        return iter(self._each)

    def __len__(self) -> int:
        return len(self._each)

    @property
    def outage(self) -> str | None:
        return next(filter(None, (pipeline.outage for pipeline in self)), None)

    async def run_everywhere(self, call: Call[T]) -> list[T]:
        """The answers, by partition."""
        if len(self) == 1:
            return [await self.first.run(call)]
        return await asyncio.gather(*(pipeline.run(call) for pipeline in self))

    def home_of(self, hashed: str) -> Pipeline:
        return self._each[partitions.home_of(hashed, len(self._each))]

    async def of_session(self, name: str) -> Pipeline:
        """A session that is named after a run is where that run is."""
        if len(self._each) == 1:
            return self.first
        return await self.of_run(name) if identifiers.is_run_id(name) else self.home_of(identifiers.opaque(name))

    async def of_run(self, run: str) -> Pipeline:
        """A submitted run's id leads to it. Others are searched for: children, notices, and runs that were imported."""
        if len(self._each) == 1 or not identifiers.is_run_id(run):
            return self.first
        if known := self._runs.get(run):
            self._runs.move_to_end(run)
            return known
        home = self.home_of(identifiers.opaque(run))
        asked = {home.run(_has_run(run)): home}
        try:
            for answer in (await asyncio.wait(asked, timeout=_SLOW_HOME_SECONDS))[0]:
                if answer.result():
                    return self.remember(run, home)
            asked |= {pipeline.run(_has_run(run)): pipeline for pipeline in self if pipeline is not home}
            waiting = set(asked)
            while waiting:
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                if found := next((each for each in done if not each.exception() and each.result()), None):
                    return self.remember(run, asked[found])
            for answer in asked:
                answer.result()  # it may be in a partition that did not answer
            return home
        finally:
            for answer in asked:
                if not answer.cancel() and not answer.cancelled():
                    answer.exception()  # or asyncio would log it

    def last_seen(self, run: str) -> Pipeline | None:
        return self.first if len(self._each) == 1 else self._runs.get(run)

    def remember(self, run: str, pipeline: Pipeline) -> Pipeline:
        """A run never changes its partition."""
        if len(self._each) > 1:
            self._runs[run] = pipeline
            if len(self._runs) > _KNOWN_RUNS:
                self._runs.popitem(last=False)
        return pipeline

    async def close(self) -> None:
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._writers is not None:
            await self._writers.close()
        for sender in list(self._senders.values()):
            await sender.close(_closed())
        for pipeline in self:
            pipeline.fail_held(_closed())

    def sender_to(self, node: Address | None) -> Sender:
        return self._senders.get(node) or self._senders.setdefault(node, self._kind(self, node))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work, context=contextvars.Context()))
        task.add_done_callback(self._forget)
        return task

    def too_old(self) -> float:
        if self.patience is None:
            return -math.inf
        has_answered = self.ever_answered or (self.store.cluster is not None and self.store.cluster.owners)
        return time.monotonic() - (self.patience if has_answered else _FIRST_CONTACT_SECONDS)

    async def refresh(self, **order: Address | None) -> None:
        if self.store.cluster is not None:
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = self.spawn(asyncio.to_thread(self.store.cluster.refresh, **order))
            await asyncio.shield(self._refreshing)

    async def reroute(self, sender: Sender) -> bool:
        with suppress(RedisError, OSError):
            await self.refresh(avoid=sender.node)
        left = [each for each in self if each.sender is sender and self.store.node_of(each.partition) != sender.node]
        for pipeline in left:
            pipeline.hold(sender.give_up(pipeline))
        return bool(left)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if task is self._refreshing and not task.cancelled():
            task.exception()  # those who waited for it may have gone


def _closed() -> StoreUnavailable:
    return StoreUnavailable("The client was closed while a request was under way.")
