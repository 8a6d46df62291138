"""Routes for the schedules that are made at run time."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict

from perdure.ops.server import bodies
from perdure.ops.server.caller import SEARCH_SECONDS, Caller, Cursor, Limit, Producer, Reader
from perdure.ops.server.replies import Forbidden, Json
from perdure.producers import action_log, schedules
from perdure.producers.schedules import ScheduleFilter, ScheduleInfo, ScheduleOptions
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.common.paging import Page

router = APIRouter(prefix="/v1/schedules", tags=["schedules"])


class Schedule(BaseModel):
    """Give `agent` and `prompt`, or `task` and its `arguments`."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"cron": "0 8 * * *", "task": "digest", "arguments": {"user": 42}}]},
    )

    cron: str
    agent: str | None = None
    prompt: str | list[str | bodies.File] | None = None
    task: str | None = None
    arguments: dict[str, Any] | None = None
    timezone: str = "UTC"
    missed: Literal["latest", "skip"] = "latest"
    overlap: Literal["skip", "allow"] = "skip"
    session: str | None = None
    principal: str | None = None
    tenant: str | None = None
    metadata: dict[str, Any] | None = None
    queue: str | None = None


@router.get("", response_model=Page[ScheduleInfo])
async def list_schedules(
    caller: Reader, principal: str | None = None, session: str | None = None, limit: Limit = 50, cursor: Cursor = None
) -> Response:
    """In a fixed order that is not that of their names. An App's own schedules are not among them."""
    filters = ScheduleFilter(principal=principal, session=session, limit=limit, cursor=cursor)
    page = await schedules.page(caller.service, filters, caller.token.scope, SEARCH_SECONDS)
    return Json(Page(page, page.cursor))


@router.get("/{name:path}", response_model=ScheduleInfo)
async def read_schedule(caller: Reader, name: str) -> Response:
    if found := await schedules.page(caller.service, {"name": name}, caller.token.scope):
        return Json(found[0])
    raise _missing(name)


@router.put("/{name:path}", response_model=ScheduleInfo)
async def put_schedule(caller: Producer, name: str, body: Schedule) -> Response:
    """Make a schedule, or replace the one of that name. A repeat neither loses nor repeats a tick."""
    options = ScheduleOptions(timezone=body.timezone, missed=body.missed, overlap=body.overlap, session=body.session)
    options |= ScheduleOptions(tenant=body.tenant, metadata=body.metadata, queue=body.queue)
    options["principal"] = _principal(caller, body)
    target, input = _target(body)
    made = await schedules.put(caller.service, name, body.cron, target, input, options, caller.token.scope)
    caller.did("schedule", checks.brief(name), None)
    return Json(made)


@router.delete("/{name:path}", response_model=bodies.Changed)
async def remove_schedule(caller: Producer, name: str, body: bodies.MaybeLogged | None = None) -> Response:
    """No tick fires after the reply. The runs that it has started go on."""
    body = body or bodies.MaybeLogged()
    note = caller.note(body.by, body.reason).about(schedule=name)
    if not await schedules.remove(caller.service, name, caller.token.scope):
        raise _missing(name)
    if body.is_logged():
        await action_log.record(caller.service, "unschedule", note)
    caller.did("unschedule", checks.brief(name), body.by)
    return Json(bodies.Changed(True))


def _missing(name: str) -> NotFound:
    """One outside the token's scope looks the same."""
    return NotFound(f"There is no schedule {checks.brief(name)}. GET /v1/schedules lists them.")


def _target(body: Schedule) -> tuple[str, object]:
    if body.task is not None and (body.agent, body.prompt) == (None, None):
        return body.task, body.arguments
    if body.agent is None or body.prompt is None or (body.task, body.arguments) != (None, None):
        raise InvalidInput("Give either agent and prompt, or task and its arguments.")
    if isinstance(body.prompt, str):
        return body.agent, body.prompt
    return body.agent, [part if isinstance(part, str) else part.decoded() for part in body.prompt]


def _principal(caller: Caller, body: Schedule) -> str | None:
    """A confined token may schedule only what it may submit."""
    if (scope := caller.token.scope) is None:
        return body.principal
    token = f"The token {caller.token.name}"
    if body.queue is not None or body.tenant is not None:
        raise Forbidden(f"{token} is confined, so it may not choose a queue or a tenant.")
    if scope.names is not None and not {body.agent, body.task} <= {None, *scope.names}:
        raise Forbidden(f"{token} may schedule only: {', '.join(scope.names)}.")
    if scope.principal is not None and body.principal not in (None, scope.principal):
        raise Forbidden(f"{token} acts for one principal, and may not name another.")
    return body.principal if scope.principal is None else scope.principal
