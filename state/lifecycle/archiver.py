"""Move sessions to the archive. A crash at any point leaves each whole in one place, and at most spare rows."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from perdure.state.common.checks import millis
from perdure.state.common.errors import CorruptData
from perdure.state.lifecycle import restore
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

Progress = Callable[[int, int | None], None]
"""Told how much is done, and of how much if that is known."""


class Survey(NamedTuple):
    cursor: str | None
    idle: list[str]
    expired: list[tuple[str, str]]
    moves: list[str]


def survey(*, idle: float | None, cursor: str | None = None) -> Call[Survey]:
    """With no cursor, it takes the next stretch of the pass that workers share."""

    def parse(reply: list[Any]) -> Survey:
        expired = [(session.decode(), head.decode()) for session, head in reply[2]]
        return Survey(reply[0] and reply[0].decode(), _texts(reply[1]), expired, _texts(reply[3]))

    return Call("survey", parse, idle=None if idle is None else millis(idle), cursor=cursor)


async def duties(pipeline: Pipeline, *, moves: bool = False) -> tuple[list[str], list[str]]:
    """The sessions that are wanted back and, if asked for, the moves that are not settled."""
    _, wanted, unsettled = await pipeline.run(Call("read_moves", tuple, moves=moves))
    return _texts(wanted), _texts(unsettled)


async def move_all(pipeline: Pipeline, idle: float, progress: Progress) -> int:
    """One pass through the namespace. Returns how many sessions went."""
    await snapshots.archive_of(pipeline).new_binding()
    moved, cursor = 0, "0"
    while True:
        found = await pipeline.run(survey(idle=idle, cursor=cursor))
        for group in snapshots.in_groups(found.idle):
            moved += await move(pipeline, group, idle)
            progress(moved, None)
        await settle(pipeline, found.moves)
        if (cursor := found.cursor or "0") == "0":
            return moved


async def move(pipeline: Pipeline, sessions: Sequence[str], idle: float) -> int:
    archive = snapshots.archive_of(pipeline)
    # One that was appended to while archived goes again as a whole.
    _, heads = await snapshots.heads(pipeline, sessions)
    tailed = [session for session, head in zip(sessions, heads, strict=True) if head.version]
    for session in tailed:
        with suppress(CorruptData):  # it stays where it is, and does not keep the others from going
            await restore.restore(pipeline, session)
    begin = Call(
        "move_begin",
        tuple,
        binding=await archive.new_binding(),
        sessions=list(sessions),
        idle=millis(idle),
        rested=dict.fromkeys(tailed, True),
    )
    binding, begun = await pipeline.run(begin)
    await archive.check(binding := binding.decode())
    versions = {session.decode(): int(version) for session, version in begun}
    found = await snapshots.read_many(pipeline, list(versions))
    await archive.write(binding, [(each.session, versions[each.session], each.for_archive()) for each in found])
    finishing = (
        Call(
            "move_finish",
            int,
            session=each.session,
            version=str(versions[each.session]),
            head=each.head,
            idle=millis(idle),
            runs=each.run_ids(),
        )
        for each in found
    )
    moved = sum(await asyncio.gather(*map(pipeline.run, finishing)))
    await settle(pipeline, [f"{session} {version} {version}" for session, version in versions.items()])
    return moved


async def settle(pipeline: Pipeline, moves: Sequence[str]) -> int:
    """Delete the rows of these versions that no session needs. Returns how many."""
    deleted = 0
    for group in snapshots.in_groups(moves):
        binding, kept = await pipeline.run(Call("move_settle", tuple, moves=list(group)))
        spare = [
            (session, int(first), int(last), int(keep))
            for (session, first, last), keep in zip(map(str.split, group), kept, strict=True)
        ]
        deleted += await snapshots.archive_of(pipeline).delete(binding.decode(), spare)
        await pipeline.run(
            Call("move_settle", tuple, moves=list(group), done=[keep and keep.decode() for keep in kept])
        )
    return deleted


def _texts(reply: list[bytes]) -> list[str]:
    return [each.decode() for each in reply]
