"""A Sandbox's disk while an attempt has it: kept in step with the session's files, and set up when it is new."""

import asyncio
import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from perdure.consumers.workspaces import kept as kept_disks
from perdure.consumers.workspaces.base import CommandResult
from perdure.consumers.workspaces.disk import Disk, TooMuch, remove
from perdure.consumers.workspaces.ignoring import Ignoring
from perdure.consumers.workspaces.journaled import undone
from perdure.consumers.workspaces.kept import KeptDisk, Label
from perdure.consumers.workspaces.tree_files import TreeFiles
from perdure.state.model import trees
from perdure.state.partitions import seeds

T = TypeVar("T")

_SHOWN_CHARS = 1500


class DiskRules(NamedTuple):
    ignoring: Callable[[TreeFiles, Disk], Ignoring]
    setup: str | None
    run_setup: Callable[["WorkingDisk", Callable[[str], None]], Awaitable[CommandResult]]
    max_disk: int
    max_kept: int


class WorkingDisk:
    def __init__(self, rules: DiskRules, files: TreeFiles, kept: KeptDisk, version: str) -> None:
        self.path, self.lock, self.files = kept.disk.path, kept.lock, files
        self._rules, self._kept, self._version = rules, kept, version

    @classmethod
    @asynccontextmanager
    async def taken(cls, rules: DiskRules, files: TreeFiles) -> AsyncIterator["WorkingDisk"]:
        pipeline, session, pool = files.opening.volumes.pipeline, files.opening.session, files.scratch.kept
        notes = await pipeline.run(seeds.note(session, disk=(token := secrets.token_hex(16))))
        kept = await pool.take(notes.disk or token)
        try:
            label = kept.label
            label.store, label.partition, label.session = kept_disks.name_of(pipeline.all), pipeline.partition, session
            kept.save()
            working = cls(rules, files, kept, notes.disk_version)
            await working.write()
            yield working
        finally:
            pool.give_back(kept, rules.max_kept)

    async def set_up(self, on_output: Callable[[str], None]) -> str:
        """If the disk is new, or behind another worker's, or a command was cut while it changed ignored files.

        Returns what to tell the model of a failure. The model may be able to mend that, so its command still runs.
        """
        setup, label = self._rules.setup, self._kept.label
        if setup is None or label.set_up == [setup, self._version]:
            return ""
        label.set_up = []
        self._kept.save()
        result = await self.run(lambda: self._rules.run_setup(self, on_output), is_setup=True)
        if result.exit_code == 0:
            label.set_up = [setup, self._version]
            self._kept.save()
            return ""
        ending = f"was stopped: {result.stopped}" if result.stopped else f"ended with exit code {result.exit_code}"
        return f"[The workspace's setup command {ending}. Its output ended:\n{result.output[-_SHOWN_CHARS:].strip()}]\n"

    async def run(self, command: Callable[[], Awaitable[CommandResult]], *, is_setup: bool = False) -> CommandResult:
        self.expect_changes()
        result = await command()
        try:
            await self.read(is_setup=is_setup)
        except TooMuch as error:
            await self.write()
            return undone(result, error)
        if result.stopped:
            self._kept.label.set_up = []
        if self._kept.label.size >= self._rules.max_disk:
            await self._in_thread(self._wipe)  # or every later command would be stopped too
            await self.write()
        return result

    def expect_changes(self) -> None:
        self._kept.is_known = False

    async def write(self) -> None:
        """Make its stored files the session's."""
        kept = self._kept
        if not kept.is_known:
            await self._in_thread(self._survey)
        if kept.disk.tree != self.files.tree:
            self.expect_changes()
            await self._in_thread(lambda: kept.disk.write(dict(self.files.tree)))
        kept.is_known = True

    async def read(self, *, is_setup: bool = False) -> None:
        """Make the session's files those on the disk. Raises `TooMuch`."""
        kept, label, opening = self._kept, self._kept.label, self.files.opening
        self.expect_changes()
        before, (label.size, label.ignored) = label.ignored, await self._in_thread(self._scan)
        self.files.tree, kept.is_known = dict(kept.disk.tree), True
        if label.ignored != before and not is_setup and self._rules.setup is not None:
            self._version = secrets.token_hex(8)
            await opening.volumes.pipeline.run(seeds.note(opening.session, disk_version=self._version))
            label.set_up[1:] = [self._version] * bool(label.set_up)
        kept.save()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """While a wrapped program waits for one of perdure's tools, whose commands need the same ignored files."""
        kept = self._kept
        fcntl.flock(kept.lock, fcntl.LOCK_UN)
        kept.is_lent = True
        yield
        await kept_disks.lock_again(kept)
        kept.is_lent, label = False, Label.read(kept.folder)
        if label.use != kept.label.use:
            kept.label, kept.is_known, self._version = label, False, (label.set_up or ["", self._version])[1]
            label.use = secrets.token_hex(8)
            kept.save()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """A thread cannot be stopped, so the disk stays locked until it has ended."""
        task = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(task)
        finally:
            await asyncio.wait([task])

    def _scan(self, max_bytes: int | None = None) -> tuple[int, str]:
        disk = self._kept.disk
        tree = disk.scan(max_bytes or self.files.max_bytes, self._rules.ignoring(self.files, disk))
        size, ignored = disk.measure_ignored()
        return size + trees.size_of(tree), ignored

    def _survey(self) -> None:
        """Learn what another process left, or a command that did not commit."""
        kept = self._kept
        kept.disk.tree = kept.disk.tree or self.files.tree  # so that equal files share their bytes
        try:
            kept.label.size, ignored = self._scan(trees.MAX_BYTES)
        except TooMuch:
            return self._wipe()
        if ignored != kept.label.ignored:
            kept.label.ignored, kept.label.set_up = ignored, []
        if kept.label.size >= self._rules.max_disk:
            self._wipe()

    def _wipe(self) -> None:
        kept = self._kept
        for name in os.listdir(self.path):  # a wrapped program may have the folder itself mounted
            remove(os.path.join(self.path, name))
        kept.disk, kept.label.size, kept.label.ignored, kept.label.set_up = Disk(self.path), 0, "", []
