"""The chat routes of `perdure serve`, whose visitors are its tokens."""

import sys

from fastapi import APIRouter, Request

from perdure.ops.server import streams
from perdure.ops.server.caller import Caller, Producer, Reader
from perdure.ops.server.chat import routes
from perdure.ops.server.chat.visitor import Visitor
from perdure.ops.server.replies import Forbidden
from perdure.ops.server.tokens import Role
from perdure.state.model.views import Approval


def router() -> APIRouter:
    return routes.build(_sender, _reader, sys.maxsize)  # the guard limits the body


async def _sender(caller: Producer, request: Request, agent: str) -> Visitor:
    return _visitor(caller, request, agent)


async def _reader(caller: Reader, request: Request, agent: str) -> Visitor:
    return _visitor(caller, request, agent)


def _visitor(caller: Caller, request: Request, agent: str) -> Visitor:
    token = caller.token
    if token.scope and token.scope.names is not None and agent not in token.scope.names:
        raise Forbidden(f"The token {token.name} may chat only with: {', '.join(token.scope.names)}.")

    async def may_approve(_: Approval) -> bool:
        return token.role >= Role.operate

    def must_leave() -> str | None:
        if not streams.has_valid_token(request):
            return "The token of this chat is no longer valid."
        return "The server is stopping. The answer goes on: reconnect." if request.app.state.is_stopping() else None

    return Visitor(caller.service, lambda work: work, token.scope, may_approve, token.name, must_leave=must_leave)
