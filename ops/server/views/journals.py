"""A run's journal and a session's, a page at a time."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.ops.server.caller import Caller, Reader
from perdure.ops.server.files import attachment, within_reach
from perdure.ops.server.replies import Json
from perdure.ops.server.views import moments
from perdure.producers import session_files
from perdure.state.common import identifiers
from perdure.state.common.errors import NotFound
from perdure.state.model.events import Entry
from perdure.state.queries import listing
from perdure.state.queries import runs as run_queries

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_ENTRIES_PER_PAGE = 300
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
    """Without `after`, it starts with the earliest of the latest `runs`, and says whether there are `earlier` ones."""
    pipeline, start = await caller.service.pipelines.of_session(session), None
    async with within_reach(caller, session):
        await session_files.existing(caller.service, session)
        if after is None:
            latest, _ = await listing.page(caller.service.pipelines, limit=runs + 1, session=session)
            if latest[runs:]:
                start = (await pipeline.run(run_queries.journal_of(latest[runs - 1].id))).first
        since = f"({after}" if after else start or "-"
        entries, more = await run_queries.journal_page(pipeline, identifiers.opaque(session), since, _ENTRIES_PER_PAGE)
    last = entries[-1].id if entries else after
    return Json({"moments": _moments(caller, entries), "last": last, "more": more, "earlier": start is not None})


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


def _moments(caller: Caller, entries: list[Entry]) -> list[dict[str, object]]:
    return [moments.moment(entry, with_traceback=not caller.token.scope) for entry in entries]
