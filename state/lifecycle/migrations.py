"""Steps from one stored format to the next. Only `perdure migrate` takes one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perdure.state.lifecycle import restore
from perdure.state.lifecycle.archiver import Progress
from perdure.state.model.snapshot import Snapshot, Write
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

Step = Callable[[Snapshot], Iterable[Write]]

STEPS: Mapping[int, Step] = {}
"""By the format that each leads to. Format 1 is the first."""


@dataclass(frozen=True)
class Migrated:
    before: int
    after: int
    sessions: int
    indexed: int = 0
    """The runs that searches by tenant or parent did not find before."""


class Migration(NamedTuple):
    format: int
    """The namespace's."""
    is_unchanged: bool
    """The session was still as it had been read, and so was migrated."""


@script("lifecycle.migrate")
def _migrate(
    stage: Literal["ask", "begin", "session", "finish"],
    *,
    format: int | None = None,
    session: str | None = None,
    head: str | None = None,
    page: list[Write] | None = None,
) -> Call[Migration]:
    """After 'begin' sessions may need the format, and after 'finish' all do. `page` was made from the entry `head`."""


class Reindexed(NamedTuple):
    added: int
    last: str | None
    """Unless that was the end."""


@script("lifecycle.reindex")
def _reindex(after: str | None) -> Call[Reindexed]: ...


async def migrate(pipelines: Pipelines, progress: Progress) -> Migrated:
    """A session changes in one script, and is marked by it. So a second run goes on with those that are left."""
    formats = [each.format for each in await pipelines.run_everywhere(_migrate("ask"))]
    before = format = min(formats)
    changed, indexed = 0, sum([await _index_runs(pipeline) for pipeline in pipelines])
    while step := STEPS.get(format + 1):
        format += 1
        behind = [pipeline for pipeline in pipelines if formats[pipeline.partition] < format]
        for pipeline in behind:
            await pipeline.run(_migrate("begin", format=format))
            while left := await _left(pipeline, format):
                for number, session in enumerate(left, 1):
                    changed += await _migrate_session(pipeline, session, format, step)
                    progress(number, len(left))
        # An older version may go on working until every partition is ready.
        for pipeline in behind:
            await pipeline.run(_migrate("finish", format=format))
    return Migrated(before, format, changed, indexed)


async def _index_runs(pipeline: Pipeline) -> int:
    """The first release ignores these lists, so they are no new format."""
    total, last = await pipeline.run(_reindex(None))
    while last is not None:
        added, last = await pipeline.run(_reindex(last))
        total += added
    return total


async def _left(pipeline: Pipeline, format: int) -> list[str]:
    sessions = await run_queries.index(pipeline, "sessions")
    _, heads = await snapshots.heads(pipeline, sessions)
    return [session for session, head in zip(sessions, heads, strict=True) if head.format < format]


async def _migrate_session(pipeline: Pipeline, session: str, format: int, step: Step) -> bool:
    await restore.restore_all(pipeline, [session])
    snapshot = await snapshots.read(pipeline, session)
    call = _migrate("session", format=format, session=session, head=snapshot.head, page=list(step(snapshot)))
    return (await pipeline.run(call)).is_unchanged
