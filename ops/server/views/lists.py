"""Lists of runs: by filters, and by whatever was pasted."""

import asyncio
import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Response

from perdure.ops.server.caller import SEARCH_SECONDS, Caller, Cursor, Reader
from perdure.ops.server.replies import Json
from perdure.ops.server.runs import own_key
from perdure.producers import batches, session_files, submissions
from perdure.producers.batches import RunFilter, RunPage
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.model.views import RunInfo, Status
from perdure.state.queries import runs as run_queries

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_PAGE, _MATCHES = 50, 10
_CHILDREN_EACH, _CHILDREN_IN_ALL = 10, 100
_SEARCHED = ("key", "session", "principal", "label", "tenant", "batch")
# What a copy from a log, a chat or a spreadsheet brings with it.
_BLANK = " \t\r\n\xa0\u200b\u200e\u200f\u2060\ufeff"
_WRAPPING = _BLANK + "\"'`\u2018\u2019\u201c\u201d<>()[],;."


@router.get("/runs")
async def list_runs(
    caller: Reader,
    status: str | None = None,
    agent: str | None = None,
    session: str | None = None,
    principal: str | None = None,
    tenant: str | None = None,
    batch: str | None = None,
    key: str | None = None,
    label: str | None = None,
    parent: str | None = None,
    since: datetime | None = None,
    children: bool = True,
    cursor: Cursor = None,
) -> Response:
    filters = RunFilter(status=status, agent=agent, session=session, principal=principal, tenant=tenant, batch=batch)
    filters |= RunFilter(key=own_key(caller, key), parent=parent, since=since, cursor=cursor, limit=_PAGE)
    filters["labels"] = submissions.parse_labels([label] if label else ())
    page = await _page(caller, filters, top=not (children or parent))
    # A child has none of these of its own, so it is found through its parent.
    runs = await _with_descendants(caller, page.runs) if children and (session or batch or key or label) else page.runs
    return Json({"items": await rows(caller, runs), "cursor": page.cursor})


@router.get("/search")
async def search(caller: Reader, q: Annotated[str, Query(max_length=2000)]) -> Response:
    """What the text is the id, key, session, principal, label, tenant or batch of. It is tried as it is, then bare."""
    named = await _named_run(caller, q)
    for text in dict.fromkeys(filter(None, (q, q.strip(_BLANK), q.strip(_WRAPPING)))):
        is_session, *found = await asyncio.gather(
            _is_session(caller, text), *(_by(caller, by, text) for by in _SEARCHED)
        )
        matches = {by: match for by, match in zip(_SEARCHED, found, strict=True) if match}
        if "principal" in matches and matches["principal"] == matches.get("tenant"):
            del matches["tenant"]  # a run that names no tenant is its principal's
        if text == named:
            is_session = False  # it is that run's own
            matches.pop("session", None)
        if matches or is_session:
            return Json({"run": named, "session": text if is_session else None, "matches": matches})
    return Json({"run": named, "session": None, "matches": {}})


async def _page(caller: Caller, filters: RunFilter, *, top: bool = False) -> RunPage:
    return await batches.page(caller.service, filters, caller.token.scope, SEARCH_SECONDS, top=top)


async def _with_descendants(caller: Caller, runs: list[RunInfo]) -> list[RunInfo]:
    """Each is followed by its latest children."""
    below: dict[str, list[RunInfo]] = {}
    level, listed, room = runs, {run.id for run in runs}, _CHILDREN_IN_ALL
    while level and room > 0:
        pages = await asyncio.gather(*(_page(caller, {"parent": run.id, "limit": _CHILDREN_EACH}) for run in level))
        for run, page in zip(level, pages, strict=True):
            below[run.id] = [child for child in page.runs if child.id not in listed][:room]
            room -= len(below[run.id])
        level = [child for run in level for child in below[run.id]]

    def family(run: RunInfo) -> list[RunInfo]:
        return [run, *(each for child in below.get(run.id, ()) for each in family(child))]

    return [each for run in runs for each in family(run)]


async def rows(caller: Caller, runs: list[RunInfo]) -> list[dict[str, Any]]:
    return [_row(await caller.view(run)) for run in runs]


def _row(run: RunInfo) -> dict[str, Any]:
    held = (step.error for step in run.steps if step.status == run.status in (Status.PARKED, Status.UNCERTAIN))
    kept = ("id", "status", "kind", "name", "session_id", "parent_id", "usage", "accepted", "ended", "stopping")
    return {name: getattr(run, name) for name in kept} | {"why": next(held, run.waits_for or run.error)}


async def _named_run(caller: Caller, text: str) -> str | None:
    """A step's id, an idempotency key, an address and a line of a log each have a run's id in them."""
    if named := re.search(r"run_[0-9a-f]{20}(?![0-9a-f])", text.lower()):
        with suppress(NotFound):
            await caller.check_run(named[0])
            await caller.service.about(named[0], run_queries.journal_of(named[0]))
            return named[0]
    return None


async def _is_session(caller: Caller, text: str) -> bool:
    """A fork has no run at first."""
    with suppress(NotFound, InvalidInput):
        await caller.check_session(text)
        return bool(await session_files.existing(caller.service, text))
    return False


async def _by(caller: Caller, by: str, text: str) -> dict[str, Any] | None:
    with suppress(InvalidInput):  # it cannot be one of these
        if by == "label":
            text = text if "=" in text else re.sub(r"\s*:\s*", "=", text, count=1)
            filters = RunFilter(labels=submissions.parse_labels([text]))
        else:
            filters = cast(RunFilter, {by: own_key(caller, text) if by == "key" else text})
        page = await _page(caller, filters | RunFilter(limit=_MATCHES))
        if page.runs:
            return {"value": text, "items": await rows(caller, page.runs), "more": page.cursor is not None}
    return None
