"""A running step's output: its deltas and progress for live readers, and its end as evidence that outlives the process.

Deltas are shown to those who listen at every tick, and stored less often, for readers who come later.
"""

import asyncio
import contextvars
import math
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.model.deltas import Shown, stream_name
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import OUTPUT_CHARS
from perdure.state.redis.link import Link
from perdure.state.redis.pipeline import Pipeline, Pipelines

_TICK_SECONDS, _PROGRESS_SECONDS = 0.02, 0.2
# A reader often subscribes just after the first delta, so the second write follows soon. Those that fall due within
# a tenth of a second share a sync.
_SECOND_STORE_SECONDS, _STORE_SECONDS, _STORE_GRID = 0.15, 0.9, 0.1
_MOST_DELTA_CHARS, _MOST_SHOWN_CHARS, _SHOWN_AT_ONCE = 1_000_000, 4000, 500
_BLOCKING_SHARE = 0.05
_BLOCKING_BURST_SECONDS = 0.1

_first_write = threading.Lock()


class OutputWriter:
    """Serves all attempts of a process."""

    def __init__(self, pipelines: Pipelines) -> None:
        self.pipelines = pipelines
        self.loop = asyncio.get_running_loop()
        self._link = Link(pipelines.store, timeout=0.5)
        self._lock = threading.Lock()
        self._allowance, self._measured = _BLOCKING_BURST_SECONDS, time.monotonic()
        self.active: set[Output] = set()
        """Those with something to show or to store."""
        self._is_ticking = False
        self._showing: dict[int, asyncio.Future[Any]] = {}

    def activate(self, output: "Output") -> None:
        """From any thread."""
        self.active.add(output)
        if not self._is_ticking:
            self._is_ticking = True
            with suppress(RuntimeError):  # the worker has stopped, and only this thread is left
                self.loop.call_soon_threadsafe(self._tick, context=contextvars.Context())

    def store_now(self, lease: Lease, text: str) -> bool:
        """Before a tool goes on, since its next line may kill the process.

        That blocks, so it may take only a small share of the process's time. Past that, output is batched.
        """
        if not self._lock.acquire(blocking=False):
            return False
        try:
            started = time.monotonic()
            earned = (started - self._measured) * _BLOCKING_SHARE
            self._allowance, self._measured = min(self._allowance + earned, _BLOCKING_BURST_SECONDS), started
            if self._allowance <= 0:
                return False
            try:
                self._link.run(commands.worker.still_held(lease, output=text), lease.partition)
            except StoreError:
                return False
            finally:
                self._allowance -= time.monotonic() - started
            return True
        finally:
            self._lock.release()

    def show(self, partition: int, shown: list[tuple[str, Shown]]) -> None:
        pages = (shown[first : first + _SHOWN_AT_ONCE] for first in range(0, len(shown), _SHOWN_AT_ONCE))
        if calls := [self.pipelines[partition].run(commands.worker.show(page)) for page in pages]:
            self._showing[partition] = asyncio.gather(*calls, return_exceptions=True)

    def close(self) -> None:
        self._link.close()

    def _tick(self) -> None:
        self._showing = {partition: call for partition, call in self._showing.items() if not call.done()}
        now, shown = self.loop.time(), dict[int, list[tuple[str, Shown]]]()
        for output in list(self.active):
            if output.lease.partition not in self._showing:  # or an outage would pile calls up
                shown.setdefault(output.lease.partition, []).extend(output.tick(now))
        for partition, messages in shown.items():
            self.show(partition, messages)
        self._is_ticking = False
        if self.active:
            self._is_ticking = True
            self.loop.call_later(_TICK_SECONDS, self._tick)


