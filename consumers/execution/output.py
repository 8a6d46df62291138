"""A running step's output: its deltas for live readers, and its end as evidence that outlives the process."""

import asyncio
import threading
import time
from collections import deque
from contextlib import suppress

from perdure.state import commands
from perdure.state.common.errors import StoreError
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import OUTPUT_CHARS
from perdure.state.redis.link import Link
from perdure.state.redis.pipeline import Pipeline

_BATCH_SECONDS = 0.02
_EVIDENCE_SECONDS = 0.5
_MOST_DELTA_CHARS = 1_000_000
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
                self._link.run(commands.worker.still_held(lease, output=text))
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

    __slots__ = (
        "_batches",
        "_closed",
        "_deltas",
        "_evidence_timer",
        "_lease",
        "_room",
        "_sending",
        "_stored",
        "_stored_at",
        "_writer",
        "text",
    )

    def __init__(self, writer: OutputWriter, lease: Lease) -> None:
        self._writer = writer
        self._lease = lease
        self._sending = self._closed = False
        self._deltas: deque[tuple[str, str]] = deque()
        self._batches, self._room = 0, _MOST_DELTA_CHARS
        self._stored_at = 0.0
        self._evidence_timer: asyncio.TimerHandle | None = None
        self.text = self._stored = ""

    def write(self, text: str, *, kind: str | None) -> None:
        """`kind` is the delta's: 'text', 'thinking' or a tool's 'output'. With None, it is only evidence."""
        if kind != "thinking":
            self.text = (self.text + text[-OUTPUT_CHARS:])[-OUTPUT_CHARS:]
        if self._closed:
            return
        if kind == "output" and self._writer.store_now(self._lease, evidence := self.text):
            self._stored = evidence
        if kind and text and self._room > 0:
            self._deltas.append((kind, text[: self._room]))
            self._room -= len(text)
        if kind is None and not self._sending:
            # Only a model's stream writes these, on the loop. Most end before their evidence is worth a write.
            self._evidence_timer = self._evidence_timer or self._writer.loop.call_later(
                _EVIDENCE_SECONDS, self._send_evidence
            )
        elif not self._sending:
            self._sending = True
            with suppress(RuntimeError):  # the worker has stopped, and only this thread is left
                self._writer.loop.call_soon_threadsafe(self._send)

    def _send_evidence(self) -> None:
        self._evidence_timer = None
        if not self._sending:
            self._send()

    def close(self) -> None:
        self._closed = True
        if self._evidence_timer is not None:
            self._evidence_timer.cancel()

    def _send(self) -> None:
        """The first delta goes at once. Later ones gather while a write is under way, and a moment more."""
        self._sending = False
        if self._closed or not (self._deltas or self.text != self._stored):
            return
        self._sending, loop, evidence, writes = True, self._writer.loop, None, []
        if self.text != self._stored and loop.time() >= self._stored_at + _EVIDENCE_SECONDS:
            evidence = self._stored = self.text
            self._stored_at = loop.time()
        while (batch := self._next_batch()) or evidence is not None:
            call = commands.worker.still_held(self._lease, output=evidence, deltas=batch, offset=self._batches)
            writes.append(self._writer.pipeline.run(call))
            self._batches, evidence = self._batches + bool(batch), None
        asyncio.gather(*writes, return_exceptions=True).add_done_callback(
            lambda _: loop.call_later(_BATCH_SECONDS, self._send)
        )

    def _next_batch(self) -> list[list[str]] | None:
        """Deltas of one kind, so that a reader's cursor never points into a batch."""
        if not self._deltas:
            return None
        kind, texts = self._deltas[0][0], []
        while self._deltas and self._deltas[0][0] == kind:
            texts.append(self._deltas.popleft()[1])
        return [[kind, "".join(texts)]]
