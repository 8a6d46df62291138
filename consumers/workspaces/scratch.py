"""A process's temporary folders. A dead process's are swept away."""

import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from perdure.consumers.workspaces.disk import Disk, in_background, remove
from perdure.consumers.workspaces.kept import KeptDisks

_PREFIX = "perdure-disks-"


class Scratch:
    def __init__(self) -> None:
        self._root: tuple[str, int] | None = None
        self.kept = KeptDisks()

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

    def discard(self, disk: Disk) -> None:
        in_background(remove, disk.path)

    def close(self) -> None:
        self.kept.close()
        if self._root is not None:
            remove(self._root[0])
            os.close(self._root[1])
        self._root = None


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
