"""Routes for runs."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import AwareDatetime

from perdure.ops.admin.service import JournalEntry, journal_entry
from perdure.ops.server import bodies, streams
from perdure.ops.server.caller import SEARCH_SECONDS, Caller, Cursor, Limit, Operator, Producer, Reader
from perdure.ops.server.replies import Forbidden, Json
from perdure.producers import action_log, batches, reruns, submissions
from perdure.producers.batches import RunFilter
from perdure.producers.submissions import SubmitOptions
from perdure.producers.tree_events import run_events
from perdure.state.commands.client import Submission
from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput, RunError
from perdure.state.common.paging import Page
from perdure.state.model.reruns import Effect
from perdure.state.model.usage import Budget
from perdure.state.model.views import RunInfo, Status
from perdure.state.queries import runs as run_queries

router = APIRouter(prefix="/v1/runs", tags=["runs"])

Key = Annotated[str | None, Header(alias="Idempotency-Key", description="A repeat with the same key changes nothing.")]
Wait = Annotated[
    float, Query(ge=0, le=300, description="Wait up to this many seconds for the run to end or to need a person.")
]


@router.post(
    "",
    status_code=201,
    response_model=bodies.Run,
    responses={200: {"model": bodies.Run, "description": "The key's earlier run."}},
)
async def submit(caller: Producer, request: Request, body: bodies.Submit, key: Key = None, wait: Wait = 0) -> Response:
    """Give an agent a prompt, or enqueue a task. A `traceparent` header is carried on to the workers."""
    submission = replace(_submission(caller, body, key), trace=_trace(request), scope=caller.token.scope)
    run_id = await caller.service.submit(submission)
    run = await _run(caller, request, run_id, wait)
    return Json(run, 201 if run_id == submission.run else 200, {"Location": f"/v1/runs/{run_id}"})


@router.get("", response_model=Page[RunInfo])
async def list_runs(
    caller: Reader,
    agent: Annotated[str | None, Query(description="An agent's name, or a task's.")] = None,
    status: Status | Literal["unfinished"] | None = None,
    session: str | None = None,
    principal: str | None = None,
    batch: str | None = None,
    tenant: str | None = None,
    key: str | None = None,
    parent: str | None = None,
    label: Annotated[list[str] | None, Query(description="NAME=VALUE. Repeat it for more.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Newest first."""
    filters = RunFilter(agent=agent, status=status, session=session, principal=principal, batch=batch)
    filters |= RunFilter(tenant=tenant, key=own_key(caller, key), parent=parent)
    filters |= RunFilter(labels=submissions.parse_labels(label or ()))
    filters |= RunFilter(since=since, until=until, limit=limit, cursor=cursor)
    page = await batches.page(caller.service, filters, caller.token.scope, SEARCH_SECONDS)
    return Json(Page([await caller.view(run) for run in page.runs], page.cursor))


@router.get("/{run_id}", response_model=bodies.Run)
async def read_run(caller: Reader, request: Request, run_id: str, wait: Wait = 0) -> Response:
    await caller.check_run(run_id)
    return Json(await _run(caller, request, run_id, wait))


@router.get("/{run_id}/journal", response_model=Page[JournalEntry])
async def read_journal(caller: Reader, run_id: str, limit: Limit = 200, cursor: Cursor = None) -> Response:
    """Oldest first."""
    await caller.check_run(run_id)
    pipeline = await caller.service.pipelines.of_run(run_id)
    entries, last, more = await run_queries.run_journal_page(pipeline, run_id, cursor, limit)
    return Json(Page(caller.shown(map(journal_entry, entries)), last if more else None))


@router.get("/{run_id}/events", **streams.DESCRIPTION)
async def stream_run(
    caller: Reader, request: Request, run_id: str, after: streams.After, follow: bool = True, children: bool = False
) -> Response:
    """Server-sent events, until the run ends. With `children`, those of its descendants are among them."""
    await caller.check_run(run_id)
    return await streams.respond(request, run_events(caller.service, run_id, after, follow, None, children=children))


@router.post("/{run_id}/signals", response_model=bodies.Changed)
async def signal_run(caller: Producer, run_id: str, body: bodies.Signal, key: Key = None) -> Response:
    """Answer a `ctx.wait_for`, even one that the run has yet to reach."""
    await caller.check_run(run_id)
    note = caller.note(body.by, body.reason).about(tool=body.name)
    changed = await caller.service.signal(body.name, body.payload, key, run=run_id, session=None)
    if changed and body.is_logged():
        await action_log.record(caller.service, "signal", note, runs=[run_id])
        caller.did("signal", run_id, body.by)
    return Json(bodies.Changed(changed))


@router.post("/{run_id}/cancel", response_model=bodies.Changed)
async def cancel(caller: Producer, run_id: str, body: bodies.Cancel | None = None) -> Response:
    """Stop a run and its descendants. A `never` tool in flight is allowed to finish."""
    await caller.check_run(run_id)
    body = body or bodies.Cancel()
    if changed := await caller.service.cancel(run_id, body.compensate, caller.note(body.by, body.reason)):
        caller.did("cancel", run_id, body.by)
    return Json(bodies.Changed(changed))


