"""The workspaces whose files live with the session."""

from abc import abstractmethod
from collections.abc import Callable, Iterable

from perdure.consumers.workspaces import ignoring
from perdure.consumers.workspaces.base import CommandResult, Opening, Workspace
from perdure.consumers.workspaces.seeding import Seeding, SeedOption
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.model import trees
from perdure.state.model.trees import WORKSPACE


class Journaled(Workspace):
    _sealed = _journaled = _confined = _has_git = True

    def __init__(
        self, *, seed: SeedOption, ignore: Iterable[str], max_bytes: int, timeout: Duration, max_output: int
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output)
        self.max_bytes = checks.count(max_bytes, "The workspace's max_bytes=", most=trees.MAX_BYTES)
        self._patterns = ignoring.patterns(ignore)
        self._seeding = Seeding(seed, self._patterns, self.max_bytes, with_history=self._has_git)

    def _check(self) -> None:
        self._seeding.check()

    def _ignores(self, path: str) -> bool:
        return self._patterns.match_file(path)

    async def _open(self, opening: Opening) -> TreeFiles:
        volume = await opening.volumes.load(opening.session, WORKSPACE)
        seed, is_new = (None, False) if volume.seeded else await self._seeding.choose(opening)
        free = trees.size_of(seed.tree if seed else volume.seed) if self._seeding.git else 0
        files = TreeFiles(self, opening, volume, seed, self._execute, min(self.max_bytes + free, trees.MAX_BYTES))
        files.is_newly_seeded = is_new
        return files

    @abstractmethod
    async def _execute(
        self, files: TreeFiles, command: str, timeout: float, on_output: Callable[[str], None]
    ) -> CommandResult:
        """Run a command, and replace `files.tree` with the files that it left."""


def undone(result: CommandResult, why: object) -> CommandResult:
    return CommandResult(result.output, None, f"it left {why} in the workspace, so its changes were undone")
