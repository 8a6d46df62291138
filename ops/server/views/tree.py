"""A run's tree: its journal, its operations' children, and their steps that wait for a person."""

import asyncio
from collections import Counter
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import StringConstraints

from perdure.ops.admin import parked
from perdure.ops.server.caller import Caller, Reader
from perdure.ops.server.replies import Json
from perdure.ops.server.views import moments
from perdure.ops.server.views.lists import rows
from perdure.state.common import identifiers
from perdure.state.common.errors import InvalidInput
from perdure.state.model.events import from_millis
from perdure.state.model.usage import NANO
from perdure.state.queries import attention, surveys
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_STEPS_SHOWN, _MOST_CHILDREN = 20, 100_000
_FAILURES = ("failed", "cancelled", "held")

Operation = Annotated[str, StringConstraints(pattern=r"^[0-9a-z.]{1,100},[0-9]{1,6},[0-9]{1,6},[0-9]{1,2},[01]$")]
"""Its id, how many children it has, the offset and the size of the page, and 1 for only the failures."""


@router.get("/runs/{run_id}/timeline")
async def run_timeline(caller: Reader, run_id: str, after: str | None = None) -> Response:
    await caller.check_run(run_id)
    pipeline = await caller.service.pipelines.of_run(run_id)
    entries, last, more = await run_queries.run_journal_page(pipeline, run_id, after, moments.ENTRIES_PER_PAGE)
    return Json({"moments": moments.of(entries, with_tracebacks=not caller.token.scope), "last": last, "more": more})


@router.get("/runs/{run_id}/children")
async def list_children(
    caller: Reader, run_id: str, operation: Annotated[list[Operation], Query(max_length=100)]
) -> Response:
    if sum(int(each.split(",")[1]) for each in operation) > _MOST_CHILDREN:
        raise InvalidInput(f"Ask for at most {_MOST_CHILDREN:,} children at once.")
    await caller.check_run(run_id)
    pipeline = await caller.service.pipelines.of_run(run_id)
    return Json(await asyncio.gather(*(_children(caller, pipeline, run_id, each) for each in operation)))


@router.get("/runs/{run_id}/below")
async def below(caller: Reader, run_id: str) -> Response:
    """Some of its descendants' steps that wait for a person, the parked and uncertain ones first."""
    await caller.check_run(run_id)
    found = await caller.service.about(run_id, surveys.below(run_id))
    refs = [*sorted(set(found.held)), *sorted(found.asking)]
    steps = await attention.at(caller.service.pipelines, refs[:_STEPS_SHOWN])
    steps.sort(key=lambda step: refs.index(f"{step.run_id}:{step.step}"))
    return Json({"steps": caller.shown(steps), "held": found.all_held, "more": len(refs) > _STEPS_SHOWN})


@router.get("/runs/{run_id}/parked")
async def parked_in_tree(caller: Reader, run_id: str) -> Response:
    """What choosing this run would cover now."""
    await caller.check_run(run_id)
    steps = await parked.listed(caller.service, [run_id], {})
    until = max((step.since for step in steps), default=None)
    return Json({"count": len(steps), "until": until, "items": caller.shown(steps[:_STEPS_SHOWN])})


async def _children(caller: Caller, pipeline: Pipeline, run_id: str, operation: str) -> dict[str, Any]:
    step, *numbers = operation.split(",")
    total, offset, limit, only_failures = map(int, numbers)
    standings = await surveys.standings(pipeline, run_id, step, total)
    matching = [at for at, each in enumerate(standings) if not only_failures or each.state in _FAILURES]
    started = [at for at in matching if standings[at].state != "absent"]
    shown = {identifiers.child_run_id(run_id, step, at): at for at in started[offset : offset + limit]}
    found = await rows(caller, await pipeline.run(run_queries.runs(list(shown))) if shown else [])
    ended = max((each.ended for each in standings), default=0)
    return {
        "counts": dict(sorted(Counter(each.state for each in standings).items())),
        "usage": {
            "cost": sum(s.nano_dollars for s in standings) / NANO,
            "unpriced": sum(s.unpriced for s in standings),
        },
        "ended": from_millis(ended) if ended else None,
        "matching": len(started),
        "items": [row | {"index": shown[row["id"]]} for row in found],
    }
