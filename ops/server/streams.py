"""Server-sent events, and other replies that wait."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Query, Request, Response
from starlette.responses import StreamingResponse

from perdure.ops.server.guard import bearer
from perdure.ops.server.replies import to_json
from perdure.producers.feeds import Feed
from perdure.state.common.errors import PerdureError
from perdure.state.model.live_events import Event, RunAccepted

T = TypeVar("T")

_LOOK_SECONDS = 1.0
_PING_SECONDS = 15.0

DESCRIPTION: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {
        200: {
            "description": "Each event has its cursor as `id`, its type as `event`, and JSON as `data`.",
            "content": {"text/event-stream": {}},
        },
        204: {"description": "Nothing is left to send."},
    },
}


async def _after(
    after: Annotated[str | None, Query(description="An event's id, to go on from.")] = None,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID", description="Overrides `after`.")] = None,
) -> str | None:
    return last_event_id or after


After = Annotated[str | None, Depends(_after)]


def has_valid_token(request: Request) -> bool:
    """Whether the token that opened a stream has since been neither revoked nor changed."""
    return bool(request.app.state.tokens.find(bearer(request.headers)) == request.scope["token"])


async def unless_stopping(request: Request, work: asyncio.Task[T]) -> T | None:
    """A wait must hold up neither the server's stop, nor resources for a client that has gone."""
    try:
        while not (await asyncio.wait([work], timeout=_LOOK_SECONDS))[0]:
            if request.app.state.is_stopping() or await request.is_disconnected():
                return None
        return work.result()
    finally:
        work.cancel()


async def respond(request: Request, feed: Feed[Event], check: Callable[[], Awaitable[None]] | None = None) -> Response:
    """`check` raises if the caller may no longer read on, now that another run has joined the session."""
    try:
        # Read before the status is sent, so that a bad cursor or an unknown run gets its own.
        first = await feed.first_page()
    except BaseException:
        feed.close()
        raise
    if feed.ended and not first:
        feed.close()
        return Response(status_code=204)  # which tells a browser not to connect again
    return StreamingResponse(
        _events(request, feed, first, check), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"}
    )


async def _events(
    request: Request, feed: Feed[Event], page: list[Event], check: Callable[[], Awaitable[None]] | None
) -> AsyncIterator[str]:
    state, sent = request.app.state, -math.inf
    reading: asyncio.Task[list[Event]] | None = None
    try:
        while has_valid_token(request):
            if check is not None and any(isinstance(event, RunAccepted) for event in page):
                await check()
            if page or time.monotonic() - sent > _PING_SECONDS:
                yield "".join(map(_frame, page)) or ": waiting\n\n"
                sent = time.monotonic()
            if (feed.ended and reading is None) or state.is_stopping():
                return
            reading, page = reading or asyncio.create_task(feed.next_page()), []
            if (await asyncio.wait([reading], timeout=_LOOK_SECONDS))[0]:
                page, reading = reading.result(), None
    except PerdureError:
        return  # the client connects again, and is then told why
    finally:
        if reading is not None:
            reading.cancel()
        feed.close()


def _frame(event: Event) -> str:
    return f"id: {event.cursor}\nevent: {event.type}\ndata: {to_json({'type': event.type, **vars(event)})}\n\n"
