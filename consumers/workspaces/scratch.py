"""A process's temporary folders. They are copies, so they are kept briefly, and a dead process's are swept away."""

import asyncio
import contextvars
import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from perdure.consumers.workspaces.disk import Disk, remove

_PREFIX = "perdure-disks-"
KEPT_SECONDS = 60.0
_MOST_KEPT = 32


class Scratch:
    def __init__(self) -> None:
        self._root: tuple[str, int] | None = None
        self._kept: dict[str, tuple[Disk, asyncio.TimerHandle]] = {}

    def new_disk(self) -> Disk:
        if self._root is None:
            unlocked = tempfile.mkdtemp()
            lock = os.open(unlocked, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Renamed only once it is locked, or `sweep` could delete it.
            path = os.path.join(os.path.dirname(unlocked), _PREFIX + os.path.basename(unlocked))
            os.rename(unlocked, path)
            self._root = path, lock
        return Disk(tempfile.mkdtemp(dir=self._root[0]))

    def take(self, name: str) -> Disk:
        """The disk that was kept under this name, or a new one. It has one user at a time."""
        if name not in self._kept:
            return self.new_disk()
        disk, expiry = self._kept.pop(name)
        expiry.cancel()
        return disk

    def keep(self, name: str, disk: Disk) -> None:
        if name in self._kept or len(self._kept) >= _MOST_KEPT:
            self._expire(name if name in self._kept else next(iter(self._kept)))
        self._kept[name] = disk, asyncio.get_running_loop().call_later(KEPT_SECONDS, self._expire, name)

    def discard(self, disk: Disk) -> None:
        # Outside the attempt's context, so that its end does not stop this.
        contextvars.Context().run(lambda: asyncio.get_running_loop().run_in_executor(None, remove, disk.path))

    def close(self) -> None:
        if self._root is not None:
            remove(self._root[0])
            os.close(self._root[1])
        self._root, self._kept = None, {}

    def _expire(self, name: str) -> None:
        if name in self._kept:
            self.discard(self.take(name))


def sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.geteuid():
                    remove(str(folder))
            finally:
                os.close(lock)
