"""The disks that a machine's workers keep between commands, for the sake of their ignored files.

They lie in one folder, which the last worker to stop deletes. A disk is locked twice: shared while an attempt has it,
which keeps it from being deleted, and exclusively while that attempt may write to it.
"""

import asyncio
import fcntl
import itertools
import json
import logging
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from perdure.consumers.workspaces.disk import Disk, in_background, remove
from perdure.state.common import codec
from perdure.state.common.errors import StoreError
from perdure.state.partitions import seeds
from perdure.state.redis.pipeline import Pipelines

log = logging.getLogger("perdure.worker")

SWEEP_SECONDS = 30.0
_PLAIN_SECONDS, _IGNORED_SECONDS = 30.0, 24 * 3600.0
_MOST_DISKS, _MOST_REMEMBERED = 200, 32
_REMEMBERED_SECONDS, _LOCK_SECONDS = 60.0, 5.0
_GONE = "gone-"


@dataclass
class Label:
    """What is known of a disk, in a file beside it."""

    store: str = ""
    partition: int = 0
    session: str = ""
    size: int = 0
    ignored: str = ""
    """The hash of its ignored files when a command last ended, or '' if it had none."""
    set_up: list[str] = field(default_factory=list)
    """The setup command that has succeeded on it, and the session's disk version that it is at."""
    use: str = ""
    """Changes with each attempt that takes it."""
    used: float = 0.0

    @classmethod
    def read(cls, folder: Path) -> "Label":
        try:
            return cls(**json.loads((folder / "label").read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()


class KeptDisk:
    def __init__(self, folder: Path, held: ExitStack, lock: int) -> None:
        self.folder, self.held, self.lock = folder, held, lock
        self.label, self.disk = Label.read(folder), Disk(str(folder / "files"))
        self.is_known = False
        """Whether `disk.tree` is what the disk holds."""
        self.is_lent = False

    def save(self) -> None:
        self.label.used = time.time()
        (self.folder / "draft").write_bytes(codec.to_json(asdict(self.label)))
        (self.folder / "draft").replace(self.folder / "label")


class KeptDisks:
    def __init__(self) -> None:
        self._attached: tuple[Path, ExitStack] | None = None
        self._remembered: dict[str, tuple[Disk, bool]] = {}

    async def take(self, token: str) -> KeptDisk:
        """A dead worker's commands take a moment to end. If the disk stays locked, it gives a second one."""
        deadline = time.monotonic() + _LOCK_SECONDS
        for number in itertools.count():
            while (kept := _taken(self._root() / f"{token}-{number}")) is None and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            if kept:
                break
        assert kept is not None
        if remembered := self._remembered.pop(kept.label.use, None):
            kept.disk, kept.is_known = remembered
        kept.label.use = secrets.token_hex(8)
        return kept

    def give_back(self, kept: KeptDisk, budget: int) -> None:
        """The idle disks that were used longest ago go, until the rest fit the budget."""
        self._remembered[use := kept.label.use] = kept.disk, kept.is_known
        asyncio.get_running_loop().call_later(_REMEMBERED_SECONDS, self._remembered.pop, use, None)
        if len(self._remembered) > _MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        with kept.held, suppress(OSError):
            if not kept.is_lent:
                kept.save()
        in_background(_trim, self._root(), budget)

    async def keep_sweeping(self, pipelines: Pipelines) -> None:
        """Delete the disks that have lain idle too long, and those of erased sessions."""
        while True:
            try:
                await self._sweep(pipelines)
            except (OSError, StoreError) as error:
                log.debug("The kept disks could not be swept: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    def close(self) -> None:
        if self._attached is not None:
            self._attached[1].close()
        self._attached, self._remembered = None, {}

    def _root(self) -> Path:
        if self._attached is None or not self._attached[0].is_dir():
            stack = ExitStack()
            self._attached = stack.enter_context(attached()), stack
        return self._attached[0]

    async def _sweep(self, pipelines: Pipelines) -> None:
        for folder, label in await asyncio.to_thread(_labels, self._root()):
            is_stale = time.time() - label.used > (_IGNORED_SECONDS if label.ignored else _PLAIN_SECONDS)
            if not is_stale and label.store == name_of(pipelines):
                notes = await pipelines[label.partition].run(seeds.note(label.session))
                is_stale = notes.disk != folder.name.partition("-")[0]
            if is_stale or folder.name.startswith(_GONE):
                await asyncio.to_thread(_delete, folder, label)


def name_of(pipelines: Pipelines) -> str:
    return codec.fingerprint([pipelines.store.url, pipelines.store.keys.prefix])[:16]


@contextmanager
def attached() -> Iterator[Path]:
    """The folder of the kept disks, which lasts for at least as long as the block."""
    root = Path(tempfile.gettempdir(), f"perdure-kept-{os.geteuid()}")
    while True:
        root.mkdir(0o700, exist_ok=True)
        with ExitStack() as stack, suppress(FileNotFoundError):  # the last worker was just deleting it
            found = os.fstat(descriptor := _opened(stack, root))
            if found.st_uid != os.geteuid() or stat.S_IMODE(found.st_mode) != 0o700:
                raise PermissionError(f"{root} is not this user's alone. Remove it, or set TMPDIR to another folder.")
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.path.samestat(found, root.stat()):
                held = stack.pop_all()
                break
    with held:
        try:
            yield root
        finally:
            with suppress(OSError):
                if _locks(descriptor, fcntl.LOCK_EX) and os.path.samestat(found, root.stat()):
                    remove(str(root.rename(root.with_name(f"perdure-disks-{secrets.token_hex(8)}"))))


def _labels(root: Path) -> list[tuple[Path, Label]]:
    """The latest first."""
    return sorted(((folder, Label.read(folder)) for folder in root.iterdir()), key=lambda each: -each[1].used)


def _trim(root: Path, budget: int) -> None:
    with suppress(OSError):
        for count, (folder, label) in enumerate(_labels(root)):
            if count >= _MOST_DISKS or label.size > budget:
                _delete(folder, label)
            else:
                budget -= label.size


def _taken(folder: Path) -> KeptDisk | None:
    with ExitStack() as stack, suppress(FileNotFoundError):
        folder.mkdir(exist_ok=True)
        if _locks(presence := _opened(stack, folder), fcntl.LOCK_SH) and os.path.samestat(
            os.fstat(presence), folder.stat()
        ):
            (folder / "files").mkdir(exist_ok=True)
            (folder / "lock").touch()
            if _locks(lock := _opened(stack, folder / "lock"), fcntl.LOCK_EX):
                for descriptor in (presence, lock):  # a tool may have forked, and its child would keep them
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                return KeptDisk(folder, stack.pop_all(), lock)
    return None


def _delete(folder: Path, label: Label) -> None:
    """Unless it is in use, or has been since its label was read."""
    with ExitStack() as stack, suppress(OSError):
        if _locks(_opened(stack, folder), fcntl.LOCK_EX) and Label.read(folder).use == label.use:
            remove(str(folder.rename(folder.with_name(_GONE + secrets.token_hex(8)))))


def _opened(stack: ExitStack, path: Path) -> int:
    stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
    return descriptor


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def lock_again(kept: KeptDisk) -> None:
    while not _locks(kept.lock, fcntl.LOCK_EX):
        await asyncio.sleep(0.02)
