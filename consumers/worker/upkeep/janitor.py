"""Restore archived sessions on request, archive idle ones, and delete expired sessions and unused seeds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from perdure.state.common.errors import PerdureError
from perdure.state.common.waiting import pause
from perdure.state.lifecycle import archiver, erasure, restore
from perdure.state.lifecycle.restore import restore_all
from perdure.state.queries import snapshots
from perdure.state.redis import partitions
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.store import Store

log = logging.getLogger("perdure.worker")

_POLL_SECONDS = 2.0
_STRETCH_SECONDS = 0.1
_SEEDS_SECONDS = 300.0


class Janitor:
    """Uses its own connections, so that a large session does not delay commits."""

    def __init__(self, store: Store, listener: Listener, archive_after: float) -> None:
        self._pipelines = Pipelines(store, restore_all)
        idle, last_errors = None if store.archive is None else archive_after, dict[str, str]()
        duties = [_Duties(pipeline, idle, last_errors) for pipeline in self._pipelines]
        self._tasks = [asyncio.create_task(each.keep_surveying()) for each in duties]
        self._tasks += [asyncio.create_task(each.keep_reviewing_seeds()) for each in duties]
        if store.archive is not None:
            self._tasks += [asyncio.create_task(each.keep_restoring(listener)) for each in duties]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._pipelines.close()


class _Duties:
    """In one partition."""

    def __init__(self, pipeline: Pipeline, idle: float | None, last_errors: dict[str, str]) -> None:
        self._pipeline, self._idle, self._last_errors = pipeline, idle, last_errors
        self._stride = partitions.stride(len(pipeline.all))

    async def keep_restoring(self, listener: Listener) -> None:
        wanted = asyncio.Event()
        with listener.watching([self._pipeline.keys("wake")], wanted, partition=self._pipeline.partition):
            while True:
                if not await self._try(self._restore):
                    await pause(wanted, _POLL_SECONDS * self._stride)

    async def keep_surveying(self) -> None:
        # The partitions take turns, so that not all hold a group of sessions in memory at once.
        rest = _POLL_SECONDS * self._stride
        delay = _STRETCH_SECONDS + rest * self._pipeline.partition / len(self._pipeline.all)
        while True:
            await asyncio.sleep(delay)
            delay = rest if (more := await self._try(self._survey)) is None else more * self._stride

    async def keep_reviewing_seeds(self) -> None:
        while True:
            await asyncio.sleep(_SEEDS_SECONDS)
            await self._try(self._review_seeds)

    async def _review_seeds(self) -> None:
        await erasure.remove_unused_seeds(self._pipeline)

    async def _restore(self) -> float | None:
        """Returns how many sessions were restored."""
        wanted = await self._pipeline.run(restore.wanted())
        if not wanted:
            return 0
        outcomes = await asyncio.gather(
            *(restore.restore(self._pipeline, each) for each in wanted), return_exceptions=True
        )
        left = await self._pipeline.run(restore.request_restore(wanted, later=True))
        if left == len(wanted) and (failure := next(filter(None, outcomes), None)):
            raise failure
        return len(wanted) - left

    async def _survey(self) -> float | None:
        """Returns the seconds until the next page, if a scan is under way."""
        found = await self._pipeline.run(archiver.survey(idle=self._idle))
        for expired in snapshots.in_groups(found.expired):
            if count := (await erasure.expire(self._pipeline, expired)).sessions:
                log.info("Deleted %d sessions that were past their retention", count)
        for idle in snapshots.in_groups(found.idle):
            log.debug("Archived %d sessions", await archiver.move(self._pipeline, idle, self._idle or 0))
        await archiver.settle(self._pipeline, found.moves)
        if found.cursor in (None, "0"):
            return None
        return 0 if found.idle or found.expired else _STRETCH_SECONDS

    async def _try(self, duty: Callable[[], Awaitable[float | None]]) -> float | None:
        name = f"{duty.__name__} {self._pipeline.partition}"
        try:
            answer = await duty()
        except Exception as error:
            if (message := str(error)) not in self._last_errors.values():
                log.warning("%s", message, exc_info=not isinstance(error, PerdureError))
            self._last_errors[name] = message
            return None
        self._last_errors.pop(name, None)
        return answer