class Output:
    """One attempt's output. Any thread may write to it."""

    __slots__ = ("_closed", "_progress", "_stream", "_writer", "lease", "text")

    def __init__(self, writer: OutputWriter, lease: Lease) -> None:
        self._writer, self.lease = writer, lease
        self._stream: _Stream | None = None
        self._progress: _Progress | None = None
        self._closed, self.text = False, ""

    def write(self, text: str, *, kind: str | None) -> None:
        """`kind` is the delta's: 'text', 'thinking' or a tool's 'output'. With None, it is only evidence."""
        if kind != "thinking":
            self.text = (self.text + text[-OUTPUT_CHARS:])[-OUTPUT_CHARS:]
        if self._closed:
            return
        if self._stream is None:
            with _first_write:
                self._stream = self._stream or _Stream(self.lease, self._writer.pipelines[self.lease.partition])
        stream = self._stream
        if kind == "output" and self._writer.store_now(self.lease, evidence := self.text):
            stream.evidence = evidence
        if kind and text and stream.room > 0:
            stream.new.append((kind, text[: stream.room]))
            stream.room -= len(text)
        self._writer.activate(self)

    def progress(self, report: list[Any], reached: int) -> None:
        if not self._closed:
            with _first_write:
                self._progress = self._progress or _Progress(self.lease, self._writer.pipelines[self.lease.partition])
            self._progress.unstored.append((report, reached))
            self._writer.activate(self)

    def close(self) -> None:
        self._closed = True
        if self._progress is not None:
            self._progress.store()  # ahead of the attempt's outcome
        if (stream := self._stream) is not None:
            self._writer.active.discard(self)
            if stream.new and stream.new[-1][0] == "output":  # a model's last words come with its marker
                self._writer.show(self.lease.partition, stream.take_new())

    def tick(self, now: float) -> list[tuple[str, Shown]]:
        """Store what is due, and give what is to be shown."""
        self._writer.active.discard(self)  # first, since a thread may write at any moment
        if self._progress is not None and not self._closed and not self._progress.store_if_due(now):
            self._writer.active.add(self)
        if self._closed or (stream := self._stream) is None:
            return []
        shown = stream.take_new()
        if stream.unstored or self.text != stream.evidence:
            self._writer.active.add(self)
            stream.store_if_due(now, self.text)
        return shown


class _Progress:
    """Only the latest report counts, so a tight loop costs a few writes a second."""

    def __init__(self, lease: Lease, pipeline: Pipeline) -> None:
        self._lease, self._pipeline, self._due = lease, pipeline, 0.0
        self.unstored: deque[tuple[list[Any], int]] = deque(maxlen=1)
        self._storing: asyncio.Future[Any] | None = None

    def store_if_due(self, now: float) -> bool:
        """Returns whether nothing is left."""
        if self.unstored and now >= self._due and (self._storing is None or self._storing.done()):
            self._due = now + _PROGRESS_SECONDS
            self.store()
        return not self.unstored

    def store(self) -> None:
        if self.unstored:
            report, reached = self.unstored.pop()
            call = commands.worker.progress(self._lease, report=report, reached=reached)
            self._storing = asyncio.gather(self._pipeline.run(call), return_exceptions=True)


class _Stream:
    def __init__(self, lease: Lease, pipeline: Pipeline) -> None:
        self._lease, self._pipeline, self._name = lease, pipeline, stream_name(lease)
        self.new: deque[tuple[str, str]] = deque()
        self.unstored: list[tuple[str, str]] = []
        self.evidence, self.room = "", _MOST_DELTA_CHARS
        self._chars = self._batches = 0
        self._due: float | None = None
        self._is_storing, self._is_urgent, self._has_readers = False, False, True

    def take_new(self) -> list[tuple[str, Shown]]:
        shown = []
        for kind, text in _joined([self.new.popleft() for _ in range(len(self.new))]):
            self._is_urgent |= kind == "output"  # no marker makes up for what a reader misses of it
            # The first is stored at once, which tells readers of the stream. A long one would swell their buffers.
            if not self._batches or len(text) > _MOST_SHOWN_CHARS:
                self._due = 0.0
            elif self._has_readers:
                shown.append((self._lease.session, Shown(self._name, self._chars, kind, text)))
            self.unstored.append((kind, text))
            self._chars += len(text)
        return shown

    def store_if_due(self, now: float, text: str) -> None:
        if self._due is None:  # most model requests end before their evidence is worth a write
            self._due = now + _STORE_SECONDS / 2
        is_due = now >= self._due
        if not (is_due or self._is_urgent) or self._is_storing:
            return
        batches, self.unstored, self._is_urgent = _joined(self.unstored), [], False
        text = text if is_due else self.evidence
        call = commands.worker.stream(
            self._lease,
            output=None if text == self.evidence else text,
            batches=batches,
            offset=self._batches,
            shown=Shown(self._name, self._chars),
        )
        self._pipeline.run(call).add_done_callback(partial(self._stored, bool(batches)))
        if is_due:
            rest = _STORE_SECONDS if self._batches or not batches else _SECOND_STORE_SECONDS
            self._due = math.ceil((now + rest) / _STORE_GRID) * _STORE_GRID
        self._is_storing, self.evidence, self._batches = True, text, self._batches + len(batches)

    def _stored(self, had_deltas: bool, reply: asyncio.Future[int]) -> None:
        self._is_storing = False
        if not reply.cancelled() and reply.exception() is None and had_deltas:
            # One who comes later has a gap until the next write, and could not use what is shown before that.
            self._has_readers = reply.result() > 0


def _joined(deltas: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if len(deltas) == 1:
        return deltas
    return [(kind, "".join(text for _, text in run)) for kind, run in groupby(deltas, itemgetter(0))]
