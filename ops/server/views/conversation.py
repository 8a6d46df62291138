"""A session's journal, from its latest runs on, and the files in it."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from perdure.ops.server.caller import SEARCH_SECONDS, Reader
from perdure.ops.server.files import attachment, within_reach
from perdure.ops.server.replies import Json
from perdure.ops.server.views import moments
from perdure.producers import session_files
from perdure.producers.service import Service
from perdure.state.common import identifiers
from perdure.state.common.errors import NotFound
from perdure.state.model.events import Entry, entry_order
from perdure.state.model.views import RunInfo
from perdure.state.queries import listing
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_RUNS_PER_PAGE, _MOST_OVERLAPPING = 100, 500

EntryId = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")]


@router.get("/conversation")
async def conversation(
    caller: Reader,
    session: str,
    after: EntryId = None,
    start: EntryId = None,
    runs: Annotated[int, Query(ge=1, le=100_000)] = 20,
) -> Response:
    """Without `after`, it starts before the latest `runs`. If that leaves any out, it gives a `start` to pass back."""
    service, opaque, unfinished = caller.service, identifiers.opaque(session), list[str]()
    pipeline = await service.pipelines.of_session(session)
    async with within_reach(caller, session):
        # An erased session's id may be in use again, and the two must not read as one.
        if after and not await run_queries.entry(pipeline, opaque, after):
            raise NotFound("What was shown of this session has been deleted.")
        if after is None:
            _, (first, unfinished) = await asyncio.gather(
                session_files.existing(service, session), _window(service, session, runs)
            )
            start = first and (await pipeline.run(run_queries.journal_of(first))).first
        since = f"({after}" if after else start or "-"
        entries, more = await run_queries.journal_page(pipeline, opaque, since, moments.ENTRIES_PER_PAGE)
        named = [*unfinished, *(entry.run for entry in entries if identifiers.is_run_id(entry.run))]
        earlier = await _inputs_before(pipeline, start, list(dict.fromkeys(named))) if start and named else []
    shown = moments.of([*earlier, *entries], with_tracebacks=not caller.token.scope)
    await _add_reasons(pipeline, shown)
    return Json({"moments": shown, "last": entries[-1].id if entries else after, "more": more, "start": start})


@router.get("/attachment")
async def download_attachment(
    caller: Reader, session: str, number: Annotated[int, Query(ge=0)], entry: EntryId = None
) -> Response:
    pipeline = await caller.service.pipelines.of_session(session)
    async with within_reach(caller, session):
        entries, _ = await run_queries.journal_page(pipeline, identifiers.opaque(session), entry or "-", 1)
    for file in [file for each in entries if each.id == entry for file in moments.files_of(each)][number:]:
        return attachment(file.data, file.name or "file")
    raise NotFound("The session has no such file.")


async def _window(service: Service, session: str, wanted: int) -> tuple[str | None, list[str]]:
    """The run to start with, unless it is the session's first, and the unfinished runs, oldest first."""
    if (first := await _earliest_of_latest(service, session, wanted)) is None:
        return None, []
    unfinished, _ = await listing.page(
        service.pipelines, limit=_RUNS_PER_PAGE, session=session, status="unfinished", patience=SEARCH_SECONDS
    )
    begun = [run for run in unfinished if any(step.attempts or step.step != "1" for step in run.steps)]
    return min([first, *begun], key=lambda run: run.accepted).id, [run.id for run in reversed(unfinished)]


async def _earliest_of_latest(service: Service, session: str, wanted: int) -> RunInfo | None:
    """It goes further back until the run before had ended by then. None if it comes to the session's first."""
    first: RunInfo | None = None
    shown, cursor = 0, None
    while True:
        limit = _RUNS_PER_PAGE if cursor else min(wanted + 1, _RUNS_PER_PAGE)
        page, cursor = await listing.page(service.pipelines, limit=limit, session=session, cursor=cursor)
        for run in page:
            is_before = first is not None and run.ended is not None and run.ended <= first.accepted
            if shown >= wanted and (is_before or shown >= wanted + _MOST_OVERLAPPING):
                return first
            first, shown = run, shown + 1
        if cursor is None:
            return None


async def _inputs_before(pipeline: Pipeline, start: str, runs: list[str]) -> list[Entry]:
    """A run that was delayed or retried comes long after its input."""
    records = [stored.record for stored in await pipeline.run(run_queries.stored(runs, only={}))]
    earlier = [record for record in records if entry_order(record["first"]) < entry_order(start)]
    pages = await asyncio.gather(*(run_queries.journal_page(pipeline, r["session"], r["first"], 1) for r in earlier))
    return [entry for entries, _ in pages for entry in entries]


async def _add_reasons(pipeline: Pipeline, shown: list[dict[str, Any]]) -> None:
    """The journal does not say why a run stopped."""
    stopped = {each["run"]: each for each in shown if each["type"] == "ended" and each["status"] != "done"}
    for run in await pipeline.run(run_queries.runs(list(stopped))) if stopped else ():
        stopped[run.id]["why"] = run.error
