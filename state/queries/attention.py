"""Lists of what waits for a person: parked steps, uncertain calls and requests for approval. Longest wait first."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeVar

from perdure.state.common import handlers
from perdure.state.common.paging import Page, Paging, check_cursor, page_of
from perdure.state.model import views
from perdure.state.model.events import from_millis
from perdure.state.model.views import Approval, RunInfo, StepInfo
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

T = TypeVar("T")

_STEPS_PER_CALL = 200


@dataclass(frozen=True)
class ParkedGroup:
    """The steps of one tool, or one agent's model requests, that were parked for one cause."""

    id: str
    cause: str
    agent: str | None
    name: str
    count: int
    since: datetime
    latest: StepInfo | None


async def steps(
    pipeline: Pipeline,
    status: Literal["parked", "uncertain"],
    paging: Paging,
    *,
    group: str | None = None,
    cause: str | None = None,
    matches: Callable[[RunInfo, StepInfo], bool] = lambda run, step: True,
) -> Page[StepInfo]:
    def pick(reply: list[Any]) -> dict[str, StepInfo]:
        run = views.run_info(reply)
        return {f"{s.run_id}:{s.step}": s for s in run.steps if s.status == status and matches(run, s)}

    return await _page(pipeline, paging, pick, index=status, group=group, cause=cause)


async def approvals(pipeline: Pipeline, paging: Paging) -> Page[Approval]:
    def pick(reply: list[Any]) -> dict[str, Approval]:
        return {approval.id.rpartition(":")[0]: approval for approval in views.approvals(reply)}

    return await _page(pipeline, paging, pick, index="approvals")


async def groups(pipeline: Pipeline, paging: Paging) -> Page[ParkedGroup]:
    """Largest first."""
    every: list[Any] = await pipeline.run(Call("read_groups", list))
    page = page_of(sorted(every, key=lambda group: (-group[1], group[0])), paging.limit, paging.cursor)
    runs = await pipeline.run(run_queries.runs([ref.decode().partition(":")[0] for *_, ref in page.items], inputs=True))
    latest = {f"{step.run_id}:{step.step}": step for run in runs for step in run.steps}
    found = []
    for id, count, since, ref in page.items:
        cause, _, handler = id.decode().partition(" ")
        _, agent, name = handlers.parse(handler)
        found.append(
            ParkedGroup(id.decode(), cause, agent, name, count, from_millis(float(since)), latest.get(ref.decode()))
        )
    return Page(found, page.cursor)


async def _page(
    pipeline: Pipeline, paging: Paging, pick: Callable[[list[Any]], dict[str, T]], **filters: str | None
) -> Page[T]:
    check_cursor(paging.cursor, r"[0-9]{14}:run_[0-9a-f]{20}:[0-9a-z.]{1,100}")
    found: dict[str, T] = {}
    after, deadline, scope = paging.cursor, time.monotonic() + paging.patience, paging.scope and paging.scope.fields()
    while True:
        limit = _STEPS_PER_CALL if paging.limit is None else min(paging.limit - len(found), _STEPS_PER_CALL)
        following, positions = await pipeline.run(
            Call("read_attention", tuple, after=after, limit=limit, scope=scope, **filters)
        )
        refs = [position.decode().partition(":")[2] for position in positions]
        ids = list(dict.fromkeys(ref.partition(":")[0] for ref in refs))
        replies: list[Any] = await pipeline.run(Call("read_runs", list, runs=ids, inputs=True)) if ids else []
        picked = {ref: item for reply in replies if reply for ref, item in pick(reply).items()}
        found |= {ref: picked[ref] for ref in refs if ref in picked}
        after = following.decode() or None
        if after is None or len(found) == paging.limit or time.monotonic() > deadline:
            return Page(list(found.values()), after)
