"""The chat routes in an app's own FastAPI, whose visitors are its users."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException
from starlette.concurrency import run_in_threadpool

from perdure.ops.server.chat import routes
from perdure.ops.server.chat.visitor import Visitor
from perdure.producers import submissions
from perdure.producers.async_client import AsyncClient
from perdure.producers.background import await_
from perdure.state.common import checks, codec
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.common.scope import Scope
from perdure.state.model.views import Approval


def chat_router(
    client: AsyncClient,
    *,
    agents: Iterable[str],
    principal: Callable[..., Any],
    may_approve: Callable[[str, Approval], bool | Awaitable[bool]] | None = None,
    debounce: Duration | None = None,
    labels: Mapping[str, str] | Callable[[str], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None = None,
    max_body: int = codec.MAX_INPUT_BYTES,
) -> APIRouter:
    """Routes for AG-UI (`/ag-ui/AGENT`) and for the AI SDK's `useChat` (`/chat/AGENT`), to include in a FastAPI app.

    `agents` names those that users may chat with. `principal` is a FastAPI dependency that gives the logged-in
    user's id as text, or raises. `may_approve(principal, approval)` says whether that user may decide a request in
    their own chat. Without it they may decide none. `debounce` and `labels` are as in `submit`, and `labels` may also
    be a function of the principal. `max_body` is the largest request, in bytes.
    """
    if not isinstance(client, AsyncClient):
        raise InvalidInput(f"The client is {type(client).__name__}: pass an AsyncClient.")
    names = tuple(checks.name(name, "A name in agents=") for name in checks.several(agents, "agents="))
    if not names:
        raise InvalidInput("agents= is empty: name the agents that users may chat with.")
    if not callable(principal):
        raise InvalidInput(f"principal= is {checks.brief(principal)}: pass a function that gives the user's id.")
    if may_approve is not None and not callable(may_approve):
        raise InvalidInput(
            f"may_approve= is {checks.brief(may_approve)}: pass a function of a principal and a request."
        )
    pause = None if debounce is None else checks.seconds(debounce, "debounce=")
    if labels is not None and not callable(labels):
        submissions.checked_labels(labels)
    checks.count(max_body, "max_body=", most=4 * codec.MAX_INPUT_BYTES)

    async def login(user: Annotated[Any, Depends(principal)], agent: str) -> Visitor:
        # No principal would mean no confines at all.
        if user is None or user == "":
            raise HTTPException(401, "Log in to chat.")
        if not isinstance(user, str):
            raise InvalidInput(
                f"The dependency in principal= gave {type(user).__name__}: return the user's id as text."
            )
        if agent not in names:
            raise HTTPException(404, f"There is no agent {checks.brief(agent)} to chat with.")

        async def is_allowed(approval: Approval) -> bool:
            return may_approve is not None and await _call(may_approve, user, approval) is True

        own = await _call(labels, user) if callable(labels) else labels
        return Visitor(client.__perdure__, await_, Scope(user, names), is_allowed, debounce=pause, labels=own)

    return routes.build(login, login, max_body)


async def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """A sync function may block, as on a database, so it gets a thread."""
    result = await run_in_threadpool(function, *arguments)
    return await result if inspect.isawaitable(result) else result
