"""Steps from one stored format to the next. Only `perdure migrate` takes one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from perdure.state.lifecycle import restore, writes
from perdure.state.lifecycle.archiver import Progress
from perdure.state.model.snapshot import Snapshot, Write
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

Step = Callable[[Snapshot], Iterable[Write]]

STEPS: Mapping[int, Step] = {}
"""By the format that each leads to. Format 1 is the first."""


@dataclass(frozen=True)
class Migrated:
    before: int
    after: int
    sessions: int


async def migrate(pipeline: Pipeline, progress: Progress) -> Migrated:
    """A session changes in one script, and is marked by it. So a second run goes on with those that are left."""
    before = format = int((await pipeline.run(Call("migrate", list)))[0])
    changed = 0
    while step := STEPS.get(format + 1):
        format += 1
        await pipeline.run(Call("migrate", list, format=format, begin=True))
        while left := await _left(pipeline, format):
            for number, session in enumerate(left, 1):
                changed += await _migrate_session(pipeline, session, format, step)
                progress(number, len(left))
        await pipeline.run(Call("migrate", list, format=format, finish=True))
    return Migrated(before, format, changed)


async def _left(pipeline: Pipeline, format: int) -> list[str]:
    left: list[str] = []
    for group in snapshots.in_groups(await run_queries.index(pipeline, "sessions")):
        _, heads = await snapshots.heads(pipeline, group)
        left += [session for session, head in zip(group, heads, strict=True) if head.format < format]
    return left


async def _migrate_session(pipeline: Pipeline, session: str, format: int, step: Step) -> bool:
    await restore.restore_all(pipeline, [session])
    snapshot = await snapshots.read(pipeline, session)
    call = writes.writing("migrate", list(step(snapshot)), format=format, session=session, head=snapshot.head)
    reply: list[Any] = await pipeline.run(call)
    return bool(reply[2])
