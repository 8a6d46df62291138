"""Move sessions to the archive. A crash at any point leaves each whole in one place, and at most spare rows."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from perdure.state.common.errors import CorruptData
from perdure.state.lifecycle import restore
from perdure.state.model.snapshot import Snapshot
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Seconds

Progress = Callable[[int, int | None], None]
"""Told how much is done, and of how much if that is known."""


_MOST_UNFINISHED, _RUNS_PER_CALL = 100, 300


class Expired(NamedTuple):
    session: str
    head: str
    """Its last entry when it was found to be past its retention."""


class Survey(NamedTuple):
    cursor: str | None
    """None if no pass is due."""
    idle: list[str]
    """Sessions to archive."""
    expired: list[Expired]
    moves: list[str]
    """To settle."""


@script("lifecycle.survey")
def survey(*, idle: Seconds | None = None, cursor: str | None = None) -> Call[Survey]:
    """A session is archived after `idle`. With no cursor, it takes the next stretch of the pass that workers share."""


class Begun(NamedTuple):
    binding: str
    """The namespace's."""
    versions: dict[str, int]
    """By session, for those that may go."""


@script("lifecycle.move_begin")
def _begin(sessions: Sequence[str], *, binding: str, idle: Seconds, rested: dict[str, bool]) -> Call[Begun]:
    """`rested` are those that were restored only to go again."""


@script("lifecycle.move_finish")
def _finish(
    session: str, *, version: str, head: str, idle: Seconds, watched: list[str], kept: list[str], finished: list[str]
) -> Call[bool]:
    """The runs in `watched` must be at rest, the values in `kept` stay in Redis, and the records of `finished` go."""


class Kept(NamedTuple):
    binding: str
    versions: list[int]
    """For each move, the version whose rows must stay, or 0."""


@script("lifecycle.move_settle")
def _settle(moves: Sequence[str], *, done: list[int] | None = None) -> Call[Kept]:
    """A move is 'SESSION FIRST LAST'. `done` passes the versions back once the other rows are deleted."""


async def move_all(pipelines: Pipelines, idle: float, progress: Progress) -> int:
    """One pass through the namespace. Returns how many sessions went."""
    await snapshots.archive_of(pipelines.first).new_binding()
    moved = 0
    for pipeline in pipelines:
        cursor = None
        while cursor != "0":
            found = await pipeline.run(survey(idle=idle, cursor=cursor or "0"))
            for group in snapshots.in_groups(found.idle):
                moved += await move(pipeline, group, idle)
                progress(moved, None)
            await settle(pipeline, found.moves)
            cursor = found.cursor or "0"
    return moved


async def move(pipeline: Pipeline, sessions: Sequence[str], idle: float) -> int:
    archive = snapshots.archive_of(pipeline)
    # One that was appended to while archived goes again as a whole.
    bound, heads = await snapshots.heads(pipeline, sessions)
    tailed = [session for session, head in zip(sessions, heads, strict=True) if head.version]
    for session in tailed:
        with suppress(CorruptData):  # it stays where it is, and does not keep the others from going
            await restore.restore(pipeline, session)
    binding = await archive.new_binding()
    if not bound and pipeline is not pipeline.all.first:  # all partitions take the binding of the first
        binding = (await pipeline.all.first.run(_begin((), binding=binding, idle=idle, rested={}))).binding
        await archive.check(binding)
    begin = _begin(sessions, binding=binding, idle=idle, rested=dict.fromkeys(tailed, True))
    binding, versions = await pipeline.run(begin)
    await archive.check(binding)
    found = await snapshots.read_many(pipeline, list(versions))
    await archive.write(binding, [(each.session, versions[each.session], each.for_archive()) for each in found])
    moved = sum(await asyncio.gather(*(take_out(pipeline, each, versions[each.session], idle) for each in found)))
    await settle(pipeline, [f"{session} {version} {version}" for session, version in versions.items()])
    return moved


async def take_out(pipeline: Pipeline, snapshot: Snapshot, version: int, idle: float) -> bool:
    """A run that has ended changes only with the journal. The others, and those in a tree, are looked at again."""
    runs = snapshot.runs()
    parents = {id for id in runs if snapshot.lists.get(f"children:{id}") or snapshot.lists.get(f"lingering:{id}")}
    watched = [id for id, run in runs.items() if "status" not in run or "parent" in run or id in parents]
    finished = [id for id, run in runs.items() if run.get("status") in ("done", "cancelled")]
    # A notice of a run's end copies these, and cannot wait for the archive.
    staying = (snapshot.hashes.get(f"run:{id}", {}) for id in runs.keys() - set(finished))
    payloads = {fields.get(name, b"") for fields in staying for name in (b"context", b"error")}
    kept = [payload.decode() for payload in payloads if payload.startswith(b"@")]
    if max(len(watched), len(kept)) > _MOST_UNFINISHED:
        return False
    finish = partial(
        _finish, snapshot.session, version=str(version), head=snapshot.head, idle=idle, watched=watched, kept=kept
    )
    for start in range(0, len(finished) or 1, _RUNS_PER_CALL):
        if not await pipeline.run(finish(finished=finished[start : start + _RUNS_PER_CALL])):
            return start > 0
    return True


async def settle(pipeline: Pipeline, moves: Sequence[str]) -> int:
    """Delete the rows of these versions that no session needs. Returns how many."""
    deleted = 0
    for group in snapshots.in_groups(moves):
        binding, kept = await pipeline.run(_settle(group))
        spare = [
            (session, int(first), int(last), keep)
            for (session, first, last), keep in zip(map(str.split, group), kept, strict=True)
        ]
        deleted += await snapshots.archive_of(pipeline).delete(binding, spare)
        await pipeline.run(_settle(group, done=kept))
    return deleted
