"""Lists of what waits for a person: parked steps, uncertain calls, approvals and questions. Longest wait first."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

from perdure.state.common import handlers
from perdure.state.common.paging import Page, Paging, check_cursor, page_of
from perdure.state.common.scope import Scope
from perdure.state.model import views
from perdure.state.model.events import from_millis, to_millis
from perdure.state.model.questions import Question
from perdure.state.model.views import Approval, RunInfo, StepInfo, StoredRun
from perdure.state.queries import runs as run_queries
from perdure.state.queries.listing import Stretch, merged
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Hashed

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
    until: datetime
    """When its latest step parked. With this and `count` as `expect`, an action covers exactly these steps."""


class StoredGroup(NamedTuple):
    id: str
    """Its cause and its handler, with a space between them."""
    size: int
    since: int
    latest: str
    """Its latest step, as RUN:STEP."""
    latest_at: int


@script("queries.groups")
def _groups() -> Call[list[StoredGroup]]: ...


@script("queries.attention")
def _attention(
    *,
    index: str,
    limit: int,
    after: str | None,
    scope: Scope | None,
    group: str | None = None,
    cause: str | None = None,
    latest: int | None = None,
    session: Hashed | None = None,
) -> Call[Stretch]:
    """`index` is 'parked', 'uncertain', 'approvals' or 'questions'. Only parked steps have a `group` and a `cause`,
    and only questions a `session`. It ends at the time `latest`."""


async def steps(
    pipelines: Pipelines,
    status: Literal["parked", "uncertain"],
    paging: Paging,
    *,
    group: str | None = None,
    cause: str | None = None,
    until: datetime | None = None,
    matches: Callable[[RunInfo, StepInfo], bool] = lambda run, step: True,
) -> Page[StepInfo]:
    def pick(reply: StoredRun) -> dict[str, StepInfo]:
        run = views.run_info(reply)
        return {f"{s.run_id}:{s.step}": s for s in run.steps if s.status == status and matches(run, s)}

    latest = until and to_millis(until)
    return await _page(pipelines, paging, pick, index=status, group=group, cause=cause, latest=latest)


async def at(pipelines: Pipelines, refs: list[str]) -> list[StepInfo]:
    """Those of these steps, as RUN:STEP, that are unfinished."""
    runs = list({ref.partition(":")[0] for ref in refs})
    homes = dict(zip(runs, await asyncio.gather(*map(pipelines.of_run, runs)), strict=True))
    by_partition: dict[Pipeline, list[str]] = {}
    for ref in refs:
        by_partition.setdefault(homes[ref.partition(":")[0]], []).append(ref)
    return await _steps_of(by_partition)


async def of_tree(pipeline: Pipeline, run_id: str) -> tuple[RunInfo, list[StepInfo]]:
    """A run, and its steps with all those of its descendants that need a person."""
    run, _ = await pipeline.run(run_queries.run(run_id, inputs=True))
    top = run.joined_id or run.id
    own = [step for step in run.steps if step.run_id == top]
    refs = await run_queries.index(pipeline, "attention", of=top) if len(own) < len(run.steps) else []
    return run, own + await _steps_of({pipeline: refs})


async def approvals(pipelines: Pipelines, paging: Paging) -> Page[Approval]:
    def pick(reply: StoredRun) -> dict[str, Approval]:
        return {approval.id.rpartition(":")[0]: approval for approval in views.approvals(reply)}

    return await _page(pipelines, paging, pick, index="approvals")


async def questions(pipelines: Pipelines, paging: Paging, session: str | None) -> Page[Question]:
    def pick(reply: StoredRun) -> dict[str, Question]:
        return {question.id.rpartition(":")[0]: question for question in views.open_questions(reply)}

    return await _page(pipelines, paging, pick, index="questions", session=session)


async def groups(pipelines: Pipelines, paging: Paging) -> Page[ParkedGroup]:
    """Largest first."""
    every, homes = dict[str, StoredGroup](), dict[str, Pipeline]()
    for pipeline, own in zip(pipelines, await pipelines.run_everywhere(_groups()), strict=True):
        for group in own:
            homes[group.latest] = pipeline
            if other := every.get(group.id):
                later = max(group, other, key=lambda each: each.latest_at)
                group = later._replace(size=group.size + other.size, since=min(group.since, other.since))
            every[group.id] = group
    page = page_of(sorted(every.values(), key=lambda group: (-group.size, group.id)), paging.limit, paging.cursor)
    refs: dict[Pipeline, list[str]] = {}
    for group in page.items:
        refs.setdefault(homes[group.latest], []).append(group.latest)
    runs = map(views.run_info, await _runs_of(refs))
    latest = {f"{step.run_id}:{step.step}": step for run in runs for step in run.steps}
    found = []
    for group in page.items:
        cause, _, handler = group.id.partition(" ")
        _, agent, name = handlers.parse(handler)
        since, until = from_millis(group.since), from_millis(group.latest_at)
        found.append(ParkedGroup(group.id, cause, agent, name, group.size, since, latest.get(group.latest), until))
    return Page(found, page.cursor)


async def _steps_of(refs: dict[Pipeline, list[str]]) -> list[StepInfo]:
    found = []
    for pipeline, own in refs.items():
        for first in range(0, len(own), _STEPS_PER_CALL):
            found += await _runs_of({pipeline: own[first : first + _STEPS_PER_CALL]})
    return [step for run in found for step in views.run_info(run).steps]


async def _runs_of(refs: dict[Pipeline, list[str]]) -> list[StoredRun]:
    """The runs of these steps, each with only those."""
    reads = []
    for pipeline, own in refs.items():
        only: dict[str, list[str]] = {}
        for run, _, step in (ref.partition(":") for ref in own):
            only.setdefault(run, []).append(step)
        reads.append(pipeline.run(run_queries.stored(list(only), inputs=True, only=only)))
    return [run for runs in await asyncio.gather(*reads) for run in runs]


async def _page(
    pipelines: Pipelines, paging: Paging, pick: Callable[[StoredRun], dict[str, T]], **filters: Any
) -> Page[T]:
    check_cursor(paging.cursor, r"[0-9]{14}:run_[0-9a-f]{20}:[0-9a-z.]{1,100}")
    found: dict[str, T] = {}
    after, deadline = paging.cursor, time.monotonic() + paging.patience
    while True:
        limit = _STEPS_PER_CALL if paging.limit is None else min(paging.limit - len(found), _STEPS_PER_CALL)
        search = _attention(after=after, limit=limit, scope=paging.scope, **filters)
        refs, by_partition, after = await merged(list(pipelines), search, limit, newest_first=False)
        picked = {ref: item for run in await _runs_of(by_partition) for ref, item in pick(run).items()}
        found |= {ref: picked[ref] for ref in refs if ref in picked}
        if after is None or len(found) == paging.limit or time.monotonic() > deadline:
            return Page(list(found.values()), after)
