"""Delete sessions for good: on request, or because their retention has passed."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perdure.state import commands
from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.common.errors import Conflict
from perdure.state.lifecycle import archiver, schedules, writes
from perdure.state.model.snapshot import Snapshot
from perdure.state.partitions import forks as fork_lists
from perdure.state.partitions import relay, seeds
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.queries.snapshots import Located
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

_TRIES = 20
_OPERATED = ("retried", "discarded", "cancelled", "decided", "resolved")
_LISTED_BY = ("handler", "status", "owner", "batch", "key", "tenant", "parent", "starter", "labels")


class Erasure(NamedTuple):
    changed: bool
    """The session is not as it was read, and was left alone."""
    move: str | None = None
    """Settles its rows in the archive."""


@script("lifecycle.erase")
def _erase(
    session: str, *, head: str, forked: str | None, token: str, staged: int, items: Sequence[bytes]
) -> Call[Erasure]:
    """An item is the JSON of a run or a business key. So many more have been `staged` under the token. If its forks go
    too, `forked` is the mark that the latest of them had left on it."""


@script("lifecycle.halt")
def _halt(runs: Sequence[str]) -> Call[None]: ...
@script("lifecycle.forget_actions")
def _forget_actions(ids: Sequence[str]) -> Call[None]:
    """Each is a run's id or a session's hash."""


@script("lifecycle.retain")
def _retain(name: str | None, keep: str | None) -> Call[dict[str, str]]:
    """`name` is an agent's, a task's, or '*', and `keep` is milliseconds or 'forever'."""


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
    schedules: int = 0


async def erase(
    pipelines: Pipelines, sessions: Sequence[Located], *, forks: bool, dry_run: bool, unscheduled: Iterable[str] = ()
) -> Erased:
    """What belongs to a session goes before it, so that a second try after a crash still finds the rest.

    `unscheduled` are the ids of schedules that the caller has erased, which are counted too.
    """
    binding, _ = await snapshots.heads(pipelines.first, ())
    if binding:
        await snapshots.archive_of(pipelines.first).check(binding)
    erasure = _Erasure(forks=forks)
    erasure.schedules.update(unscheduled)
    while not dry_run and any(await pipelines.run_everywhere(commands.maintenance.catch_up())):
        pass  # an earlier try may have died with runs left to delete
    for session in sessions:
        await erasure.request([(session, "")], dry_run)
    for pipeline in pipelines if binding and not dry_run else ():
        # An earlier try may have died between Redis and the archive.
        moves = await run_queries.index(pipeline, "moves")
        _, heads = await snapshots.heads(pipeline, (move.split()[0] for move in moves))
        left = (move for move, head in zip(moves, heads, strict=True) if not head.entry)
        erasure.moves.setdefault(pipeline, {}).update(dict.fromkeys(left))
    if not dry_run:
        await relay.drain(pipelines, range(len(pipelines)))  # for the reservations of the runs' keys
        await asyncio.gather(*map(erasure.remove_unused_seeds, pipelines))
    return await erasure.finish()


async def expire(pipeline: Pipeline, sessions: Sequence[tuple[str, str]], *, keep_results: bool = False) -> Erased:
    """Each is a session, and the last entry that it had when it was found to be too old.

    With `keep_results`, one that has the result of a business key stays.
    """
    erasure = _Erasure(forks=False)

    async def expire_one(session: str, head: str) -> None:
        tree = await snapshots.read_tree(pipeline, session)
        if keep_results and any(snapshot.effects() for snapshot in tree):
            return
        if tree[0].head == head and not _unfinished(tree) and await erasure.remove(pipeline, tree):
            erasure.count(tree)

    outcomes = await asyncio.gather(*(expire_one(*each) for each in sessions), return_exceptions=True)
    erased = await erasure.finish()
    if failures := [outcome for outcome in outcomes if outcome is not None]:
        raise failures[0]
    return erased


async def remove_unused_seeds(pipeline: Pipeline) -> None:
    """An erasure removes those that it leaves unused. This is for the ones that a crash left."""
    erasure = _Erasure(forks=False)
    await erasure.remove_unused_seeds(pipeline)
    await erasure.finish()


def retention(name: str | None = None, keep: float | None = None) -> Call[dict[str, float]]:
    """Set or unset one, if it is named. Returns all of them, in seconds."""

    stored = None if keep is None else "forever" if keep == math.inf else str(millis(keep))
    return _retain(name, stored).then(
        lambda kept: {name: math.inf if kept[name] == "forever" else int(kept[name]) / 1000 for name in sorted(kept)}
    )


class _Erasure:
    def __init__(self, *, forks: bool) -> None:
        self._erased, self._takes_forks = Erased(), forks
        self._seen: set[str] = set()
        self.schedules: set[str] = set()
        self.moves: dict[Pipeline, dict[str, None]] = {}
        self._seeds: dict[str, Pipeline] = {}

    async def request(self, waiting: list[tuple[Located, str]], dry_run: bool = False) -> None:
        """Each is a session, and the source that lists it as a fork, if any."""
        found = []
        while waiting:
            (pipeline, session), source = waiting.pop()
            if session in self._seen:
                continue
            if source and len(pipeline.all) > 1 and not dry_run:
                await pipeline.run(fork_lists.permit_fork(source=source, fork=session, permit=None))
            tree = await snapshots.read_tree(pipeline, session)
            # A fork in another partition is listed before it is made, and its id may then have gone to another session.
            if tree[0].exists and not tree[0].is_part and source in ("", _about(tree[0], b"source")):
                self._seen.add(session)
                self.schedules |= await schedules.erase(pipeline.all, ("session", session), dry_run=dry_run)
                self.count(tree)
                found.append((pipeline, tree))
                waiting += self._forks_of(pipeline, tree)
        for pipeline, tree in [] if dry_run else reversed(found):
            await self._halt_and_remove(pipeline, tree)
            self._seen.discard(tree[0].session)

    def _forks_of(self, pipeline: Pipeline, tree: list[Snapshot]) -> list[tuple[Located, str]]:
        return [
            (Located(pipeline.all.home_of(fork), fork), each.session)
            for each in (tree if self._takes_forks else ())
            for fork in each.members("forks")
        ]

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

    async def remove(self, pipeline: Pipeline, tree: list[Snapshot]) -> bool:
        """False if some of it has changed since it was read."""
        acted_on = {run for each in tree for run, event in each.events(b"") if event.get("type") in _OPERATED}
        acted_on |= {id for each in tree if _about(each, b"acted_on") for id in (each.session, *each.runs())}
        for ids in snapshots.in_groups(list(acted_on), 1000):
            # The first partition has the entries from before a move, and those that may be about several partitions.
            await asyncio.gather(*(each.run(_forget_actions(ids)) for each in {pipeline, pipeline.all.first}))
        source, fork, mark = _about(tree[0], b"source"), tree[0].session, b""
        home = pipeline.all.home_of(source) if source else pipeline
        if home is not pipeline:
            # Another fork may be about to take its id, and must then stay listed.
            about = (await snapshots.read_keys(home, [f"about:{source}"])).hashes.get(f"about:{source}", {})
            mark = about.get(b"forked", b"")
            await pipeline.run(fork_lists.permit_fork(source=source, fork=fork, permit=None))
        for ref in set(filter(None, map(seeds.named_by, tree))):
            self._seeds[ref.id] = pipeline.all.home_of(ref.id)
            await self._seeds[ref.id].run(seeds.due([ref.id]))  # so that a second try after a crash finds it
        for snapshot in reversed(tree):
            if not await self._remove_one(pipeline, snapshot):
                return False
        if home is not pipeline:
            await home.run(fork_lists.unlist_fork(source=source, fork=fork, forked=mark.decode()))
        return True

    async def _remove_one(self, pipeline: Pipeline, snapshot: Snapshot) -> bool:
        runs = (
            {"id": id, "handler": ""} | {n: run[n] for n in _LISTED_BY if n in run}
            for id, run in snapshot.runs().items()
        )
        items = [codec.to_json(item) for item in (*runs, *({"effect": effect} for effect in snapshot.effects()))]
        token, staged, inline = identifiers.new_token(), items[snapshots.AT_ONCE :], items[: snapshots.AT_ONCE]
        pushes = ((b"RPUSH", f"staged:{token}".encode(), b"%d" % place, item) for place, item in enumerate(staged))
        for page in writes.pages(pushes) if staged else ():
            await pipeline.run(writes.write(page.writes))
        forked = _about(snapshot, b"forked") if self._takes_forks else None
        reply = await pipeline.run(
            _erase(snapshot.session, head=snapshot.head, forked=forked, token=token, staged=len(staged), items=inline)
        )
        if reply.move:
            self.moves.setdefault(pipeline, {})[reply.move] = None
        return not reply.changed

    async def remove_unused_seeds(self, pipeline: Pipeline) -> None:
        reviewed: set[str] = set()
        while due := set(await pipeline.run(seeds.due())) - reviewed:
            await asyncio.gather(*(self._remove_if_unused(pipeline, seed) for seed in due))
            reviewed |= due

    async def _remove_if_unused(self, home: Pipeline, seed: str) -> None:
        if (found := await seeds.review(home, seed)).is_unused:
            call = _erase(seed, head=found.head, forked=found.mark, token=identifiers.new_token(), staged=0, items=())
            if move := (await home.run(call)).move:
                self.moves.setdefault(home, {})[move] = None
            await seeds.review(home, seed)  # which takes it off the list

    async def finish(self) -> Erased:
        for seed, home in self._seeds.items():
            await self._remove_if_unused(home, seed)
        for pipeline, moves in self.moves.items():
            self._erased.archive_rows += await archiver.settle(pipeline, list(moves))
        self._erased.schedules = len(self.schedules)
        return self._erased

    async def _halt_and_remove(self, pipeline: Pipeline, tree: list[Snapshot]) -> None:
        for _ in range(_TRIES):
            if unfinished := _unfinished(tree):
                for runs in snapshots.in_groups(unfinished[::-1]):
                    await pipeline.run(_halt(runs))
            elif await self.remove(pipeline, tree):
                return
            tree = await snapshots.read_tree(pipeline, tree[0].session)
            await self.request(self._forks_of(pipeline, tree))
        raise Conflict(
            "New runs or forks keep coming to the session while it is being erased. Stop their producer, and try again."
        )


def _about(snapshot: Snapshot, field: bytes) -> str:
    return snapshot.own("about").get(field, b"").decode()


def _unfinished(tree: list[Snapshot]) -> list[str]:
    return [id for snapshot in tree for id, run in snapshot.runs().items() if run and "status" not in run]
