"""Bring sessions back from the archive."""

import asyncio
import time
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from perdure.state.common.errors import ArchiveUnavailable, CorruptData
from perdure.state.lifecycle import writes
from perdure.state.model.snapshot import Snapshot, Write
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script
from perdure.state.sql.archive import ARCHIVE_VARIABLE

WORKERS_PATIENCE = 10.0


async def restore_all(pipeline: Pipeline, sessions: Sequence[str]) -> None:
    """A process that has no archive's URL asks the workers."""
    if pipeline.store.archive is not None:
        await asyncio.gather(*(restore(pipeline, session) for session in sessions))
        return
    deadline, pause = time.monotonic() + WORKERS_PATIENCE, 0.002
    while await pipeline.run(request_restore(sessions)):
        if time.monotonic() > deadline:
            raise ArchiveUnavailable(
                f"The session is archived, and no worker brought it back. Set {ARCHIVE_VARIABLE} here, "
                "or start a worker that has it and can reach the archive."
            )
        await asyncio.sleep(pause := min(pause * 1.5, 0.25))


@script("lifecycle.request_restore")
def request_restore(sessions: Sequence[str], *, later: bool = False) -> Call[int]:
    """Returns how many are still archived. `later` says that they could not be restored, so others go first."""


@script("lifecycle.wanted")
def wanted() -> Call[list[str]]: ...


@script("lifecycle.restore")
def _restore(
    session: str, *, version: str, page: list[Write], offset: int, is_last: bool
) -> Call[Literal["ok", "changed", "again"]]:
    """'changed': it is back, erased, or archived anew. 'again': the pages before are gone."""


async def restore(pipeline: Pipeline, session: str) -> None:
    tried = None
    while True:
        binding, (head,) = await snapshots.heads(pipeline, [session])
        if head.version is None:
            return
        try:
            snapshot = Snapshot.from_archive(
                session, await snapshots.archive_of(pipeline).read(binding, session, head.version)
            )
        except CorruptData:
            # Its rows may have gone because someone else restored it.
            if tried == head.version:
                raise
            tried = head.version
            continue
        unlisted = ((b"HDEL", b"archived_runs", run.encode()) for run in snapshot.run_ids())
        for page, offset, is_last in writes.pages(chain(snapshot.writes(journal=f"staged:{session}"), unlisted)):
            call = _restore(session, version=str(head.version), page=page, offset=offset, is_last=is_last)
            if await pipeline.run(call) != "ok":
                break
        else:
            return
