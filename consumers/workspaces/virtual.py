"""Files in memory, and a shell that bashkit emulates. Nothing of the host can be reached."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from perdure.consumers.errors import ToolError
from perdure.consumers.workspaces.base import MIB, ROOT, CommandResult
from perdure.consumers.workspaces.disk import TooMuch
from perdure.consumers.workspaces.journaled import Journaled, undone
from perdure.consumers.workspaces.seeding import SeedOption
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model import trees
from perdure.state.model.trees import FOLDER, Node, Tree

_MAX_COMMANDS = 1_000_000
_LIMIT_PASSED = "resource limit exceeded: "


class Virtual(Journaled):
    """Args:
    seed: Each session's first files: a `Git` repository, a folder, or a mapping of paths to text or bytes.
    max_bytes: Of all its files.
    timeout: Of one command, as is `max_output`.
    """

    _has_git = False

    def __init__(
        self, *, seed: SeedOption = None, max_bytes: int = 16 * MIB, timeout: Duration = 30.0, max_output: int = MIB
    ) -> None:
        super().__init__(seed=seed, ignore=(), max_bytes=max_bytes, timeout=timeout, max_output=max_output)

    def _check(self) -> None:
        _bashkit()
        super()._check()

    async def _execute(
        self, files: TreeFiles, command: str, timeout: float, on_output: Callable[[str], None]
    ) -> CommandResult:
        shell = _bashkit().Bash(
            username="agent",
            cwd=ROOT,
            timeout_seconds=timeout,
            max_commands=_MAX_COMMANDS,
            max_loop_iterations=_MAX_COMMANDS,
            max_memory=max(2 * files.max_bytes, 16 * MIB),
        )
        given = await asyncio.to_thread(_fill, shell.fs(), files.tree)
        try:
            ended = await shell.execute(command)
        except asyncio.CancelledError:
            shell.cancel()
            raise
        result = self._result(ended)
        on_output(result.output)
        try:
            files.tree = await asyncio.to_thread(_Reader(shell.fs(), files.tree, given, files.max_bytes).tree)
        except TooMuch as error:
            return undone(result, error)
        return result

    def _result(self, ended: Any) -> CommandResult:
        if ended.error and ended.error.startswith(_LIMIT_PASSED):
            return CommandResult(
                ended.stdout[: self.max_output], None, f"it passed a limit: {ended.error.removeprefix(_LIMIT_PASSED)}"
            )
        output = (ended.stdout + ended.stderr).encode()
        if len(output) > self.max_output or ended.stdout_truncated or ended.stderr_truncated:
            kept = output[: self.max_output]
            return CommandResult(
                kept.decode(errors="ignore"), None, f"it passed its limit of {len(kept):,} bytes of output"
            )
        return CommandResult(output.decode(), ended.exit_code)


def _bashkit() -> Any:
    try:
        import bashkit
    except ImportError:
        raise InvalidInput("A Virtual workspace needs bashkit: install perdure with its 'virtual' extra.") from None
    return bashkit


def _fill(system: Any, tree: Tree) -> dict[str, float]:
    """Returns the time that the shell gives each file, by which an untouched file is recognised."""
    system.mkdir(ROOT, True)
    times = {}
    for path, node in sorted(tree.items()):
        inner = f"{ROOT}/{path}"
        try:
            if node == FOLDER:
                system.mkdir(inner)
            elif node.kind == "link":
                system.symlink(os.fsdecode(node.data), inner)
            else:
                system.write_file(inner, node.data)
                system.chmod(inner, node.mode)
                times[path] = system.stat(inner)["modified"]
        except (RuntimeError, ValueError, OSError) as error:
            raise ToolError(f"The emulated shell cannot hold {checks.brief(path)}, so nothing ran: {error}") from None
    return times


class _Reader:
    def __init__(self, system: Any, before: Tree, times: dict[str, float], max_bytes: int) -> None:
        self._system, self._before, self._times, self._max_bytes = system, before, times, max_bytes

    def tree(self) -> Tree:
        tree: Tree = {}
        size, ahead = 0, [""] * self._is_there()
        while ahead:
            prefix = ahead.pop()
            for entry in self._system.read_dir(f"{ROOT}/{prefix}"):
                if trees.path_problem(path := prefix + entry["name"]):
                    raise TooMuch(f"the path {checks.brief(path)}, which is too long or too deep")
                if node := self._node(path, entry["metadata"]):
                    tree[path], size = node, size + len(node.data)
                    ahead += [path + "/"] * (node == FOLDER)
                if too_much := trees.excess(size, len(tree), self._max_bytes):
                    raise TooMuch(too_much)
        return tree

    def _is_there(self) -> bool:
        listed = (entry for entry in self._system.read_dir("/") if f"/{entry['name']}" == ROOT)
        return any(entry["metadata"]["file_type"] == "directory" for entry in listed)

    def _node(self, path: str, about: dict[str, Any]) -> Node | None:
        match about["file_type"]:
            case "directory":
                return FOLDER
            case "symlink":
                target = os.fsencode(self._system.read_link(f"{ROOT}/{path}"))
                return Node("link", target) if trees.is_link_target(target) else None
            case "file":
                untouched = self._times.get(path) == about["modified"]
                modified = self._before[path].modified if untouched else trees.clamped_time(about["modified"] * 1000)
                return Node("file", self._system.read_file(f"{ROOT}/{path}"), about["mode"] & 0o777, modified)
        return None
