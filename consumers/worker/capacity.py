"""How many more steps a process can run. It takes fewer while it is short of threads, files or memory."""

import logging
import math
import os
import time

from perdure.consumers.execution import shortage

log = logging.getLogger("perdure.worker")

PAUSE_SECONDS = 0.25
_GROWTH_SECONDS = 2.0
_WARNING_SECONDS = 60.0
_SPARE_FILES, _SPARE_BYTES = 16, 64 * 1024 * 1024
# With this many for each step, files are counted only now and then.
_PLENTY_OF_FILES = 8


class Capacity:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = self._ceiling = concurrency
        self._growth = 1
        self._short_at = self._grown_at = self._warned_at = self._plenty_at = -math.inf
        self._files_at_rest = shortage.free_files()

    def free(self, running: int) -> int:
        now = time.monotonic()
        if now - self._short_at < PAUSE_SECONDS:
            return 0
        if self._ceiling < self._concurrency and now - self._grown_at >= _GROWTH_SECONDS:
            self._ceiling = min(self._ceiling + self._growth, self._concurrency)
            self._growth, self._grown_at = 2 * self._growth, now
        free = self._ceiling - running
        if free <= 0 or now - self._plenty_at < PAUSE_SECONDS:
            return free
        files, has_memory = shortage.free_files(), shortage.has_memory(_SPARE_BYTES)
        if not running:
            self._files_at_rest = files
        if has_memory and files > _SPARE_FILES + _PLENTY_OF_FILES * self._concurrency:
            self._plenty_at = now
        # Steps that have just started have yet to open their files.
        room = min(files, self._files_at_rest - running) - _SPARE_FILES if has_memory else 0
        if room <= 0:
            self._warn(now, "files" if has_memory else "memory", running)
        return min(free, max(room, int(not running and files > 0)))

    def ran_short(self, others: int, why: str) -> None:
        """A step could not get what it needed while that many others ran."""
        self._short_at = self._grown_at = now = time.monotonic()
        self._ceiling, self._growth = max(min(self._ceiling, others), 1), 1
        self._warn(now, f"threads, files or memory ({why})", others)

    def _warn(self, now: float, what: str, running: int) -> None:
        if now - self._warned_at >= _WARNING_SECONDS:
            self._warned_at = now
            log.warning(
                "Process %d is short of %s, and runs about %d steps at once. Raise its limits or lower --concurrency.",
                os.getpid(),
                what,
                max(running, 1),
            )
