"""The chat routes, for any way of knowing the visitor."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from starlette.responses import StreamingResponse

from perdure.ops.server import replies
from perdure.ops.server.chat import ag_ui, ai_sdk, chats, inputs, streaming
from perdure.ops.server.chat.chats import Answer
from perdure.ops.server.chat.deliveries import Deliveries
from perdure.ops.server.chat.inputs import ChatInput
from perdure.ops.server.chat.streaming import Writer
from perdure.ops.server.chat.visitor import Visitor
from perdure.state.common import checks
from perdure.state.common.errors import PerdureError, StoreError

log = logging.getLogger("perdure.server")

Login = Callable[..., Awaitable[Visitor]]
"""A dependency. It refuses an `agent` that the visitor may not use."""

_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"description": "The answer, in the protocol's events.", "content": {"text/event-stream": {}}}
}


def build(sender: Login, reader: Login, max_body: int) -> APIRouter:
    router, deliveries = APIRouter(tags=["chat"]), Deliveries()

    def stream(visitor: Visitor, answer: Answer, writer: Writer, *, regenerates: bool = False) -> Response:
        frames = streaming.send(visitor, answer, writer, deliveries, regenerates=regenerates)
        return StreamingResponse(frames, media_type="text/event-stream", headers={**_HEADERS, **writer.headers})

    async def post(
        read: Callable[[object], tuple[ChatInput, Writer]], visitor: Visitor, request: Request, agent: str
    ) -> Response:
        try:
            input, writer = read(await inputs.read_json(request, max_body))
            answer = await chats.accept(visitor, checks.name(agent, "The agent's name"), input)
        except PerdureError as error:
            return await refuse(request, error)
        return stream(visitor, answer, writer, regenerates=input.regenerates and not answer.is_new)

    streams = partial(router.api_route, response_class=StreamingResponse)

    @streams("/ag-ui/{agent}", methods=["POST"], responses=_STREAM, openapi_extra=_body("threadId", "runId"))
    async def run_ag_ui(visitor: Annotated[Visitor, Depends(sender)], request: Request, agent: str) -> Response:
        """The AG-UI protocol. The thread's id is the session's."""
        return await post(ag_ui.read, visitor, request, agent)

    @streams("/chat/{agent}", methods=["POST"], responses=_STREAM, openapi_extra=_body("id"))
    async def send_chat(visitor: Annotated[Visitor, Depends(sender)], request: Request, agent: str) -> Response:
        """The UI message stream of Vercel's AI SDK. The chat's id is the session's."""
        return await post(ai_sdk.read, visitor, request, agent)

    @streams("/chat/{agent}/{chat:path}/stream", responses={**_STREAM, 204: {"description": "Nothing to resume."}})
    async def resume_chat(
        visitor: Annotated[Visitor, Depends(reader)], request: Request, agent: str, chat: str
    ) -> Response:
        """The chat's latest answer from its start, unless it has been sent to its end."""
        try:
            run = await chats.latest_run(visitor, agent, chat)
            if run is None or not deliveries.is_due(run):
                return Response(status_code=204, headers=_HEADERS)
            return stream(visitor, await chats.latest_answer(visitor, run), ai_sdk.Writer([]))
        except PerdureError as error:
            return await refuse(request, error)

    return router


async def refuse(request: Request, error: PerdureError) -> Response:
    """An app's FastAPI has no handlers for perdure's errors, and the store's errors name its address."""
    if isinstance(error, inputs.TooLarge):
        return replies.refusal(413, "too_large", str(error))
    if isinstance(error, StoreError):
        log.error("A chat request failed: %s", error)
        error = type(error)(streaming.UNAVAILABLE)
    return await replies.explain(request, error)


def _body(*ids: str) -> dict[str, Any]:
    """The routes read their bodies themselves, so that the login and the limit of size come first."""
    fields = {id: {"type": "string"} for id in ids} | {"messages": {"type": "array", "items": {"type": "object"}}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
