"""The output of a program's running commands. Each program is made to write it to files in its home folder."""

import asyncio
import codecs
import fnmatch
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

FOLDER = "perdure/output"

_POLL_SECONDS = 0.1
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_READ_BYTES = 256 * 1024
_MOST_OPEN = 64


@dataclass
class _File:
    descriptor: int
    """It is kept open, because a program may remove the file when its command ends."""
    decoder: codecs.IncrementalDecoder = field(default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace"))


class LiveOutput:
    def __init__(self, home: str, pattern: str, *, spans_calls: bool) -> None:
        """With `spans_calls`, a file that an earlier call began is followed too."""
        self._home, self._pattern, self._spans_calls = home, f"{FOLDER}/{pattern}".split("/"), spans_calls
        self._offsets: dict[str, int] = {}
        self._open: dict[str, _File] = {}

    @asynccontextmanager
    async def following(self, emit: Callable[[str], None]) -> AsyncIterator[None]:
        """For the length of one call."""
        earlier = set() if self._spans_calls else {path for path, _, _ in self._found()}

        async def poll() -> None:
            spent = 0.0
            while True:
                await asyncio.sleep(max(_POLL_SECONDS, 10 * spent))  # a command may have filled the folder
                started = time.thread_time()
                self._read(earlier, emit)
                spent = time.thread_time() - started

        polling = asyncio.Task(poll())
        try:
            yield
        finally:
            polling.cancel()
            try:
                self._read(earlier, emit)
            finally:
                while self._open:
                    os.close(self._open.popitem()[1].descriptor)

    def _read(self, earlier: set[str], emit: Callable[[str], None]) -> None:
        for path, folder, name in self._found():
            if path not in earlier and path not in self._open and len(self._open) < _MOST_OPEN:
                with suppress(OSError):
                    about = os.stat(name, dir_fd=folder, follow_symlinks=False)
                    if stat.S_ISREG(about.st_mode) and about.st_size > self._offsets.get(path, 0):
                        self._open[path] = _File(os.open(name, _OPEN_FLAGS, dir_fd=folder))
        for path, file in self._open.items():
            with suppress(OSError):
                # Of a flood only the end is read, which is what the evidence needs.
                offset = max(self._offsets.get(path, 0), os.fstat(file.descriptor).st_size - _READ_BYTES)
                data = os.pread(file.descriptor, _READ_BYTES, offset)
                self._offsets[path] = offset + len(data)
                if text := file.decoder.decode(data):
                    emit(text)

    def _found(self) -> Iterator[tuple[str, int, str]]:
        """Each file's path, open folder and name."""
        return _matches(None, self._home, "", self._pattern)


def _matches(parent: int | None, name: str, path: str, pattern: list[str]) -> Iterator[tuple[str, int, str]]:
    """Commands can write here, so no link is followed to the host's files."""
    with suppress(OSError):
        folder = os.open(name, _OPEN_FLAGS | os.O_DIRECTORY, dir_fd=parent)
        try:
            for each in sorted(fnmatch.filter(os.listdir(folder), pattern[0])):
                if pattern[1:]:
                    yield from _matches(folder, each, f"{path}{each}/", pattern[1:])
                else:
                    yield path + each, folder, each
        finally:
            os.close(folder)
