"""Things that are read as they happen. Each is a page at a time on the background loop, iterated from any thread."""

import asyncio
import heapq
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from perdure.producers import background
from perdure.producers.service import Service
from perdure.state.common import checks, identifiers
from perdure.state.common.checks import Duration
from perdure.state.common.errors import StoreUnavailable, WaitTimeout
from perdure.state.common.waiting import pause
from perdure.state.model import documents
from perdure.state.model.documents import Document
from perdure.state.model.live_events import DocumentChanged, Event, Noted, RunEnded
from perdure.state.model.views import ItemResult, Status
from perdure.state.queries import listing, sessions
from perdure.state.queries import runs as run_queries
from perdure.state.queries.live import Position
from perdure.state.redis.pipeline import Pipeline

T = TypeVar("T")

_POLL_SECONDS = 2.0


class Feed(Generic[T]):
    """`timeout` is the longest wait for anything new."""

    def __init__(self, service: Service, name: str, timeout: Duration | None) -> None:
        self._service = service
        self._name = name
        self._timeout = None if timeout is None else checks.seconds(timeout, "timeout=")
        self._changed = asyncio.Event()
        self._inbox: deque[bytes] = deque()
        self._is_behind = True
        self._watch: ExitStack | None = None
        self.ended = False

    def __iter__(self) -> Iterator[T]:
        try:
            while not self.ended:
                yield from background.wait(self.next_page())
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[T]:
        try:
            while not self.ended:
                for item in await background.await_(self.next_page()):
                    yield item
        finally:
            self.close()

    async def _start(self) -> dict[int, str]:
        """The channels on which news is announced, by partition."""
        raise NotImplementedError

    async def _read(self) -> list[T]:
        """Sets `ended` at the end, and calls `_read_again` if there is more already."""
        raise NotImplementedError

    def _hear(self, messages: list[bytes]) -> tuple[list[T], bool]:
        """The items that the channel itself has brought, and whether there is more to read."""
        return [], True

    def _read_again(self) -> None:
        self._is_behind = True
        self._changed.set()

    async def _news(self) -> list[T]:
        messages = [self._inbox.popleft() for _ in range(len(self._inbox))]
        heard, must_read = self._hear(messages) if messages else ([], True)
        if must_read:
            self._is_behind = True
        if heard or not self._is_behind:
            if self._is_behind:  # what was heard must not be lost with a read that fails
                self._changed.set()
            return heard
        self._is_behind = False
        try:
            return await self._read()
        except BaseException:
            self._is_behind = True
            raise

    async def first_page(self) -> list[T]:
        """The items that are available now, if any. As `next_page`, it runs on the service's loop."""
        await self._watch_channel()
        return await self._read()

    async def _watch_channel(self) -> None:
        if self._watch is None:
            channels, self._watch, self._loop = await self._start(), ExitStack(), asyncio.get_running_loop()
            for partition, channel in channels.items():
                watching = self._service.listener.watching([channel], self._changed, self._inbox, partition=partition)
                self._watch.enter_context(watching)
            self._changed.set()  # the first read does not wait for the subscription

    async def next_page(self) -> list[T]:
        """Wait for news. A caller that does not iterate must `close` the feed."""
        await self._watch_channel()
        deadline = float("inf") if self._timeout is None else time.monotonic() + self._timeout
        while True:
            await pause(self._changed, max(min(deadline - time.monotonic(), _POLL_SECONDS), 0))
            try:
                if (page := await self._news()) or self.ended:
                    return page
            except StoreUnavailable:
                if self._service.closed or not self._service.pipelines.ever_answered:
                    raise
            if time.monotonic() >= deadline and not self._changed.is_set():
                why = f". {outage}" if (outage := self._service.pipelines.outage) else ""
                raise WaitTimeout(self._name, f"nothing new came for {self._timeout:g} s{why}")

    def close(self) -> None:
        if self._watch is not None and not sys.is_finalizing():
            self._loop.call_soon_threadsafe(self._watch.close)


def _live_channel(pipeline: Pipeline, position: Position) -> dict[int, str]:
    return {pipeline.partition: pipeline.keys("live", position.session)}


