"""Delete sessions for good: on request, or because their retention has passed."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.state.common.checks import millis
from perdure.state.common.errors import Conflict
from perdure.state.lifecycle import archiver
from perdure.state.model.snapshot import Snapshot
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, ignore

_TRIES = 20
_OPERATED = ("retried", "discarded", "cancelled", "decided", "resolved")
_LISTED_BY = ("handler", "status", "owner", "batch", "key")


@dataclass
class Erased:
    """What was removed, or would be. `sessions` counts the forks too, and `runs` the children and the unfinished."""

    sessions: int = 0
    forks: int = 0
    runs: int = 0
    unfinished_runs: int = 0
    child_runs: int = 0
    entries: int = 0
    documents: int = 0
    values: int = 0
    archive_rows: int = 0


async def erase(pipeline: Pipeline, sessions: Sequence[str], *, forks: bool, dry_run: bool) -> Erased:
    """What belongs to a session goes before it, so that a second try after a crash still finds the rest."""
    binding, _ = await snapshots.heads(pipeline, ())
    if binding:
        await snapshots.archive_of(pipeline).check(binding)
    erasure = _Erasure(pipeline)
    for session in sessions:
        await erasure.request(session, forks, dry_run)
    if binding and not dry_run:
        # An earlier try may have died between Redis and the archive.
        _, moves = await archiver.duties(pipeline, moves=True)
        _, heads = await snapshots.heads(pipeline, (move.split()[0] for move in moves))
        left = (move for move, head in zip(moves, heads, strict=True) if not head.entry)
        erasure.moves = list(dict.fromkeys([*erasure.moves, *left]))
    return await erasure.finish()


async def expire(pipeline: Pipeline, sessions: Sequence[tuple[str, str]]) -> Erased:
    """Each is a session, and the last entry that it had when it was found to be too old."""
    erasure = _Erasure(pipeline)

    async def expire_one(session: str, head: str) -> None:
        tree = await snapshots.read_tree(pipeline, session)
        if tree[0].head == head and not _unfinished(tree) and await erasure.remove(tree):
            erasure.count(tree)

    outcomes = await asyncio.gather(*(expire_one(*each) for each in sessions), return_exceptions=True)
    erased = await erasure.finish()
    if failures := [outcome for outcome in outcomes if outcome is not None]:
        raise failures[0]
    return erased


def retention(name: str | None = None, keep: float | None = None) -> Call[dict[str, float]]:
    """Set or unset one, if it is named. Returns all of them, in seconds."""

    def parse(reply: list[bytes]) -> dict[str, float]:
        pairs = zip(reply[::2], reply[1::2], strict=True)
        return {name.decode(): float("inf") if kept == b"forever" else int(kept) / 1000 for name, kept in sorted(pairs)}

    stored = None if keep is None else "forever" if keep == float("inf") else str(millis(keep))
    return Call("retain", parse, name=name, keep=stored)


class _Erasure:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._erased = pipeline, Erased()
        self._seen: set[str] = set()
        self.moves: list[str] = []

    async def request(self, session: str, forks: bool, dry_run: bool) -> None:
        waiting, found = [session], []
        while waiting:
            if (next_one := waiting.pop()) not in self._seen:
                self._seen.add(next_one)
                tree = await snapshots.read_tree(self._pipeline, next_one)
                if tree[0].exists and not tree[0].is_part:
                    self.count(tree)
                    found.append(tree)
                    waiting += [fork for each in tree for fork in each.members("forks")] if forks else []
        for tree in [] if dry_run else reversed(found):
            await self._halt_and_remove(tree)

    def count(self, tree: list[Snapshot]) -> None:
        erased, runs = self._erased, [run for snapshot in tree for run in snapshot.runs().values()]
        erased.sessions += 1
        erased.forks += b"source" in tree[0].own("about")
        erased.runs += len(runs)
        erased.unfinished_runs += len(_unfinished(tree))
        erased.child_runs += sum("parent" in run for run in runs)
        for snapshot in tree:
            erased.entries += len(snapshot.entries)
            erased.documents += sum(b":" not in field for field in snapshot.own("docs"))
            erased.values += len(snapshot.own("values"))

    async def remove(self, tree: list[Snapshot]) -> bool:
        """False if some of it has changed since it was read."""
        acted_on = {run: True for each in tree for run, event in each.events(b"") if event.get("type") in _OPERATED}
        if acted_on:
            await self._pipeline.run(Call("forget_actions", ignore, runs=acted_on))
        for snapshot in reversed(tree):
            runs = [
                {"id": id, "handler": ""} | {name: run[name] for name in _LISTED_BY if name in run}
                for id, run in snapshot.runs().items()
            ]
            reply: list[Any] = await self._pipeline.run(
                Call("erase", list, session=snapshot.session, head=snapshot.head, runs=runs, effects=snapshot.effects())
            )
            if reply[0] != b"ok":
                return False
            self.moves += [move.decode() for move in reply[1:]]
        return True

    async def finish(self) -> Erased:
        self._erased.archive_rows = await archiver.settle(self._pipeline, self.moves)
        return self._erased

    async def _halt_and_remove(self, tree: list[Snapshot]) -> None:
        for _ in range(_TRIES):
            if unfinished := _unfinished(tree):
                await self._pipeline.run(Call("halt", ignore, runs=unfinished[::-1]))
            elif await self.remove(tree):
                return
            tree = await snapshots.read_tree(self._pipeline, tree[0].session)
        raise Conflict(
            "New runs keep coming to the session while it is being erased. Stop their producer, and try again."
        )


def _unfinished(tree: list[Snapshot]) -> list[str]:
    return [id for snapshot in tree for id, run in snapshot.runs().items() if run and "status" not in run]
