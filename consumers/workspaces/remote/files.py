"""A remote sandbox as `ctx.workspace`."""

import asyncio
import io
import os
import tarfile
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, TypeVar

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces.base import MIB, CommandResult, Files, PathInfo, Workspace, outside
from perdure.consumers.workspaces.remote import service_loop
from perdure.consumers.workspaces.remote.claim import Claim
from perdure.consumers.workspaces.remote.operations import Code, Request, Unreachable
from perdure.state.common.checks import brief
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees
from perdure.state.model.trees import FilesEdit

T = TypeVar("T")

MAX_FILE_BYTES = 64 * MIB
_BATCH_BYTES = 4 * MIB
_HEADER_BYTES = 1024  # of each file in a batch
_ANY_DEPTH = 4096
_KINDS = {b"d": "folder", b"l": "link"}


class RemoteFiles(Files):
    """Made on the worker's event loop, which its plain methods refuse to block."""

    def __init__(
        self,
        workspace: Workspace,
        claim: Claim,
        env: Callable[[], dict[str, str]],
        edit_of: Callable[[str], FilesEdit | None],
    ) -> None:
        super().__init__(workspace)
        self._claim, self._env, self._edit_of = claim, env, edit_of
        self._worker_loop = asyncio.get_running_loop()
        self._pending: set[Future[Any]] = set()
        self._is_closed = False

    def read(self, path: str) -> bytes:
        return self._file_operation("read", path, [path, str(MAX_FILE_BYTES)])

    def write(self, path: str, content: str | bytes) -> None:
        if len(data := trees.as_bytes(content, path)) > MAX_FILE_BYTES:
            raise ToolError(f"{brief(path)} would have more than {MAX_FILE_BYTES:,} bytes, so it was not written.")
        self._file_operation("write", path, [path, str(len(data))], data)

    def remove(self, path: str) -> None:
        if (given := PurePosixPath(path)).name in ("", ".."):
            raise ToolError(f"{brief(path)} cannot be removed: name a file or a folder.")
        self._file_operation("remove", path, [str(given.parent), given.name])

    def walk(self, path: str = ".") -> list[PathInfo]:
        return self.survey(path)

    def survey(self, path: str, depth: int | None = None, closed: str = "") -> list[PathInfo]:
        """Like `walk`, but only so deep, and not into the folders named `closed`."""
        fields = [path, str(min(depth or _ANY_DEPTH, _ANY_DEPTH)), closed, str(trees.MAX_ENTRIES + 1)]
        rows = [row.split(b" ", 2) for row in self._file_operation("walk", path, fields).split(b"\0")[:-1]]
        if len(rows) > trees.MAX_ENTRIES:
            raise ToolError(f"{brief(path)} holds more than {trees.MAX_ENTRIES:,} files. Name a folder inside it.")
        return sorted(
            PathInfo(os.fsdecode(found[2:]), _KINDS.get(kind, "file"), 0 if kind == b"d" else int(size))
            for kind, size, found in rows
        )

    def read_all(self, files: Iterable[PathInfo]) -> Iterator[tuple[str, bytes]]:
        """Files that `survey` gave, many to a round trip. Those that cannot be read are left out."""
        for batch in _batches(each for each in files if each.size <= MAX_FILE_BYTES):
            packed = self._file_operation("pack", ".", [f"./{path}" for path in batch])
            with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
                for member in archive:
                    if member.isfile() and (file := archive.extractfile(member)):
                        yield member.name[2:], file.read()

    async def take(self) -> None:
        await asyncio.wrap_future(self._submit(self._claim.take))

    async def release(self) -> None:
        await asyncio.wrap_future(self._submit(self._claim.release))

    async def edit(self) -> FilesEdit | None:
        """The id of a new snapshot, to commit with the step. None if the workspace needs none."""
        if not self._claim.needs_snapshot:
            return None
        return self._edit_of(await asyncio.wrap_future(self._submit(self._claim.snapshot)))

    def close(self) -> None:
        """The attempt has ended. Its command is stopped, and a thread of it can do no more."""
        self._is_closed = True
        for job in self._pending.copy():
            job.cancel()

    async def _run(self, command: str, timeout: float, on_output: Callable[[str], None]) -> CommandResult:
        loop, texts, most = asyncio.get_running_loop(), asyncio.Queue[str | None](), self._workspace.max_output

        def pass_on(text: str | None) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(texts.put_nowait, text)

        fields = [*(os.fsencode(f"{name}={value}") for name, value in self._env().items()), b"", command.encode()]
        job = self._submit(lambda: self._claim.perform(Request("run", fields, b"", timeout, most, pass_on)))
        job.add_done_callback(lambda _: pass_on(None))
        try:
            while (text := await texts.get()) is not None:
                on_output(text)
        finally:
            job.cancel()
        if (reply := _result(job)).code is not None:
            return CommandResult(reply.output, reply.code)
        limit = f"{most:,} bytes of output" if reply.is_full else f"{timeout:g} s"
        return CommandResult(reply.output, None, f"it passed its limit of {limit}")

    def _file_operation(self, operation: str, path: str, fields: Sequence[str], content: bytes = b"") -> bytes:
        if self._is_on_worker_loop():
            raise InvalidInput(
                f"workspace.{operation} waits for a remote sandbox, and would block the worker's event loop. "
                f"In async code, write: await asyncio.to_thread(ctx.workspace.{operation}, ...)."
            )
        request = Request(operation, [_encoded(field, path) for field in fields], content)
        reply = _result(self._submit(lambda: self._claim.perform(request)))
        if not reply.has_exited:
            raise ConnectionError(f"the sandbox did not finish its {operation} of {brief(path)} within its limits")
        if reply.code != 0:
            raise _failure(reply.code, path, reply.data())
        return reply.data()

    def _is_on_worker_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._worker_loop
        except RuntimeError:
            return False

    def _submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        if self._is_closed:
            raise Unreachable("the call that had this workspace has ended")
        self._pending.add(job := service_loop.submit(work()))
        job.add_done_callback(self._pending.discard)
        return job


def _result(job: Future[T]) -> T:
    try:
        return job.result()
    except CancelledError:
        raise ConnectionError("the call that had this workspace has ended") from None


def _encoded(field: str, path: str) -> bytes:
    if len(field) > 4 * trees.MAX_PATH_BYTES:
        raise ToolError(f"The path {brief(path)} is too long.")
    with suppress(UnicodeEncodeError):
        if b"\0" not in (encoded := os.fsencode(field)):
            return encoded
    raise ToolError(f"{brief(path)} is not a valid path.")


def _failure(code: int | None, path: str, said: bytes) -> ToolError:
    match code:
        case Code.OUTSIDE:
            return outside(path)
        case Code.MISSING:
            return ToolError(f"There is no {brief(path)} in the workspace.")
        case Code.NOT_A_FILE:
            return ToolError(f"{brief(path)} is not a file of up to {MAX_FILE_BYTES:,} bytes.")
        case Code.IS_A_FOLDER:
            return ToolError(f"{brief(path)} is a folder: name a file.")
    reason = said[-300:].decode(errors="replace").strip().rpartition(": ")[2]
    return ToolError(f"{brief(path)} cannot be used: {reason or f'exit code {code}'}.")


def _batches(files: Iterable[PathInfo]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for each in files:
        batch.append(each.path)
        if (size := size + each.size + _HEADER_BYTES) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
