"""Lists of runs, and batches."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import NamedTuple

from perdure.state.common.checks import millis
from perdure.state.common.scope import Scope, handlers_named
from perdure.state.model.views import RunInfo, Status, places_with
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Hashed, Seconds

_ENDED = (Status.DONE, Status.FAILED, Status.CANCELLED)
_RUNS_PER_CALL = 200


@dataclass(frozen=True)
class BatchCounts:
    total: int
    done: int
    failed: int
    cancelled: int

    @property
    def unfinished(self) -> int:
        return self.total - self.done - self.failed - self.cancelled


class BatchPage(NamedTuple):
    counts: BatchCounts
    ended: list[str]
    """The next of its runs, in the order in which they ended."""


@script("queries.batch")
def _batch(batch: Hashed, offset: int) -> Call[BatchPage]: ...


async def batch(pipelines: Pipelines, name: str, offsets: Sequence[int]) -> tuple[BatchCounts, list[list[str]]]:
    """Its counts, and for each partition the runs that ended after so many others."""
    pages = await asyncio.gather(*(each.run(_batch(name, offsets[each.partition])) for each in pipelines))
    counts = map(sum, zip(*(astuple(page.counts) for page in pages), strict=True))
    return BatchCounts(*counts), [page.ended for page in pages]


class Stretch(NamedTuple):
    """A position is a time in 14 digits, ':' and an id."""

    positions: list[str]
    """Those that match."""
    last: str | None = None
    """The last one looked at, unless the list has ended."""


class Merged(NamedTuple):
    ids: list[str]
    by_partition: dict[Pipeline, list[str]]
    last: str | None


async def merged(pipelines: Sequence[Pipeline], search: Call[Stretch], limit: int, *, newest_first: bool) -> Merged:
    """The partitions' stretches as one. It ends where the shortest does, since that one may have more."""
    stretches = await asyncio.gather(*(pipeline.run(search) for pipeline in pipelines))
    ends = [stretch.last for stretch in stretches if stretch.last is not None]
    last = (max if newest_first else min)(ends, default=None)
    found = {at: each for each, stretch in zip(pipelines, stretches, strict=True) for at in stretch.positions}
    known = list(found)
    if len(pipelines) > 1:  # a session's own order also holds within one millisecond
        known = [at for at in known if last is None or (at >= last if newest_first else at <= last)]
        known.sort(reverse=newest_first)
    if len(known) > limit:
        known, last = known[:limit], known[limit - 1]
    by_partition: dict[Pipeline, list[str]] = {}
    for at in known:
        by_partition.setdefault(found[at], []).append(at.partition(":")[2])
    return Merged([at.partition(":")[2] for at in known], by_partition, last)


@script("queries.list")
def _list(
    *,
    limit: int,
    before: str | None,
    name: str | None,
    handlers: dict[str, bool] | None,
    status: str | None,
    places: dict[str, bool] | None,
    scope: Scope | None,
    since: Seconds | None = None,
    till: Seconds | None = None,
    batch: Hashed | None = None,
    session: Hashed | None = None,
    owner: Hashed | None = None,
    tenant: Hashed | None = None,
    key: Hashed | None = None,
    labels: Sequence[str] = (),
    parent: str | None = None,
    top: bool = False,
) -> Call[Stretch]:
    """`status` is one of a run that has ended, or 'unfinished'. A run must have a step in one of the `places`."""


async def page(
    pipelines: Pipelines,
    *,
    limit: int,
    cursor: str | None = None,
    name: str | None = None,
    status: str | None = None,
    batch: str | None = None,
    session: str | None = None,
    principal: str | None = None,
    tenant: str | None = None,
    key: str | None = None,
    labels: Sequence[str] = (),
    parent: str | None = None,
    top: bool = False,
    since: float | None = None,
    until: float | None = None,
    scope: Scope | None = None,
    patience: float = math.inf,
) -> tuple[list[RunInfo], str | None]:
    """Runs, newest first, and the cursor of the next page. After `patience` seconds of search, the page is short.

    `labels` are hashes. With `top`, there are no children among them.
    """
    found: list[RunInfo] = []
    deadline = time.monotonic() + patience
    search = partial(
        _list, since=since, till=until, name=name, handlers=handlers_named(name) if name else None, scope=scope,
        status=status and (status if status in _ENDED else "unfinished"), batch=batch, session=session, owner=principal,
        tenant=tenant, key=key, labels=labels, parent=parent, top=top,
        places=dict.fromkeys(places_with(status), True) if status not in (None, "unfinished", *_ENDED) else None,
    )  # fmt: skip
    before = cursor or (None if until is None else f"{max(millis(until), 0):014}")
    searched = list(pipelines) if session is None else [await pipelines.of_session(session)]
    while True:
        wanted = min(limit - len(found), _RUNS_PER_CALL)
        stretch = await merged(searched, search(before=before, limit=wanted), wanted, newest_first=True)
        pages = await asyncio.gather(*(each.run(run_queries.runs(ids)) for each, ids in stretch.by_partition.items()))
        infos = {info.id: info for page in pages for info in page if status in (None, "unfinished", info.status)}
        # The script cannot tell whether an archived run is a child.
        found += [i for i in map(infos.get, stretch.ids) if i and not (top and i.parent_id and not i.detached)]
        before = stretch.last
        if before is None or len(found) == limit or time.monotonic() > deadline:
            return found, before