class SessionEvents(Feed[Event]):
    def __init__(self, service: Service, name: str, after: str | None, follow: bool, timeout: Duration | None) -> None:
        super().__init__(service, name, timeout)
        self._after, self._follow = after, follow

    async def _start(self) -> dict[int, str]:
        self._pipeline = await self._service.pipelines.of_session(self._name)
        self._position = await self._beginning()
        if self._after is not None:
            self._position.move_to(self._after)
        return _live_channel(self._pipeline, self._position)

    async def _beginning(self) -> Position:
        return Position(identifiers.opaque(self._name))

    def _hear(self, messages: list[bytes]) -> tuple[list[Event], bool]:
        return self._position.hear(messages) if self._follow else ([], True)

    async def _read(self) -> list[Event]:
        reply = await self._pipeline.run(self._position.read())
        if reply.more:
            self._read_again()
        self.ended = not reply.more and not self._follow
        return list(self._position.advance(reply))


class RunEvents(SessionEvents):
    """It ends with the run. An input that has joined another run goes on with that run's events."""

    async def _beginning(self) -> Position:
        session, first, _ = await self._pipeline.run(run_queries.journal_of(self._name))
        position = Position(session, run=self._name)
        position.first, self._may_have_ended = first, True
        if self._after is not None:
            position.run = (await self._service.info(self._name)).joined_id or self._name
        return position

    async def _read(self) -> list[Event]:
        # Asked first, so that the read after it holds all that a run which has ended wrote.
        ended = self._may_have_ended and (await self._service.info(self._name)).ended is not None
        reply, page = await self._pipeline.run(self._position.read()), []
        for event in self._position.advance(reply):
            page.append(event)
            if isinstance(event, Noted) and event.kind == "joined":
                self._position.run = event.details["into"]
        self._may_have_ended = ended or any(isinstance(event, RunEnded) for event in page)
        self.ended = not reply.more and (ended or not self._follow)
        if reply.more or self._may_have_ended:
            self._read_again()
        return page


class DocumentChanges(Feed[DocumentChanged]):
    """The first change replaces the whole document with its current value."""

    def __init__(self, service: Service, session: str, document: Document | str, timeout: Duration | None) -> None:
        super().__init__(service, session, timeout)
        self._document = documents.name_of(document)
        self._position = Position(identifiers.opaque(session))
        self._begun = False

    async def _start(self) -> dict[int, str]:
        self._pipeline = await self._service.pipelines.of_session(self._name)
        return _live_channel(self._pipeline, self._position)

    def _hear(self, messages: list[bytes]) -> tuple[list[DocumentChanged], bool]:
        return [], not all(messages)

    async def _read(self) -> list[DocumentChanged]:
        position = self._position
        if not self._begun:
            state = await self._pipeline.run(sessions.read(position.session, document=self._document))
            position.entry, self._begun, stored = state.head or None, True, state.document
            whole = [{"op": "replace", "path": "", "value": stored.value}]
            return [
                DocumentChanged(position.cursor, None, None, self._document, stored.revision, stored.version, whole)
            ]
        reply = await self._pipeline.run(position.read())
        if reply.more:
            self._read_again()
        return [e for e in position.advance(reply) if isinstance(e, DocumentChanged) and e.name == self._document]


class BatchResults(Feed[ItemResult]):
    def __init__(self, service: Service, name: str, timeout: Duration | None) -> None:
        super().__init__(service, name, timeout)
        self._offsets = [0] * len(service.pipelines)
        self._given: set[tuple[str, Any]] = set()

    async def _start(self) -> dict[int, str]:
        return {
            each.partition: each.keys("changed", identifiers.opaque(self._name)) for each in self._service.pipelines
        }

    async def _read(self) -> list[ItemResult]:
        pipelines = self._service.pipelines
        counts, ids = await listing.batch(pipelines, self._name, self._offsets)
        reads = [pipelines[n].run(run_queries.stored(own, result=True)) for n, own in enumerate(ids) if own]
        pages = await asyncio.gather(*reads)
        ended = heapq.merge(*pages, key=lambda run: run.record.get("ended", 0))
        self._offsets = [offset + len(own) for offset, own in zip(self._offsets, ids, strict=True)]
        self.ended = not reads and not counts.unfinished
        if reads:
            self._read_again()
        page = []
        for info, answer in map(run_queries.outcome, ended):
            # A run that was retried is listed once for each of its ends.
            if info.ended is not None and (info.id, info.ended) not in self._given:
                self._given.add((info.id, info.ended))
                ok = info.status is Status.DONE
                page.append(ItemResult(info.id, info.batch_index or 0, ok, answer, info.error, info.incomplete))
        return page
