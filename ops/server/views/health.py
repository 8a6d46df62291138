"""Who is looking, and how the fleet is doing."""

import asyncio
from collections import deque
from typing import Any

from fastapi import APIRouter, Request, Response

from perdure.ops.server import fleet
from perdure.ops.server.caller import SEARCH_SECONDS, FleetReader, Reader
from perdure.ops.server.replies import Json
from perdure.producers import batches
from perdure.producers.service import Service
from perdure.state.common import handlers
from perdure.state.model.events import from_millis
from perdure.state.queries import surveys

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_SAMPLE_SECONDS = 2.0
_SAMPLES = 900
_FAILURES = 20


class Samples:
    """The last half hour for the overview's charts. It lives in this process: Prometheus keeps the long view."""

    def __init__(self) -> None:
        self.kept: deque[dict[str, Any]] = deque(maxlen=_SAMPLES)

    async def collect(self, service: Service) -> None:
        while True:
            if reading := await fleet.look(service):
                now = reading.overview
                sums = {name: sum(getattr(queue, name) for queue in now.queues) for name in ("queued", "running")}
                self.kept.append({"time": reading.time, "parked": now.parked} | sums | reading.ended)
            await asyncio.sleep(_SAMPLE_SECONDS)


@router.get("/viewer")
async def viewer(caller: Reader) -> Response:
    token, store = caller.token, caller.service.store
    about = {"namespace": store.keys.namespace, "cluster": store.cluster is not None}
    return Json({"token": token.name, "role": token.role.name, "confined": bool(token.scope)} | about)


@router.get("/fleet")
async def fleet_now(caller: FleetReader) -> Response:
    """Null if Redis cannot be read."""
    reading = await fleet.look(caller.service)
    return Json(reading and vars(reading.overview) | {"time": reading.time, "memory": reading.memory})


@router.get("/trouble")
async def trouble(caller: FleetReader, request: Request, since: float = 0) -> Response:
    """What goes wrong without waiting for a person, and the samples that were taken after `since`."""
    setbacks, failed = await asyncio.gather(
        surveys.setbacks(caller.service.pipelines),
        batches.page(caller.service, {"status": "failed", "limit": _FAILURES}, None, SEARCH_SECONDS),
    )
    failures = [{"id": run.id, "name": run.name, "ended": run.ended, "error": run.error} for run in failed.runs]
    samples = [each for each in request.app.state.samples.kept if each["time"] > since]
    return Json(vars(setbacks) | {"failures": failures, "samples": samples})


@router.get("/nodes")
async def nodes(caller: FleetReader) -> Response:
    return Json(await fleet.primaries(caller.service))


@router.get("/schedules")
async def declared_schedules(caller: FleetReader) -> Response:
    """Those of workers' apps."""
    found = await surveys.declared_schedules(caller.service.pipelines)
    return Json(
        [
            {"name": name, "target": handlers.parse(handler).name, "next_tick": from_millis(due), "last_run_id": run}
            for name, handler, due, run in found
        ]
    )
