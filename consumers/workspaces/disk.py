"""A tree as a real folder. Untrusted code may be at work in it, so no link is ever followed."""

import asyncio
import contextvars
import errno
import hashlib
import os
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from perdure.state.common import checks
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, Node, Tree

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe in a file's place must not hang us
# File times are coarse, so a file that changed this lately may change again and keep its time.
_UNSETTLED_NANOSECONDS = 50_000_000
_REPLACED_MEANWHILE = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO)


class TooMuch(Exception):
    """The folder holds something that a tree cannot. The text names it."""


class Disk:
    def __init__(self, path: str) -> None:
        self.path = path
        self.tree: Tree = {}
        """The folder's content when it was last written or scanned."""
        self.stamps: dict[str, tuple[int, ...]] = {}
        self.ignored: list[str] = []
        """The files and folders that the last scan passed over."""

    def write(self, tree: Tree) -> None:
        """Make the folder hold this tree, by writing only the paths that differ."""
        old = self.tree
        stale = [path for path, node in old.items() if tree.get(path) != node]
        for path in sorted(stale, reverse=True):
            with self._parent_of(path) as (parent, name), suppress(FileNotFoundError):
                if old[path] == FOLDER:
                    remove(name, parent)  # with whatever ignored files it holds
                else:
                    os.unlink(name, dir_fd=parent)
        for path, node in sorted(tree.items()):
            if old.get(path) != node:
                with self._parent_of(path) as (parent, name):
                    _create(parent, name, node)
        self.tree = tree

    def scan(self, max_bytes: int, ignores: Callable[[str], bool], *, repair: bool = True) -> Tree:
        """`ignores` is given a folder's path with '/' after it. With `repair`, what is unreadable is made readable."""
        if repair:
            os.chmod(self.path, 0o700)
        scan = _Scan(self, max_bytes, ignores, repair)
        with _closing(os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)) as root:
            scan.folder(root, "")
        self.tree, self.stamps, self.ignored = scan.tree, scan.stamps, scan.ignored
        return scan.tree

    def read(self, path: str, most: int) -> bytes:
        """The start of a plain file. Anything else is empty."""
        with (
            suppress(OSError),
            self._parent_of(path) as (parent, name),
            _closing(os.open(name, _FILE_FLAGS, dir_fd=parent)) as descriptor,
        ):
            return os.read(descriptor, most)
        return b""

    def measure_ignored(self) -> tuple[int, str]:
        """The bytes that the ignored paths take, and a hash that changes when any of them does."""
        size, hashed, ahead = 0, hashlib.sha256(), [os.path.join(self.path, path) for path in sorted(self.ignored)]
        hashed.update(os.fsencode("\0".join(ahead)))
        while ahead:
            with suppress(OSError):
                size += (found := os.lstat(path := ahead.pop())).st_blocks * 512
                hashed.update(b"%d %d " % (found.st_size, found.st_ctime_ns))
                if stat.S_ISDIR(found.st_mode):
                    ahead += [f"{path}/{name}" for name in sorted(os.listdir(path))]
        return size, hashed.hexdigest() if self.ignored else ""

    @contextmanager
    def _parent_of(self, path: str) -> Iterator[tuple[int, str]]:
        *folders, name = path.split("/")
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        for folder in folders:
            with _closing(descriptor) as outer:
                descriptor = os.open(folder, _FOLDER_FLAGS, dir_fd=outer)
        with _closing(descriptor):
            yield descriptor, name


