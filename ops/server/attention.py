"""Routes for approvals and questions, and for parked and uncertain steps."""

from collections.abc import Awaitable, Callable
from typing import Annotated, cast

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from perdure.ops.admin import parked
from perdure.ops.admin import service as operate
from perdure.ops.admin.parked import ParkedFilter
from perdure.ops.server import bodies
from perdure.ops.server.caller import Caller, Cursor, FleetReader, Limit, Operator, Producer, Reader
from perdure.ops.server.replies import Json
from perdure.producers import questions
from perdure.state.common import identifiers
from perdure.state.common.paging import Page
from perdure.state.model.questions import Question
from perdure.state.model.views import Approval, StepInfo
from perdure.state.queries import attention
from perdure.state.queries.attention import ParkedGroup

router = APIRouter(prefix="/v1", tags=["attention"])


@router.get("/approvals", response_model=Page[Approval])
async def list_approvals(caller: Reader, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """The open requests, oldest first."""
    return Json(await attention.approvals(caller.service.pipelines, caller.paging(limit, cursor)))


@router.post("/approvals/{id}/approve", response_model=bodies.Changed)
async def approve(caller: Operator, id: str, body: bodies.Approve | None = None) -> Response:
    """A request is decided once. A second decision gets 409, with the first."""
    return await _decide(caller, id, "approve", "approved", body or bodies.Noted(), body and body.arguments)


@router.post("/approvals/{id}/deny", response_model=bodies.Changed)
async def deny(caller: Operator, id: str, body: bodies.Noted | None = None) -> Response:
    """The model is told the reason, and a task fails with it."""
    return await _decide(caller, id, "deny", "denied", body or bodies.Noted())


@router.get("/questions", response_model=Page[Question])
async def list_questions(
    caller: Reader, session: str | None = None, limit: Limit = 50, cursor: Cursor = None
) -> Response:
    """The open questions, oldest first."""
    return Json(await attention.questions(caller.service.pipelines, caller.paging(limit, cursor), session))


@router.post("/questions/{id}/answer", response_model=bodies.Changed)
async def answer(caller: Producer, id: str, body: bodies.Answer) -> Response:
    """A question is answered once. A second answer gets 409."""
    await _check_step(caller, id)
    await questions.answer(caller.service, id, body.value, caller.note(body.by, body.reason))
    caller.did("answer", id, body.by)
    return Json(bodies.Changed(True))


@router.get("/parked", response_model=Page[StepInfo])
async def list_parked(
    caller: Reader,
    group: str | None = None,
    cause: str | None = None,
    name: Annotated[str | None, Query(description="Its tool, or its run's agent or task.")] = None,
    queue: str | None = None,
    session: str | None = None,
    error: Annotated[str | None, Query(description="Part of its error's text.")] = None,
    until: Annotated[AwareDatetime | None, Query(description="Parked at this time, or before.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """The dead-letter queue, longest parked first."""
    filters = ParkedFilter(group=group, cause=cause, name=name, queue=queue, session=session, error=error, until=until)
    page = await parked.page(caller.service, filters, caller.paging(limit, cursor))
    return Json(Page(caller.shown(page.items), page.cursor))


@router.get("/parked/groups", response_model=Page[ParkedGroup])
async def list_parked_groups(caller: FleetReader, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """Parked steps by cause and tool, largest group first."""
    return Json(await attention.groups(caller.service.pipelines, caller.paging(limit, cursor)))


@router.post("/parked/requeue", response_model=bodies.ChangedRuns)
async def requeue(caller: Operator, body: bodies.ParkedChoice) -> Response:
    """Requeue the chosen steps, with fresh retries."""
    return await _change_parked(caller, body, "requeue", parked.requeue)


@router.post("/parked/accept", response_model=bodies.ChangedRuns)
async def accept(caller: Operator, body: bodies.ParkedChoice) -> Response:
    """Let workflows that are parked at a mismatch go on with what they stored. 409 if none of the chosen can."""
    return await _change_parked(caller, body, "accept", parked.accept)


@router.post("/parked/discard", response_model=bodies.ChangedRuns)
async def discard(caller: Operator, body: bodies.ParkedChoice) -> Response:
    """Fail the chosen runs, so that their sessions go on."""
    return await _change_parked(caller, body, "discard", parked.discard)


@router.get("/uncertain", response_model=Page[StepInfo])
async def list_uncertain(caller: Reader, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """The calls that may or may not have taken effect, longest held first."""
    page = await attention.steps(caller.service.pipelines, "uncertain", caller.paging(limit, cursor))
    return Json(Page(caller.shown(page.items), page.cursor))


@router.post("/uncertain/{id}/resolve", response_model=bodies.Changed)
async def resolve(caller: Operator, id: str, body: bodies.Resolve) -> Response:
    """Say, once, that the call was `done` with a `result`, was `not_done` and is to run again, or is to `fail`."""
    await _check_step(caller, id)
    await operate.resolve(caller.service, id, body.decision, body.result, caller.note(body.by, body.reason))
    caller.did(f"resolve_{body.decision}", id, body.by)
    return Json(bodies.Changed(True))


async def _check_step(caller: Caller, id: str) -> None:
    if parts := identifiers.split_step_id(id):
        await caller.check_run(parts[0])


async def _decide(
    caller: Caller, id: str, action: str, decision: str, body: bodies.Noted, arguments: object = None
) -> Response:
    await _check_step(caller, id)
    await caller.service.decide(id, decision, caller.note(body.by, body.reason), arguments)
    caller.did(action, id, body.by)
    return Json(bodies.Changed(True))


async def _change_parked(
    caller: Caller, body: bodies.ParkedChoice, action: str, change: Callable[..., Awaitable[list[str]]]
) -> Response:
    for run_id in body.runs:
        await caller.check_run(run_id)
    for id in body.steps:
        await _check_step(caller, id)
    filters = cast(ParkedFilter, body.model_dump(include=set(ParkedFilter.__annotations__)))
    choice = await parked.choose(
        caller.service, body.runs, body.all, filters, steps=body.steps, expect=body.expect, scope=caller.token.scope
    )
    if changed := await change(caller.service, choice, caller.note(body.by, body.reason)):
        caller.did(action, changed[0] if len(changed) == 1 else f"{len(changed)} runs", body.by)
    return Json(bodies.ChangedRuns(changed))
