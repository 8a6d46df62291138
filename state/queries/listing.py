"""Lists of runs, and batches."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from perdure.state.common.checks import millis
from perdure.state.common.scope import Scope, handlers_named
from perdure.state.model.views import RunInfo, Status, places_with
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline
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
def batch(batch: Hashed, offset: int) -> Call[BatchPage]: ...


class Stretch(NamedTuple):
    """A position is a time in 14 digits, ':' and an id."""

    positions: list[str]
    """Those that match."""
    last: str | None = None
    """The last one looked at, unless the list has ended."""

    def ids(self) -> list[str]:
        return [position.partition(":")[2] for position in self.positions]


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
) -> Call[Stretch]:
    """`status` is one of a run that has ended, or 'unfinished'. A run must have a step in one of the `places`."""


async def page(
    pipeline: Pipeline,
    *,
    limit: int,
    cursor: str | None = None,
    name: str | None = None,
    status: str | None = None,
    batch: str | None = None,
    session: str | None = None,
    principal: str | None = None,
    since: float | None = None,
    until: float | None = None,
    scope: Scope | None = None,
    patience: float = math.inf,
) -> tuple[list[RunInfo], str | None]:
    """Runs, newest first, and the cursor of the next page. After `patience` seconds of search, the page is short."""
    found: list[RunInfo] = []
    deadline = time.monotonic() + patience
    search = partial(
        _list, since=since, till=until, name=name, handlers=handlers_named(name) if name else None, scope=scope,
        status=status and (status if status in _ENDED else "unfinished"), batch=batch, session=session, owner=principal,
        places=dict.fromkeys(places_with(status), True) if status not in (None, "unfinished", *_ENDED) else None,
    )  # fmt: skip
    before = cursor or (None if until is None else f"{max(millis(until), 0):014}")
    while True:
        stretch = await pipeline.run(search(before=before, limit=min(limit - len(found), _RUNS_PER_CALL)))
        infos = await pipeline.run(run_queries.runs(stretch.ids())) if stretch.positions else []
        found += [info for info in infos if status in (None, "unfinished", info.status)]
        before = stretch.last
        if before is None or len(found) == limit or time.monotonic() > deadline:
            return found, before
