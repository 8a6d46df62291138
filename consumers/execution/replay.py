"""Answer the operations of a tool that is entered again, without a call to Redis for each.

A process remembers the finished operations of recent workflows, and reads the others in pages when it is far behind.
"""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from perdure.state.commands.nested import Operation, Progress
from perdure.state.model.leases import Lease
from perdure.state.model.views import StoredRun
from perdure.state.queries import memos
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipelines

_FEW_MEMOS = 4
_CACHED_BYTES, _BYTES_EACH = 32 * 1024 * 1024, 400


def _memo_fields(lease: Lease) -> int:
    return lease.granted.memos - lease.record.get("seen", 0)


@dataclass
class _Finished:
    """Within one attempt at a step these never change. Results stay encoded, since the tool may edit its copy."""

    operations: dict[str, tuple[str, Progress]] = field(default_factory=dict)
    """With their digests."""
    children: dict[str, list[StoredRun]] = field(default_factory=dict)
    fields: int = 0
    """How many fields of the step's hash of memos they account for."""
    size: int = _BYTES_EACH
    intent: str | None = None
    """Of the latest entry into the tool. If the journal has lost it, as after an import, all this is void."""


class Replays:
    """The finished operations of the workflows that this process entered last."""

    def __init__(self, pipelines: Pipelines) -> None:
        self.pipelines = pipelines
        self._cached: OrderedDict[tuple[str, str, int], _Finished] = OrderedDict()
        self._size = 0

    def of(self, lease: Lease) -> "Replay | None":
        """None if there is too little to replay."""
        if _memo_fields(lease) < _FEW_MEMOS:
            return None
        finished = self._cached.pop((lease.run, lease.step, lease.attempt), None)
        self._size -= finished.size if finished else 0
        return Replay(self, lease, finished or _Finished())

    def keep(self, lease: Lease, finished: _Finished) -> None:
        if self._cached.setdefault((lease.run, lease.step, lease.attempt), finished) is finished:
            self._size += finished.size
        while self._size > _CACHED_BYTES:
            self._size -= self._cached.popitem(last=False)[1].size


class Replay:
    """One entry into a tool."""

    def __init__(self, cache: Replays, lease: Lease, finished: _Finished) -> None:
        self._cache, self._lease, self._finished = cache, lease, finished
        self._pipeline = cache.pipelines[lease.partition]
        self._waiting: dict[str, memos.KnownMemo] = {}
        self._preparing: asyncio.Lock | None = asyncio.Lock()

    async def recall(self, operation: Operation) -> Progress | None:
        """None if Redis must be asked."""
        if self._preparing is not None:
            async with self._preparing:
                if self._preparing is not None:
                    await self._prepare()
                    self._preparing = None
        digest, progress = self._finished.operations.get(operation.id, (None, None))
        if digest == operation.digest or (digest and digest == operation.wait):
            return progress
        memo = self._waiting.pop(operation.id, None)
        if memo is None or memo.digest not in (operation.digest, operation.wait):
            return None
        return None if operation.wait == "signal" and memo.state == "sleeping" else Progress("wait")

    def remember(self, operation: str, digest: str, progress: Progress) -> None:
        finished = self._finished
        is_final = progress.state in ("done", "failed", "due")
        if is_final and operation not in finished.operations and self._fits(len(progress.payload)):
            finished.operations[operation] = digest, progress
            # A failure has its error beside its memo, and children have their context.
            finished.fields += 1 if progress.event or progress.state == "due" else 2

    def children(self, operation: Operation) -> list[StoredRun] | None:
        return self._finished.children.get(operation.id)

    def remember_children(self, operation: Operation, runs: list[StoredRun]) -> None:
        if self._fits(sum(len(run.result) + len(run.context) + 4 * _BYTES_EACH for run in runs)):
            self._finished.children[operation.id] = runs

    def forget(self, operation: str) -> None:
        if self._finished.operations.pop(operation, None):
            self._finished.fields -= 1

    def suspend(self) -> None:
        if self._preparing is None:
            self._finished.intent = self._lease.record["intent"]
            self._cache.keep(self._lease, self._finished)

    def _fits(self, size: int) -> bool:
        fits = self._finished.size + size + _BYTES_EACH < _CACHED_BYTES
        self._finished.size += (size + _BYTES_EACH) * fits
        return fits

    async def _prepare(self) -> None:
        intent, total = self._finished.intent, _memo_fields(self._lease)
        if intent and not await run_queries.entry(self._pipeline, self._lease.session, intent):
            self._finished = _Finished()
        if total - self._finished.fields >= max(_FEW_MEMOS, total / 50):
            await self._read()

    async def _read(self) -> None:
        pipeline, by_entry = self._pipeline, {}
        async for memo in memos.read(pipeline, self._lease):
            if memo.state in ("wait", "sleeping"):
                if not self._lease.record.get("harness"):  # which stays for as long as its calls run
                    self._waiting[memo.operation] = memo
            elif memo.state == "ask":
                continue
            elif memo.entry is None:
                progress = Progress(memo.state, payload=memo.error, offset=memo.total, at=memo.at or 0)
                self.remember(memo.operation, memo.digest, progress)
            elif memo.operation not in self._finished.operations:
                by_entry[memo.entry] = memo
        async for entry in memos.entries(pipeline, self._lease.session, list(by_entry)):
            if self._finished.size + len(entry.data) > _CACHED_BYTES:
                return
            if not entry.data.startswith(b"@"):  # a large result is read when the tool comes to it
                memo = by_entry[entry.id.decode()]
                self.remember(memo.operation, memo.digest, Progress("done", entry.event, entry.data, at=memo.at or 0))
