"""Routes for the files of a session's workspace."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Query, Request, Response

from perdure.ops.server.caller import Caller, Cursor, Limit, Reader
from perdure.ops.server.replies import Json
from perdure.ops.server.sessions import PREFIX
from perdure.producers import session_files
from perdure.producers.session_files import FileInfo
from perdure.state.common import checks
from perdure.state.common.errors import NotFound
from perdure.state.common.paging import Page, check_cursor

router = APIRouter(prefix=PREFIX, tags=["sessions"])

_BYTES = "application/octet-stream"
_DOWNLOAD: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {_BYTES: {"schema": {"type": "string", "contentMediaType": _BYTES}}}}},
}


@router.get("/files", response_model=Page[FileInfo])
async def list_files(caller: Reader, session_id: str, limit: Limit = 1000, cursor: Cursor = None) -> Response:
    """The files and links of its workspace, in the order of their paths."""
    async with within_reach(caller, session_id):
        check_cursor(cursor, r"(?:[0-9a-f]{2}){1,1024}")
        volume = await session_files.workspace(caller.service, session_id)
    # The cursor is the last path, so that no file is skipped or repeated when others come and go between pages.
    after = bytes.fromhex(cursor or "").decode("utf-8", "surrogateescape")
    rest = [each for each in await asyncio.to_thread(session_files.listing, volume.tree) if each.path > after]
    last = rest[limit - 1].path.encode("utf-8", "surrogateescape").hex() if rest[limit:] else None
    return Json(Page(rest[:limit], last))


@router.get("/file", **_DOWNLOAD)
async def download_file(
    caller: Reader, request: Request, session_id: str, path: Annotated[str, Query(description="As it is listed.")]
) -> Response:
    """One file's bytes. Links are not followed."""
    async with within_reach(caller, session_id):
        volume = await session_files.workspace(caller.service, session_id)
    # The framework's own reading loses the bytes of a name that are not UTF-8.
    path = dict(parse_qsl(request.scope["query_string"].decode("latin-1"), errors="surrogateescape")).get("path", path)
    if (node := volume.tree.get(path)) is None or node.kind != "file":
        raise NotFound(f"The session has no file {checks.brief(path)}. Take the path of a file from its list.")
    return attachment(node.data, path.rpartition("/")[2])


@router.get("/diff", **_DOWNLOAD)
async def download_diff(caller: Reader, session_id: str) -> Response:
    """The workspace's changes since its seed, as a patch for `git apply`."""
    async with within_reach(caller, session_id):
        return attachment(await session_files.diff(caller.service, session_id), "changes.patch")


@asynccontextmanager
async def within_reach(caller: Caller, session_id: str) -> AsyncIterator[None]:
    """The first check spares a costly read. The second covers all that was read, and its errors."""
    await caller.check_session(session_id)
    try:
        yield
    finally:
        await caller.check_session(session_id)


def attachment(data: bytes, name: str) -> Response:
    """A page that a model wrote must never be shown at this origin, where the dashboard keeps its token."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(data, media_type=_BYTES, headers={"Content-Disposition": disposition})
