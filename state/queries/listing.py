"""Lists of runs, and batches."""

import math
import time
from dataclasses import dataclass
from typing import Any

from perdure.state.common import identifiers
from perdure.state.common.checks import millis
from perdure.state.common.scope import Scope, handlers_named
from perdure.state.model.views import RunInfo, Status, places_with
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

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


def batch(batch: str, offset: int) -> Call[tuple[BatchCounts, list[str]]]:
    """Its counts, and the next of its runs in the order in which they ended. `batch` is its name's hash."""

    def parse(reply: list[Any]) -> tuple[BatchCounts, list[str]]:
        return BatchCounts(reply[0], *(int(count or 0) for count in reply[1])), [run.decode() for run in reply[2]]

    return Call("read_batch", parse, batch=batch, offset=offset)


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
    filters = {
        "since": None if since is None else millis(since),
        "till": None if until is None else millis(until),
        "name": name,
        "handlers": name and handlers_named(name),
        "status": status and (status if status in _ENDED else "unfinished"),
        "places": dict.fromkeys(places_with(status), True) if status not in (None, "unfinished", *_ENDED) else None,
        "scope": scope and scope.fields(),
    }
    for field, text in (("batch", batch), ("session", session), ("owner", principal)):
        filters[field] = None if text is None else identifiers.opaque(text)
    before = cursor or (None if until is None else f"{max(millis(until), 0):014}")
    while True:
        following, positions = await pipeline.run(
            Call("read_list", tuple, before=before, limit=min(limit - len(found), _RUNS_PER_CALL), **filters)
        )
        infos = (
            await pipeline.run(run_queries.runs([at.decode().partition(":")[2] for at in positions]))
            if positions
            else []
        )
        found += [info for info in infos if status in (None, "unfinished", info.status)]
        before = following.decode() or None
        if before is None or len(found) == limit or time.monotonic() > deadline:
            return found, before
