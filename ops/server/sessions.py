"""Routes for sessions."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from perdure.ops.server import bodies, streams
from perdure.ops.server.caller import Cursor, Limit, Producer, Reader
from perdure.ops.server.replies import Forbidden, Json
from perdure.ops.server.runs import Key
from perdure.producers import action_log, feeds, session_files
from perdure.producers.session_service import SessionService
from perdure.state.common import identifiers
from perdure.state.common.paging import Page, page_of
from perdure.state.model.exchanges import Message
from perdure.state.model.usage import Usage
from perdure.state.queries import sessions


class _AnyText(PathConvertor):
    """A session's id may hold slashes and line breaks."""

    regex = r"[\s\S]*"


register_url_convertor("any_text", _AnyText())
PREFIX = "/v1/sessions/{session_id:any_text}"
router = APIRouter(prefix=PREFIX, tags=["sessions"])


@router.get("/messages", response_model=Page[Message])
async def read_messages(caller: Reader, session_id: str, limit: Limit = 200, cursor: Cursor = None) -> Response:
    """The conversation, oldest first, and then the prompts that wait for their turn."""
    try:
        messages = await SessionService(caller.service, session_id).messages()
    finally:
        await caller.check_session(session_id)  # after the read, so that it covers all that was read, and its errors
    return Json(page_of(messages, limit, cursor))


@router.get("/documents", response_model=Page[bodies.Document])
async def read_documents(
    caller: Reader,
    session_id: str,
    name: Annotated[str | None, Query(description="Only this one.")] = None,
    limit: Limit = 64,
    cursor: Cursor = None,
) -> Response:
    try:
        stored = await caller.service.about_session(session_id, sessions.documents(identifiers.opaque(session_id)))
    finally:
        await caller.check_session(session_id)
    found = [bodies.Document(n, doc.revision, doc.version, doc.value) for n, doc in stored.items() if name in (None, n)]
    return Json(page_of(found, limit, cursor))


@router.get("/usage", response_model=Usage)
async def read_usage(caller: Reader, session_id: str) -> Response:
    await caller.check_session(session_id)
    return Json(await SessionService(caller.service, session_id).usage())


@router.get("/events", **streams.DESCRIPTION)
async def stream_session(
    caller: Reader, request: Request, session_id: str, after: streams.After, follow: bool = True
) -> Response:
    """Server-sent events of all its runs. Unless `follow` is false, the stream does not end."""
    await caller.check_session(session_id)
    feed = feeds.SessionEvents(caller.service, session_id, after, follow, None)
    return await streams.respond(request, feed, partial(caller.check_session, session_id))


@router.post("/signals", response_model=bodies.Changed)
async def signal_session(caller: Producer, session_id: str, body: bodies.Signal, key: Key = None) -> Response:
    """Answer a `ctx.wait_for` of the active run, or else of the next."""
    await caller.check_session(session_id)
    note = caller.note(body.by, body.reason).about(tool=body.name, session=session_id)
    changed = await caller.service.signal(body.name, body.payload, key, run=None, session=session_id)
    if changed and body.is_logged():
        await action_log.record(caller.service, "signal", note, sessions=[session_id])
        caller.did("signal", identifiers.opaque(session_id), body.by)
    return Json(bodies.Changed(changed))


@router.post("/fork", status_code=201, response_model=bodies.NewSession)
async def fork_session(caller: Producer, session_id: str, body: bodies.Fork | None = None) -> Response:
    """Copy the conversation, documents and files to a new session, which has the same principal. Nothing runs."""
    body = body or bodies.Fork()
    if body.id is not None and caller.token.scope:
        # Or it could learn which ids others have, and take those that they are yet to use.
        raise Forbidden(f"The token {caller.token.name} is confined, so it may not choose a fork's id.")
    await caller.check_session(session_id)
    if body.at is not None and body.at.startswith("run_"):
        await caller.check_run(body.at.partition(":")[0])
    source = await session_files.existing(caller.service, session_id)
    note = caller.note(body.by, body.reason).about(session=session_id)
    new = await source.fork(body.id, body.at)
    if body.is_logged():
        await action_log.record(caller.service, "fork", note.about(result=new), sessions=[session_id, new])
        caller.did("fork", identifiers.opaque(session_id), body.by)
    return Json(bodies.NewSession(new), 201)
