"""A session's files in memory. A call edits this copy, which commits with its step."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces.base import ROOT, CommandResult, Files, Opening, PathInfo, Workspace, outside
from perdure.state.common.checks import brief
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, FilesEdit
from perdure.state.queries.volumes import Seed, Volume

Execute = Callable[["TreeFiles", str, float, Callable[[str], None]], Awaitable[CommandResult]]

_MOST_LINKS = 40


class TreeFiles(Files):
    """No path here ever meets the host's file system."""

    def __init__(
        self,
        workspace: Workspace,
        opening: Opening,
        volume: Volume,
        seed: Seed | None,
        execute: Execute,
        max_bytes: int,
    ) -> None:
        super().__init__(workspace)
        self.opening, self.scratch, self.max_bytes = opening, opening.scratch, max_bytes
        self.volume, self.tree = volume, dict(volume.tree)
        self.is_newly_seeded = False
        """Its seed was chosen while it was opened, which may have taken long."""
        self._execute, self._seed = execute, seed
        self._one_command = asyncio.Lock()
        # Files that the app wrote before the first run take precedence over the seed.
        for path, node in sorted(seed.tree.items()) if seed else ():
            if "/" not in path or self.tree.get(path.rpartition("/")[0]) == FOLDER:
                self.tree.setdefault(path, node)

    @property
    def changed(self) -> bool:
        return self.tree != self.volume.tree

    @property
    def seed(self) -> trees.Tree:
        return self._seed.tree if self._seed else self.volume.seed

    def read(self, path: str) -> bytes:
        if (node := self.tree.get(found := self._existing(path), FOLDER)) == FOLDER:
            raise ToolError(f"{brief(found or '.')} is a folder: name a file.")
        return node.data

    def write(self, path: str, content: str | bytes) -> None:
        found, tree = self._resolved(path), dict(self.tree)
        if found not in tree and self._workspace.__perdure__.ignores(found):
            raise ToolError(f"{brief(found)} is among the names that this workspace does not keep.")
        try:
            trees.put(tree, found or ".", trees.as_bytes(content, path))
        except InvalidInput as error:
            raise ToolError(str(error)) from None
        if too_much := trees.excess(trees.size_of(tree), len(tree), self.max_bytes):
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
        return self.volume.edit(self.tree, seed=self._seed)

    def _existing(self, path: str) -> str:
        if (found := self._resolved(path)) and found not in self.tree:
            if self._workspace.__perdure__.ignores(found):
                raise ToolError(f"{brief(found)} is ignored by this workspace, so only a command can see it.")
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


def _names(path: str, asked: str) -> list[str]:
    """The last first."""
    if path.startswith("/"):
        if not f"{path}/".startswith(f"{ROOT}/"):
            raise outside(asked)
        path = path.removeprefix(ROOT)
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _missing(path: str) -> ToolError:
    return ToolError(f"There is no {brief(path)} in the workspace.")
