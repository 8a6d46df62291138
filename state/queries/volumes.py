"""A session's trees of files: its workspace, and a harness's own state.

Each change is a journal entry that names the one before it, back to one that holds the whole tree.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model import trees
from perdure.state.model.trees import HARNESS, WORKSPACE, Tree
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

_ENTRY_WEIGHT = 2048
_SLACK_WEIGHT = 1024 * 1024
_PATHS_NAMED = 20
_CACHED_BYTES, _CACHED_VOLUMES = 256 * 1024 * 1024, 500
MISSING_SEED = "the seed of its workspace is missing"


class SeedRef(NamedTuple):
    """Names a seed that sessions share."""

    id: str
    """Of the session that holds it."""
    digest: str

    def __str__(self) -> str:
        return f"{self.id} {self.digest}"

    @classmethod
    def parse(cls, text: object) -> "SeedRef":
        if not isinstance(text, str) or not re.fullmatch(r"[0-9a-f]{32} [0-9a-f]{32}", text):
            raise CorruptData("the stored name of a seed cannot be read")
        return cls(*text.split())


class Seed(NamedTuple):
    tree: Tree
    ref: SeedRef | None = None
    """None if it is stored with the session."""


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
    shared: SeedRef | None = None
    """Set if "whole" means all that differs from this seed."""

    def edit(self, tree: Tree, *, seed: Seed | None = None) -> trees.FilesEdit | None:
        """The arguments with which a script stores the new tree. None if nothing changed. Only a first seed counts."""
        is_seeding = seed is not None and not self.seeded
        if tree == self.tree and not is_seeding:
            return None
        seed = seed if seed and is_seeding else Seed(self.seed, self.shared)
        # The chain is cut when reading it would cost twice what the tree does.
        whole = is_seeding or not self.head or self.weight > 2 * _weight(tree, seed) + _SLACK_WEIGHT
        change = _whole(tree, seed) if whole else trees.difference(self.tree, tree)
        written = sorted(path for path, node in tree.items() if self.tree.get(path) != node != trees.FOLDER)
        removed = sorted(self.tree.keys() - tree.keys())
        summary = {"written": written[:_PATHS_NAMED], "removed": removed[:_PATHS_NAMED]}
        return {
            "volume": self.name,
            "base": self.head,
            "whole": whole,
            "change": codec.encode(change | {"seeded": is_seeding or self.seeded}),
            "summary": codec.encode(summary | {"count": len(written) + len(removed)}),
        }

    def after(self, head: str, changes: list[Any]) -> "Volume":
        steps, seed = list(changes), self.seed
        if not self.head and self.shared:
            steps[0] = changes[0].get("own")
        elif not self.head and isinstance(changes[0], dict) and "to_seed" in changes[0]:
            seed = trees.applied({}, [changes[0], changes[0]["to_seed"]])
        tree = trees.applied(self.tree, steps)
        weight = self.weight + sum(_ENTRY_WEIGHT + trees.weight(change) for change in steps)
        return Volume(self.name, head, tree, bool(changes[-1].get("seeded")), weight, seed, self.shared)


def _whole(tree: Tree, seed: Seed) -> dict[str, Any]:
    if seed.ref:  # under another name, so that a version which knows no shared seeds fails, and does not lose the seed
        return {"seed": str(seed.ref), "own": trees.difference(seed.tree, tree)}
    return trees.difference({}, tree) | ({"to_seed": trees.difference(tree, seed.tree)} if seed.tree else {})


def _weight(tree: Tree, seed: Seed) -> int:
    return sum(100 + len(node.data) for path, node in tree.items() if not seed.ref or seed.tree.get(path) != node)


def seed_named_in(change: Any) -> SeedRef | None:
    return SeedRef.parse(change["seed"]) if isinstance(change, dict) and "seed" in change else None


def seed_from(change: Any, digest: str) -> Tree:
    if trees.digest(tree := trees.applied({}, [change])) != digest:
        raise CorruptData("a stored seed does not match its hash")
    return tree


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


async def load(
    pipeline: Pipeline, session: str, known: Volume, *, at: str | None = None, seeds: "Seeds | None" = None
) -> Volume:
    """The latest version, or that of the entry `at`. Only the changes since `known` are read."""
    head, changes, is_whole = await _changes(pipeline, session, known, at)
    start = Volume(known.name) if is_whole else known
    if not changes:
        return start
    if is_whole and (ref := seed_named_in(changes[0])):
        start = _on_seed(known.name, ref, await (seeds or Seeds()).load(pipeline.all, ref))
    return await asyncio.to_thread(start.after, head, changes)


async def _changes(pipeline: Pipeline, session: str, known: Volume, at: str | None) -> tuple[str, list[Any], bool]:
    """The last entry, the changes in order, and whether the first of them is the whole tree."""
    entries: list[VolumeChange] = []
    while True:
        page, at = await pipeline.run(_volume(session, volume=known.name, at=at, known=known.head))
        if at is None:
            raise CorruptData(f"an entry of the session's {known.name} is missing")
        entries += page
        if at in ("", known.head):
            break
    if not entries:
        return "", [], not at
    changes = await asyncio.to_thread(lambda: [codec.decode(data) for _, data in reversed(entries)])
    return entries[0].entry, changes, not at


def _on_seed(name: str, ref: SeedRef, seed: Tree) -> Volume:
    return Volume(name, tree=seed, seed=seed, shared=ref)


def replayed(
    known: dict[str, Volume], entry: str, event: dict[str, Any], change: Any, seed_of: Callable[[SeedRef], Tree]
) -> None:
    """Follow a journal's entries in order, keeping each volume's latest version. Raises `CorruptData`."""
    name, previous = event.get("volume"), event.get("previous")
    if name not in (WORKSPACE, HARNESS) or previous not in (None, name in known and known[name].head):
        raise CorruptData("a change of files does not follow the one before it")
    ref = None if previous else seed_named_in(change)
    start = known[name] if previous else _on_seed(name, ref, seed_of(ref)) if ref else Volume(name)
    known[name] = start.after(entry, [change])


class Seeds:
    """Recently used seeds. The trees of all their sessions share these bytes."""

    def __init__(self) -> None:
        self._cached: OrderedDict[str, tuple[Tree, int]] = OrderedDict()
        self._loading = asyncio.Lock()

    def __contains__(self, ref: SeedRef) -> bool:
        return ref.digest in self._cached

    async def load(self, pipelines: Pipelines, ref: SeedRef) -> Tree:
        if ref not in self:
            async with self._loading:  # a batch of sessions reads their seed once
                if ref not in self:
                    _, changes, _ = await _changes(pipelines.home_of(ref.id), ref.id, Volume(WORKSPACE), None)
                    if not changes:
                        raise CorruptData(MISSING_SEED)
                    self.keep(ref, await asyncio.to_thread(seed_from, changes[0], ref.digest))
        self._cached.move_to_end(ref.digest)
        return self._cached[ref.digest][0]

    def keep(self, ref: SeedRef, tree: Tree) -> None:
        self._cached.setdefault(ref.digest, (tree, trees.size_of(tree) + 200 * len(tree)))
        self._cached.move_to_end(ref.digest)
        while len(self._cached) > 1 and sum(size for _, size in self._cached.values()) > _CACHED_BYTES:
            self._cached.popitem(last=False)


class Volumes:
    """Recently used volumes, so that a step reads only what changed elsewhere."""

    def __init__(self, pipeline: Pipeline, sharing: "Volumes | None" = None) -> None:
        self.pipeline = pipeline
        self.seeds: Seeds = sharing.seeds if sharing else Seeds()
        self._cached: OrderedDict[tuple[str, str], tuple[Volume, int]] = sharing._cached if sharing else OrderedDict()  # noqa: SLF001

    async def load(self, session: str, name: str) -> Volume:
        known, size = self._cached.pop((session, name), (Volume(name), 0))
        volume = await load(self.pipeline, session, known, seeds=self.seeds)
        if volume is not known:
            size = _weight(volume.tree, Seed(volume.seed, volume.shared)) + 100 * len(volume.tree)
        self._cached[session, name] = volume, size
        # Or they would keep in memory the seeds that have been dropped.
        for key in [key for key, (each, _) in self._cached.items() if each.shared and each.shared not in self.seeds]:
            del self._cached[key]
        while len(self._cached) > _CACHED_VOLUMES or sum(size for _, size in self._cached.values()) > _CACHED_BYTES:
            self._cached.popitem(last=False)
        return volume
