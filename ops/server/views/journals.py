"""A run's journal and a session's, a page at a time."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from perdure.ops.server.caller import Caller, Reader
from perdure.ops.server.files import attachment, within_reach
from perdure.ops.server.replies import Json
from perdure.ops.server.views import moments
from perdure.producers import session_files
from perdure.state.common import identifiers
from perdure.state.common.errors import NotFound
from perdure.state.model.events import Entry
from perdure.state.model.views import RunInfo
from perdure.state.queries import listing
from perdure.state.queries import runs as run_queries

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_ENTRIES_PER_PAGE, _RUNS_PER_PAGE, _MOST_OVERLAPPING = 300, 100, 500
_ENTRY = r"^[0-9]{1,18}-[0-9]{1,18}$"


@router.get("/runs/{run_id}/timeline")
async def run_timeline(caller: Reader, run_id: str, after: str | None = None) -> Response:
    await caller.check_run(run_id)
    pipeline = await caller.service.pipelines.of_run(run_id)
    entries, last, more = await run_queries.run_journal_page(pipeline, run_id, after, _ENTRIES_PER_PAGE)
    return Json({"moments": _moments(caller, entries), "last": last, "more": more})


@router.get("/conversation")
async def conversation(
    caller: Reader,
    session: str,
    after: Annotated[str | None, Query(pattern=_ENTRY)] = None,
    runs: Annotated[int, Query(ge=1, le=100_000)] = 20,
) -> Response:
    """Without `after`, it starts before the latest `runs`, and says whether there are `earlier` ones."""
    pipeline, opaque, start = await caller.service.pipelines.of_session(session), identifiers.opaque(session), None
    async with within_reach(caller, session):
        # An erased session's id may be in use again, and the two must not read as one.
        if after and not await run_queries.entry(pipeline, opaque, after):
            raise NotFound("What was shown of this session has been deleted.")
        if after is None:
            _, first = await asyncio.gather(
                session_files.existing(caller.service, session), _first_shown(caller, session, runs)
            )
            start = first and (await pipeline.run(run_queries.journal_of(first))).first
        since = f"({after}" if after else start or "-"
        entries, more = await run_queries.journal_page(pipeline, opaque, since, _ENTRIES_PER_PAGE)
    shown = _moments(caller, entries)
    # The journal does not say why a run stopped.
    if stopped := [each for each in shown if each["type"] == "ended" and each["status"] != "done"]:
        errors = {run.id: run.error for run in await pipeline.run(run_queries.runs([each["run"] for each in stopped]))}
        for each in {each["run"]: each for each in stopped}.values():
            each["why"] = errors.get(each["run"])
    last = entries[-1].id if entries else after
    return Json({"moments": shown, "last": last, "more": more, "earlier": start is not None})


async def _first_shown(caller: Caller, session: str, wanted: int) -> str | None:
    """The run to start with, unless it is the session's first. The run before it had ended by then."""
    first: RunInfo | None = None
    shown, cursor = 0, None
    while True:
        limit = _RUNS_PER_PAGE if cursor else min(wanted + 1, _RUNS_PER_PAGE)
        page, cursor = await listing.page(caller.service.pipelines, limit=limit, session=session, cursor=cursor)
        for run in page:
            is_before = first is not None and run.ended is not None and run.ended <= first.accepted
            if first and shown >= wanted and (is_before or shown >= wanted + _MOST_OVERLAPPING):
                return first.id
            first, shown = run, shown + 1
        if cursor is None:
            return None


@router.get("/attachment")
async def download_attachment(
    caller: Reader, session: str, entry: Annotated[str, Query(pattern=_ENTRY)], number: Annotated[int, Query(ge=0)]
) -> Response:
    pipeline = await caller.service.pipelines.of_session(session)
    async with within_reach(caller, session):
        entries, _ = await run_queries.journal_page(pipeline, identifiers.opaque(session), entry, 1)
    for file in [file for each in entries if each.id == entry for file in moments.files_of(each)][number:]:
        return attachment(file.data, file.name or "file")
    raise NotFound("The session has no such file.")


def _moments(caller: Caller, entries: list[Entry]) -> list[dict[str, Any]]:
    return [moments.moment(entry, with_traceback=not caller.token.scope) for entry in entries]
