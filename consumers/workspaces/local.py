"""A plain folder, for one trusted machine. Its commands run on the host."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces import process
from perdure.consumers.workspaces.base import (
    MIB,
    SYSTEM_FILES,
    CommandResult,
    Environment,
    Files,
    Opening,
    PathInfo,
    ProcessSpec,
    Workspace,
    environment,
    outside,
)
from perdure.consumers.workspaces.scratch import Scratch
from perdure.state.common import checks
from perdure.state.common.checks import Duration, brief
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees

MAX_FILE_BYTES = 64 * MIB


class Local(Workspace):
    """All sessions share the folder. perdure stores nothing of it, and never erases it.

    Args:
        env: Variables for commands, beside PATH: a mapping, or the names of the worker's own to pass on.
        timeout: Of one command, as is `max_output`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, env: Environment = (), timeout: Duration = 120.0, max_output: int = MIB
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output)
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise InvalidInput(f"A Local workspace's folder is {checks.brief(folder)}: pass a path.")
        self.folder = Path(folder).expanduser().resolve()
        self._env = environment(env, "The workspace's env=")

    def _check(self) -> None:
        if not self.folder.is_dir():
            raise InvalidInput(f"The Local workspace {self.folder} is not a folder on this machine. Make it first.")

    async def _open(self, opening: Opening) -> "FolderFiles":
        return FolderFiles(self, opening.scratch)

    def _process_spec(self, arguments: Sequence[str], disk: str, home: str, programs: Sequence[str]) -> ProcessSpec:
        if home and not os.path.exists(identity := os.path.join(home, ".gitconfig")):
            shutil.copyfile(os.path.join(SYSTEM_FILES, "gitconfig"), identity)
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LANG": "C.UTF-8"} | self._env()
        return ProcessSpec(list(arguments), env, str(self.folder))


class FolderFiles(Files):
    def __init__(self, workspace: Local, scratch: Scratch) -> None:
        super().__init__(workspace)
        self._root, self._scratch = workspace.folder, scratch

    def read(self, path: str) -> bytes:
        with _explained(path):
            found = self._resolved(path)
            if not stat.S_ISREG((about := found.stat()).st_mode) or about.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{brief(path)} is not a file of up to {MAX_FILE_BYTES:,} bytes.")
            return found.read_bytes()

    def write(self, path: str, content: str | bytes) -> None:
        """A crash leaves the old file or the new, never a part."""
        with _explained(path):
            if (found := self._resolved(path)).is_dir():
                raise ToolError(f"{brief(path)} is a folder: name a file.")
            found.parent.mkdir(parents=True, exist_ok=True)
            draft = found.with_name(f".perdure-{secrets.token_hex(8)}")
            try:
                with draft.open("xb") as file:
                    file.write(trees.as_bytes(content, path))
                    file.flush()
                    os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    shutil.copymode(found, draft)
                draft.replace(found)
            finally:
                draft.unlink(missing_ok=True)

    def remove(self, path: str) -> None:
        with _explained(path):
            if (name := Path(path).name) in ("", ".."):
                raise ToolError(f"{brief(path)} cannot be removed: name a file or a folder.")
            if (found := self._resolved(str(Path(path).parent)) / name).is_dir() and not found.is_symlink():
                shutil.rmtree(found)
            else:
                found.unlink()

    def walk(self, path: str = ".") -> list[PathInfo]:
        with _explained(path):
            found = self._resolved(path)
            listed = list(islice(_under(found), trees.MAX_ENTRIES + 1)) if found.is_dir() else [found]
            if len(listed) > trees.MAX_ENTRIES:
                raise ToolError(f"{brief(path)} holds more than {trees.MAX_ENTRIES:,} files. Name a folder inside it.")
            return sorted(map(self._info, listed))

    async def _run(self, command: str, timeout: float, on_output: Callable[[str], None]) -> CommandResult:
        home = self._scratch.new_disk()
        try:
            spec = self._workspace.__perdure__.process_spec(["bash", "-c", command], "", home.path, ())
            spec.seconds = timeout
            return await process.run(spec, self._workspace.max_output, on_output)
        finally:
            self._scratch.discard(home)

    def _info(self, found: Path) -> PathInfo:
        about = found.lstat()
        kind = "folder" if stat.S_ISDIR(about.st_mode) else "link" if stat.S_ISLNK(about.st_mode) else "file"
        return PathInfo(str(found.relative_to(self._root)), kind, 0 if kind == "folder" else about.st_size)

    def _resolved(self, path: str) -> Path:
        if len(path) > 4 * trees.MAX_PATH_BYTES:
            raise ToolError(f"The path {brief(path)} is too long.")
        # Twice, because at a loop of links the first gives up, and leaves the rest of the path unresolved.
        found = Path(os.path.realpath(self._root / path))
        if not found.is_relative_to(self._root) or Path(os.path.realpath(found)) != found:
            raise outside(path)
        return found


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in folders + files)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"There is no {brief(path)} in the workspace.") from None
    except OSError as error:
        raise ToolError(f"{brief(path)} cannot be used: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ToolError(f"{brief(path)} is not a valid path.") from None
