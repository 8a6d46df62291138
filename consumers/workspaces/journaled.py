"""The workspaces whose files live with the session. A call edits a copy in memory, which commits with its step."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property, partial

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces.base import ROOT, CommandResult, Files, Opening, PathInfo, Workspace, outside
from perdure.consumers.workspaces.disk import Disk, TooMuch
from perdure.consumers.workspaces.scratch import Scratch
from perdure.state.common import checks
from perdure.state.common.checks import Duration, brief
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, WORKSPACE, FilesEdit, Tree
from perdure.state.queries.volumes import Volume

Seed = Mapping[str, str | bytes] | str | os.PathLike[str] | None
Execute = Callable[["TreeFiles", str, float, Callable[[str], None]], Awaitable[CommandResult]]

_MOST_LINKS = 40


class Journaled(Workspace):
    _sealed = _journaled = _confined = True

    def __init__(
        self, *, seed: Seed, ignore: Iterable[str], max_bytes: int, timeout: Duration, max_output: int
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output)
        self.max_bytes = checks.count(max_bytes, "The workspace's max_bytes=", most=trees.MAX_BYTES)
        self._patterns = [checks.text(each, "A name in ignore=") for each in checks.several(ignore, "ignore=")]
        self._given_seed: str | Tree = os.path.abspath(seed) if isinstance(seed, str | os.PathLike) else {}
        if isinstance(self._given_seed, dict) and seed is not None:
            trees.put_all(self._given_seed, seed, "seed=")

    def _check(self) -> None:
        _ = self._seed

    @cached_property
    def _seed(self) -> Tree:
        """A folder is read once, when the worker starts."""
        try:
            seed = self._given_seed
            tree = Disk(seed).scan(self.max_bytes, self._ignores, repair=False) if isinstance(seed, str) else seed
            if too_much := trees.excess(trees.size_of(tree), len(tree), self.max_bytes):
                raise TooMuch(too_much)
        except TooMuch as error:
            raise InvalidInput(f"The workspace's seed= holds {error}. Raise max_bytes=, or leave some out.") from None
        except OSError as error:
            raise InvalidInput(f"The workspace's seed= cannot be read: {error}. Name a folder.") from None
        return tree

    def _ignores(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)

    async def _open(self, opening: Opening) -> "TreeFiles":
        volume = await opening.volumes.load(opening.session, WORKSPACE)
        tree = dict(volume.tree)
        if self._given_seed and not volume.seeded:
            # Files that the app wrote before the first run take precedence over the seed.
            for path, node in sorted((await asyncio.to_thread(lambda: self._seed)).items()):
                if all(tree.get(parent) == FOLDER for parent in trees.parents(path)):
                    tree.setdefault(path, node)
        return TreeFiles(
            self, volume, tree, partial(self._execute, opening.scratch, opening.session), lambda: bool(self._seed)
        )

    @abstractmethod
    async def _execute(
        self,
        scratch: Scratch,
        session: str,
        files: "TreeFiles",
        command: str,
        timeout: float,
        on_output: Callable[[str], None],
    ) -> CommandResult:
        """Run a command, and replace `files.tree` with the files that it left."""


class TreeFiles(Files):
    """No path here ever meets the host's file system."""

    _workspace: Journaled

    def __init__(
        self, workspace: Journaled, volume: Volume, tree: Tree, execute: Execute, seeded: Callable[[], bool]
    ) -> None:
        super().__init__(workspace)
        self.volume, self.tree = volume, tree
        self._execute, self._seeded = execute, seeded
        self._one_command = asyncio.Lock()

    @property
    def changed(self) -> bool:
        return self.tree != self.volume.tree

    def read(self, path: str) -> bytes:
        if (node := self.tree.get(found := self._existing(path), FOLDER)) == FOLDER:
            raise ToolError(f"{brief(found or '.')} is a folder: name a file.")
        return node.data

    def write(self, path: str, content: str | bytes) -> None:
        found, tree = self._resolved(path), dict(self.tree)
        if any(map(self._workspace.__perdure__.ignores, (*trees.parents(found), found))):
            raise ToolError(f"{brief(found)} is among the names that this workspace does not keep.")
        try:
            trees.put(tree, found or ".", trees.as_bytes(content, path))
        except InvalidInput as error:
            raise ToolError(str(error)) from None
        if too_much := trees.excess(trees.size_of(tree), len(tree), self._workspace.max_bytes):
            raise ToolError(f"The workspace would hold {too_much}, so nothing was written.")
        self.tree = tree

    def remove(self, path: str) -> None:
        if (found := self._resolved(path, follow_last=False)) not in self.tree:
            raise _missing(path)
        trees.remove(self.tree, found)

    def walk(self, path: str = ".") -> list[PathInfo]:
        found = self._existing(path)
        prefix = found + "/" if found else ""
        is_folder = self.tree.get(found, FOLDER) == FOLDER
        inside = [each for each in self.tree if each.startswith(prefix)] if is_folder else [found]
        return [PathInfo(each, self.tree[each].kind, len(self.tree[each].data)) for each in sorted(inside)]

    async def _run(self, command: str, timeout: float, on_output: Callable[[str], None]) -> CommandResult:
        async with self._one_command:
            return await self._execute(self, command, timeout, on_output)

    def edit(self) -> FilesEdit | None:
        """The change to commit with the step."""
        return self.volume.edit(self.tree, seeded=self._seeded())

    def _existing(self, path: str) -> str:
        if (found := self._resolved(path)) and found not in self.tree:
            raise _missing(path)
        return found

    def _resolved(self, path: str, *, follow_last: bool = True) -> str:
        """Follow `..` and links as the kernel would. The root is ''."""
        if len(path) > 4 * trees.MAX_PATH_BYTES:
            raise ToolError(f"The path {brief(path)} is too long.")
        walked: list[str] = []
        ahead, links = _names(path, path), 0
        while ahead:
            name = ahead.pop()
            if name == ".." and not walked:
                raise outside(path)
            walked = walked[:-1] if name == ".." else [*walked, name]
            node = self.tree.get("/".join(walked))
            if node is not None and node.kind == "link" and (ahead or follow_last):
                if (links := links + 1) > _MOST_LINKS:
                    raise ToolError(f"{brief(path)} leads through a loop of links.")
                target = os.fsdecode(node.data)
                walked = [] if target.startswith("/") else walked[:-1]
                ahead += _names(target, path)
        return "/".join(walked)


def undone(result: CommandResult, why: object) -> CommandResult:
    return CommandResult(result.output, None, f"it left {why} in the workspace, so its changes were undone")


def _names(path: str, asked: str) -> list[str]:
    """The last first."""
    if path.startswith("/"):
        if not f"{path}/".startswith(f"{ROOT}/"):
            raise outside(asked)
        path = path.removeprefix(ROOT)
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _missing(path: str) -> ToolError:
    return ToolError(f"There is no {brief(path)} in the workspace.")
