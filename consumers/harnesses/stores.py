"""A harness's state and workspace during one attempt. Changes commit with the next step that ends."""

import asyncio

from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.opening import open_workspace
from perdure.consumers.workspaces.base import Files, Workspace
from perdure.consumers.workspaces.remote.files import RemoteFiles
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.model import trees
from perdure.state.model.trees import HARNESS, WORKSPACE, FilesEdit, Node, Tree
from perdure.state.queries.volumes import Volume


class Stores:
    def __init__(self, attempt: FunctionAttempt, agent: str, workspace: Workspace | None) -> None:
        self.state: dict[str, bytes] = {}
        self.files: Files | None = None
        self._attempt, self._runtime, self._session = attempt, attempt.runtime, attempt.lease.session
        self._agent, self._workspace = agent, workspace
        self._volume, self._stored = Volume(HARNESS), dict[str, bytes]()
        self._tree_then: Tree = {}

    async def load(self) -> None:
        await self.load_workspace()
        await self._load_state()
        self.state = dict(self._stored)

    async def load_workspace(self) -> None:
        if self._workspace is None:
            return
        if isinstance(self.files, RemoteFiles):
            return await self.files.release()
        fresh = await open_workspace(self._attempt, self._workspace)
        if isinstance(self.files, TreeFiles) and isinstance(fresh, TreeFiles):
            self.files.tree, self.files.volume = fresh.tree, fresh.volume
        else:
            self.files = fresh

    async def edits(self) -> list[FilesEdit]:
        found = []
        self._tree_then = dict(self.files.tree) if isinstance(self.files, TreeFiles) else {}
        if self.state != self._stored:
            found.append(await asyncio.to_thread(self._volume.edit, self._state_tree()))
        if isinstance(self.files, TreeFiles) and self.files.changed:
            found.append(await asyncio.to_thread(self.files.edit))
        if isinstance(self.files, RemoteFiles):
            found.append(await self.files.edit())
        return list(filter(None, found))

    async def note_stored(self) -> None:
        """Later edits are made from the version that a step has just stored."""
        await self._load_state()
        if isinstance(self.files, TreeFiles):
            volume = await self._runtime.volumes.load(self._session, WORKSPACE)
            if self.files.tree == self._tree_then:
                self.files.tree = dict(volume.tree)  # one of perdure's tools may have changed it since
            self.files.volume = volume

    async def _load_state(self) -> None:
        """Harnesses that share a session each have a folder."""
        self._volume, folder = await self._runtime.volumes.load(self._session, HARNESS), f"{self._agent}/"
        files = trees.files_of(self._volume.tree).items()
        self._stored = {path.removeprefix(folder): data for path, data in files if path.startswith(folder)}

    def _state_tree(self) -> Tree:
        trees.remove(tree := dict(self._volume.tree), self._agent)
        trees.put_all(tree, {f"{self._agent}/{path}": data for path, data in self.state.items()}, "turn.state")
        return {path: Node(node.kind, node.data) for path, node in tree.items()}
