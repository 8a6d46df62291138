"""A session's trees of files: its workspace, and a harness's own state.

Each change is a journal entry that names the one before it, back to one that holds the whole tree.
"""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model import trees
from perdure.state.model.trees import HARNESS, WORKSPACE, Tree
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script

_ENTRY_WEIGHT = 2048
_SLACK_WEIGHT = 1024 * 1024
_PATHS_NAMED = 20
_CACHED_BYTES, _CACHED_VOLUMES = 256 * 1024 * 1024, 500


@dataclass(frozen=True)
class Volume:
    """One version of a tree. Whoever edits the tree makes a copy."""

    name: str
    head: str = ""
    tree: Tree = field(default_factory=dict)
    seeded: bool = False
    weight: int = 0
    """Of the changes since the tree was last stored whole."""
    seed: Tree = field(default_factory=dict)
    """What the session started with."""

    def edit(self, tree: Tree, *, seeded: bool = False) -> trees.FilesEdit | None:
        """The arguments with which a script stores the new tree. None if nothing changed."""
        if tree == self.tree and seeded <= self.seeded:
            return None
        # The chain is cut when reading it would cost twice what the tree does.
        whole = not self.head or self.weight > 2 * (trees.size_of(tree) + 100 * len(tree)) + _SLACK_WEIGHT
        change = trees.difference({} if whole else self.tree, tree) | {"seeded": seeded or self.seeded}
        written = sorted(path for path, node in tree.items() if self.tree.get(path) != node != trees.FOLDER)
        removed = sorted(self.tree.keys() - tree.keys())
        summary = {"written": written[:_PATHS_NAMED], "removed": removed[:_PATHS_NAMED]}
        return {
            "volume": self.name,
            "base": self.head,
            "whole": whole,
            "change": codec.encode(change),
            "summary": codec.encode(summary | {"count": len(written) + len(removed)}),
        }

    def after(self, head: str, changes: list[Any]) -> "Volume":
        tree = dict(self.tree)
        for change in changes:
            trees.apply(tree, change)
        trees.check(tree)
        weight = self.weight + sum(_ENTRY_WEIGHT + trees.weight(change) for change in changes)
        return Volume(self.name, head, tree, bool(changes[-1].get("seeded")), weight)


class VolumeChange(NamedTuple):
    entry: str
    change: bytes


class VolumePage(NamedTuple):
    changes: list[VolumeChange]
    earlier: str | None = None
    """The next entry to read. It is '' after one that holds the whole tree, and None if an entry is missing."""


@script("queries.volume")
def _volume(session: str, *, volume: str, at: str | None, known: str) -> Call[VolumePage]:
    """From the entry `at`, or the latest, back to the entry `known`."""


async def load(pipeline: Pipeline, session: str, known: Volume, *, at: str | None = None) -> Volume:
    """The latest version, or that of the entry `at`. Only the changes since `known` are read."""
    entries: list[VolumeChange] = []
    while True:
        page, at = await pipeline.run(_volume(session, volume=known.name, at=at, known=known.head))
        if at is None:
            raise CorruptData(f"an entry of the session's {known.name} is missing")
        entries += page
        if at in ("", known.head):
            break
    start = known if at else Volume(known.name)
    if not entries:
        return start
    return await asyncio.to_thread(
        lambda: start.after(entries[0].entry, [codec.decode(data) for _, data in reversed(entries)])
    )


def replayed(known: dict[str, Volume], entry: str, event: dict[str, Any], change: Any) -> None:
    """Follow a journal's entries in order, keeping each volume's latest version. Raises `CorruptData`."""
    name, previous = event.get("volume"), event.get("previous")
    if name not in (WORKSPACE, HARNESS) or previous not in (None, name in known and known[name].head):
        raise CorruptData("a change of files does not follow the one before it")
    known[name] = (known[name] if previous else Volume(name)).after(entry, [change])


class Volumes:
    """Recently used volumes, so that a step reads only what changed elsewhere."""

    def __init__(self, pipeline: Pipeline, sharing: "Volumes | None" = None) -> None:
        self._pipeline = pipeline
        self._cached: OrderedDict[tuple[str, str], tuple[Volume, int]] = sharing._cached if sharing else OrderedDict()  # noqa: SLF001

    async def load(self, session: str, name: str) -> Volume:
        known, size = self._cached.pop((session, name), (Volume(name), 0))
        volume = await load(self._pipeline, session, known)
        self._cached[session, name] = volume, size if volume is known else trees.size_of(volume.tree)
        while len(self._cached) > _CACHED_VOLUMES or sum(size for _, size in self._cached.values()) > _CACHED_BYTES:
            self._cached.popitem(last=False)
        return volume
