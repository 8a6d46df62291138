"""The end of a running step's output, kept in Redis so that it outlives the process."""

import asyncio
import threading
import time
from contextlib import suppress

from perdure.state import leases
from perdure.state.errors import StoreError
from perdure.state.leases import Lease
from perdure.state.link import Link
from perdure.state.outcomes import OUTPUT_CHARS
from perdure.state.pipeline import Pipeline

_BATCH_SECONDS = 0.5
_BLOCKING_SHARE = 0.05
_BLOCKING_BURST_SECONDS = 0.1


class OutputWriter:
    """Stores output before a tool goes on, since its next line may kill the process.

    That blocks, so it may take only a small share of the process's time. Past that, output is batched.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.loop = asyncio.get_running_loop()
        self._link = Link(pipeline.store, timeout=0.5)
        self._lock = threading.Lock()
        self._allowance, self._measured = _BLOCKING_BURST_SECONDS, time.monotonic()

    def store_now(self, lease: Lease, text: str) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            started = time.monotonic()
            earned = (started - self._measured) * _BLOCKING_SHARE
            self._allowance, self._measured = min(self._allowance + earned, _BLOCKING_BURST_SECONDS), started
            if self._allowance <= 0:
                return False
            try:
                self._link.run(leases.still_held(lease, output=text))
            except StoreError:
                return False
            finally:
                self._allowance -= time.monotonic() - started
            return True
        finally:
            self._lock.release()

    def close(self) -> None:
        self._link.close()


class Output:
    """One attempt's output. Any thread may write to it."""

    __slots__ = ("_batched", "_closed", "_lease", "_writer", "text")

    def __init__(self, writer: OutputWriter, lease: Lease) -> None:
        self._writer = writer
        self._lease = lease
        self._batched = self._closed = False
        self.text = ""

    def write(self, text: str, *, urgent: bool) -> None:
        self.text = (self.text + text[-OUTPUT_CHARS:])[-OUTPUT_CHARS:]
        if self._closed or self._batched or (urgent and self._writer.store_now(self._lease, self.text)):
            return
        self._batched = True
        with suppress(RuntimeError):  # the worker has stopped, and only this thread is left
            self._writer.loop.call_soon_threadsafe(self._writer.loop.call_later, _BATCH_SECONDS, self._flush)

    def close(self) -> None:
        self._closed = True

    def _flush(self) -> None:
        if not self._closed:
            text = self.text
            stored = self._writer.pipeline.run(leases.still_held(self._lease, output=text))
            stored.add_done_callback(lambda future: self._flushed(future, text))

    def _flushed(self, future: asyncio.Future[bool], text: str) -> None:
        # One write at a time, so that they do not pile up during an outage.
        self._batched = False
        if not future.cancelled() and future.exception() is None and self.text != text:
            self.write("", urgent=False)
