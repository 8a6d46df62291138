"""Routes for the namespace as a whole."""

import asyncio
import logging
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from perdure.ops.admin import service as operate
from perdure.ops.server import bodies, gauges
from perdure.ops.server.caller import Caller, Cursor, FleetOperator, FleetReader, Limit
from perdure.ops.server.replies import Json, refusal
from perdure.producers.service import Service
from perdure.state.common import checks
from perdure.state.common.errors import NotFound, StoreError
from perdure.state.common.paging import Page, page_of
from perdure.state.model.actions import Action
from perdure.state.queries import actions as action_queries
from perdure.state.queries import overview, snapshots
from perdure.state.queries.overview import Fleet, Overview, QueueInfo, WorkerInfo
from perdure.state.redis import nodes

log = logging.getLogger("perdure.server")
router = APIRouter(tags=["fleet"])

_LOOK_SECONDS = 2.0  # well within a scrape's or a probe's timeout


async def look(service: Service) -> Fleet | None:
    """None if Redis cannot be read."""
    try:
        async with asyncio.timeout(_LOOK_SECONDS):
            return await overview.read(service.pipelines, memory=True)
    except (StoreError, TimeoutError) as error:
        log.debug("Redis cannot be read: %s", error)
        return None


async def primaries(service: Service) -> list[nodes.NodeInfo]:
    return await asyncio.to_thread(nodes.read, service.store) if service.store.cluster else []


async def _answers(service: Service) -> bool:
    """One partition is enough: a load balancer must not take the server away from the other nodes' runs."""
    asked = [asyncio.ensure_future(snapshots.heads(pipeline, ())) for pipeline in service.pipelines]
    try:
        for answer in asyncio.as_completed(asked, timeout=_LOOK_SECONDS):
            with suppress(StoreError, TimeoutError):
                return bool(await answer)
        return False
    finally:
        for each in asked:
            if not each.cancel():
                each.exception()  # or asyncio would log it


@router.get("/healthz", response_model=dict[str, str])
async def health(request: Request) -> Response:
    """200 if Redis answers, or any primary of a cluster. It needs no token."""
    service: Service = request.app.state.service
    if not await _answers(service):
        return refusal(503, "store_unavailable", "Redis cannot be read.")
    return Json({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(caller: FleetReader) -> Response:
    """The fleet's gauges, for Prometheus."""
    fleet, found = await asyncio.gather(look(caller.service), primaries(caller.service))
    return Response(gauges.exposition(fleet, found), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v1/status", response_model=Overview)
async def read_status(caller: FleetReader) -> Response:
    return Json(await _overview(caller))


@router.get("/v1/queues", response_model=Page[QueueInfo])
async def list_queues(caller: FleetReader, limit: Limit = 200, cursor: Cursor = None) -> Response:
    return Json(page_of((await _overview(caller)).queues, limit, cursor))


@router.get("/v1/queues/{name}", response_model=QueueInfo)
async def read_queue(caller: FleetReader, name: str) -> Response:
    """Its `demand` is the number to scale workers on."""
    if found := [queue for queue in (await _overview(caller)).queues if queue.name == name]:
        return Json(found[0])
    raise NotFound(f"There is no queue {checks.brief(name)}. GET /v1/queues lists them.")


@router.post("/v1/queues/{name}/pause", response_model=bodies.Changed)
async def pause(caller: FleetOperator, name: str, body: bodies.Noted | None = None) -> Response:
    """Start no more steps from it. Running ones finish."""
    return await _set_paused(caller, name, True, body or bodies.Noted())


@router.post("/v1/queues/{name}/resume", response_model=bodies.Changed)
async def resume(caller: FleetOperator, name: str, body: bodies.Noted | None = None) -> Response:
    return await _set_paused(caller, name, False, body or bodies.Noted())


@router.get("/v1/workers", response_model=Page[WorkerInfo])
async def list_workers(caller: FleetReader, limit: Limit = 200, cursor: Cursor = None) -> Response:
    return Json(page_of((await _overview(caller)).workers, limit, cursor))


@router.get("/v1/actions", response_model=Page[Action])
async def list_actions(caller: FleetReader, limit: Limit = 50, cursor: Cursor = None) -> Response:
    """What people have done to runs and queues, newest first."""
    return Json(await action_queries.page(caller.service.pipelines, limit, cursor))


@router.get("/v1/actions/{id}/runs", response_model=Page[str])
async def list_action_runs(caller: FleetReader, id: str, limit: Limit = 200, cursor: Cursor = None) -> Response:
    """All the runs of one action, in the order of their ids."""
    return Json(await action_queries.runs(caller.service.pipelines, id, limit, cursor))


async def _overview(caller: Caller) -> Overview:
    return (await overview.read(caller.service.pipelines)).overview


async def _set_paused(caller: Caller, queue: str, paused: bool, body: bodies.Noted) -> Response:
    if changed := await operate.set_paused(caller.service, queue, paused, caller.note(body.by, body.reason)):
        caller.did("pause" if paused else "resume", queue, body.by)
    return Json(bodies.Changed(changed))