@router.post("/{run_id}/retry", response_model=bodies.Changed)
async def retry(caller: Operator, run_id: str, body: bodies.Retry | None = None) -> Response:
    """Requeue a parked run, or resume a failed one from its failed step."""
    await caller.check_run(run_id)
    body = body or bodies.Retry()
    await caller.service.retry(run_id, _budget(caller, body.budget), caller.note(body.by, body.reason))
    caller.did("retry", run_id, body.by)
    return Json(bodies.Changed(True))


@router.get("/{run_id}/effects", response_model=Page[Effect])
async def list_effects(caller: Reader, run_id: str, from_step: str | None = None) -> Response:
    """The finished `never` calls that a rerun from that step would make again, in one page."""
    await caller.check_run(run_id)
    return Json(Page(await reruns.effects(caller.service, run_id, from_step), None))


@router.post(
    "/{run_id}/rerun",
    status_code=201,
    response_model=bodies.NewRun,
    responses={200: {"model": bodies.NewRun, "description": "The key's earlier run."}},
)
async def rerun(caller: Operator, run_id: str, body: bodies.Rerun | None = None, key: Key = None) -> Response:
    """Start a new run that keeps what this one did before a step."""
    await caller.check_run(run_id)
    await caller.check_session((await caller.service.info(run_id)).session_id)
    body, key = body or bodies.Rerun(), own_key(caller, key or None)
    new = await reruns.rerun(
        caller.service, run_id, body.from_step, body.repeat_effects, key, caller.note(body.by, body.reason)
    )
    caller.did("rerun", run_id, body.by)
    return Json(bodies.NewRun(new.id, new.repeats), 201 if new.is_new else 200, {"Location": f"/v1/runs/{new.id}"})


@router.post("/{run_id}/pause", response_model=bodies.Changed)
async def pause_run(caller: Operator, run_id: str, body: bodies.Noted | None = None) -> Response:
    """Start no more steps of a run or its descendants. Running steps finish."""
    return await _set_paused(caller, run_id, True, body or bodies.Noted())


@router.post("/{run_id}/resume", response_model=bodies.Changed)
async def resume_run(caller: Operator, run_id: str, body: bodies.Noted | None = None) -> Response:
    return await _set_paused(caller, run_id, False, body or bodies.Noted())


async def _set_paused(caller: Caller, run_id: str, paused: bool, body: bodies.Noted) -> Response:
    await caller.check_run(run_id)
    if changed := await caller.service.set_paused(run_id, paused, caller.note(body.by, body.reason)):
        caller.did("pause" if paused else "resume", run_id, body.by)
    return Json(bodies.Changed(changed))


async def _run(caller: Caller, request: Request, run_id: str, wait: float) -> bodies.Run:
    if wait:
        with suppress(RunError):
            await streams.unless_stopping(request, asyncio.create_task(caller.service.result(run_id, wait)))
    info, result = await caller.service.about(run_id, run_queries.run(run_id, result=True, inputs=True))
    return bodies.Run(**vars(await caller.view(info)), result=result)


def _submission(caller: Caller, body: bodies.Submit, key: str | None) -> Submission:
    principal, scope = body.principal, caller.token.scope
    if key == "":
        raise InvalidInput(
            "The Idempotency-Key is empty, so it would name every request alike. Give one, or leave it out."
        )
    if scope is not None:
        if scope.names is not None and not {body.agent, body.task} <= {None, *scope.names}:
            raise Forbidden(f"The token {caller.token.name} may submit only to: {', '.join(scope.names)}.")
        if scope.principal is not None and principal not in (None, scope.principal):
            raise Forbidden(f"The token {caller.token.name} acts for one principal, and may not name another.")
        if body.queue is not None or body.tenant is not None or body.priority:
            raise Forbidden(
                f"The token {caller.token.name} is confined, so it may not choose a queue, a tenant or a priority."
            )
        if scope.principal is not None:
            principal, key = scope.principal, own_key(caller, key)
    options = SubmitOptions(
        session=body.session, key=key, principal=principal, metadata=body.metadata, queue=body.queue
    )
    options |= SubmitOptions(delay=body.delay, at=body.at, deadline=body.deadline, busy=body.busy, tenant=body.tenant)
    options |= SubmitOptions(labels=body.labels, priority=body.priority, debounce=body.debounce)
    options["budget"] = _budget(caller, body.budget)
    if body.agent is not None and body.prompt is not None and body.task is None and body.arguments is None:
        prompt = body.prompt
        parts = prompt if isinstance(prompt, str) else [p if isinstance(p, str) else p.decoded() for p in prompt]
        return submissions.for_agent(body.agent, parts, options)
    if body.task is not None and body.agent is None and body.prompt is None:
        return submissions.for_task(body.task, body.arguments, options)
    raise InvalidInput("Give either agent and prompt, or task and its arguments.")


def own_key(caller: Caller, key: str | None) -> str | None:
    """Or one principal could take another's keys, or learn of them."""
    principal = caller.token.scope and caller.token.scope.principal
    return key if principal is None else key and codec.as_text(["principal", principal, key])


def _budget(caller: Caller, budget: bodies.Budget | None) -> Budget | None:
    if budget is not None and caller.token.scope is not None:
        raise Forbidden(f"The token {caller.token.name} is confined, so it may not replace the agent's budget.")
    return None if budget is None else Budget(**budget.model_dump())


def _trace(request: Request) -> dict[str, str] | None:
    propagator, headers = TraceContextTextMapPropagator(), dict[str, str]()
    propagator.inject(headers, propagator.extract(dict(request.headers)))
    return headers or None