class _Scan:
    def __init__(self, disk: Disk, max_bytes: int, ignores: Callable[[str], bool], repair: bool) -> None:
        self.tree: Tree = {}
        self.stamps: dict[str, tuple[int, ...]] = {}
        self.ignored: list[str] = []
        self._disk, self._max_bytes, self._ignores, self._repair = disk, max_bytes, ignores, repair
        self._size, self._settled = 0, time.time_ns() - _UNSETTLED_NANOSECONDS

    def folder(self, descriptor: int, prefix: str) -> None:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                path = prefix + entry.name
                if self._ignores(path + "/" * entry.is_dir(follow_symlinks=False)):
                    self.ignored.append(path)
                    continue
                if trees.path_problem(path):
                    raise TooMuch(f"the path {checks.brief(path)}, which is too long or too deep")
                try:
                    self._entry(descriptor, entry.name, path)
                except OSError as error:
                    if error.errno not in _REPLACED_MEANWHILE:
                        raise

    def _entry(self, parent: int, name: str, path: str) -> None:
        """Pipes, sockets and devices are left out."""
        found = os.stat(name, dir_fd=parent, follow_symlinks=False)
        needed = 0o700 if stat.S_ISDIR(found.st_mode) else 0o400
        if self._repair and found.st_mode & needed != needed:
            _allow(parent, name, needed)
        if stat.S_ISDIR(found.st_mode):
            with _closing(os.open(name, _FOLDER_FLAGS, dir_fd=parent)) as inner:
                self._add(path, FOLDER)
                self.folder(inner, path + "/")
        elif stat.S_ISLNK(found.st_mode):
            self._add(path, Node("link", os.fsencode(os.readlink(name, dir_fd=parent))))
        elif stat.S_ISREG(found.st_mode):
            stamp = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            known = self._disk.tree.get(path) if self._disk.stamps.get(path) == stamp else None
            self._add(path, known or self._file(parent, name, found))
            if found.st_ctime_ns < self._settled:
                self.stamps[path] = stamp

    def _file(self, parent: int, name: str, found: os.stat_result) -> Node:
        self._check(found.st_size)
        with _closing(os.open(name, _FILE_FLAGS, dir_fd=parent)) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise FileNotFoundError(errno.ENOENT, name)
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(found.st_size)
        return Node("file", data, found.st_mode & 0o777 | 0o400, trees.clamped_time(found.st_mtime_ns // 10**6))

    def _add(self, path: str, node: Node) -> None:
        self._check(len(node.data))
        known = self._disk.tree.get(path)
        self.tree[path] = known if known == node else node  # so that the bytes are held once
        self._size += len(node.data)

    def _check(self, more: int) -> None:
        if too_much := trees.excess(self._size + more, len(self.tree) + 1, self._max_bytes):
            raise TooMuch(too_much)


def in_background(work: Callable[..., None], *arguments: object) -> None:
    """Outside the attempt's context, so that the attempt's end does not stop it."""
    contextvars.Context().run(lambda: asyncio.get_running_loop().run_in_executor(None, work, *arguments))


def remove(path: str, parent: int | None = None) -> None:
    """`shutil.rmtree` fails on folders that are very deep, or closed to their owner."""
    subprocess.run(
        ["/bin/sh", "-c", 'rm -rf -- "$1" || { [ ! -L "$1" ] && chmod -R u+rwx -- "$1"; rm -rf -- "$1"; }', "sh", path],
        cwd="/" if parent is None else f"/proc/{os.getpid()}/fd/{parent}",
        env={"PATH": os.defpath},
        stderr=subprocess.DEVNULL,
    )


def _create(parent: int, name: str, node: Node) -> None:
    try:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)  # such as a pipe, which no tree holds
    except IsADirectoryError:
        if node != FOLDER:
            remove(name, parent)  # an ignored one
    if node == FOLDER:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
    elif node.kind == "link":
        os.symlink(os.fsdecode(node.data), name, dir_fd=parent)
    else:
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            file.write(node.data)
            file.flush()
            os.fchmod(file.fileno(), node.mode)
            os.utime(file.fileno(), ns=(node.modified * 10**6,) * 2)


def _allow(parent: int, name: str, bits: int) -> None:
    """`chmod` follows links, so it is given the very file that was opened."""
    with _closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as descriptor:
        if not stat.S_ISLNK(mode := os.fstat(descriptor).st_mode):
            os.chmod(f"/proc/self/fd/{descriptor}", mode & 0o777 | bits)


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
