"""The dashboard's files, and the routes that only it uses. These are private, and may change."""

import asyncio
from collections import deque
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Request, Response

from perdure.ops.server import fleet, timeline
from perdure.ops.server.caller import FleetReader, Reader
from perdure.ops.server.replies import Json
from perdure.producers.service import Service
from perdure.state.common.errors import NotFound
from perdure.state.queries import runs as run_queries

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_SAMPLE_SECONDS = 2.0
_SAMPLES = 900
_ENTRIES_PER_PAGE = 300


class Samples:
    """The last half hour for the overview's charts. It lives in this process: Prometheus keeps the long view."""

    def __init__(self) -> None:
        self.kept: deque[dict[str, Any]] = deque(maxlen=_SAMPLES)

    async def collect(self, service: Service) -> None:
        while True:
            if reading := await fleet.look(service):
                now = reading.overview
                sums = {name: sum(getattr(queue, name) for queue in now.queues) for name in ("queued", "running")}
                counts = {name: getattr(now, name) for name in ("parked", "uncertain", "approvals")}
                oldest = max((queue.oldest_seconds for queue in now.queues), default=0)
                self.kept.append({"time": reading.time, "oldest": oldest} | sums | counts | reading.ended)
            await asyncio.sleep(_SAMPLE_SECONDS)


@router.get("/")
async def index() -> Response:
    return await asset("index.html")


@router.get("/assets/{name}")
async def asset(name: str) -> Response:
    if found := [file for file in (files(__package__) / "dashboard").iterdir() if file.name == name]:
        return Response(found[0].read_bytes(), media_type=_MEDIA_TYPES.get(name.rpartition(".")[2]))
    raise NotFound("There is no such file.")


@router.get("/dashboard/viewer")
async def viewer(caller: Reader) -> Response:
    token, namespace = caller.token, caller.service.store.keys.namespace
    return Json({"token": token.name, "role": token.role.name, "confined": bool(token.scope), "namespace": namespace})


@router.get("/dashboard/fleet")
async def fleet_now(caller: FleetReader, request: Request, since: float | None = None) -> Response:
    """With `since`, also the samples that were taken after that."""
    reading = await fleet.look(caller.service)
    samples = [] if since is None else [each for each in request.app.state.samples.kept if each["time"] > since]
    shown = reading and {"time": reading.time, "memory": reading.memory, "waits": reading.longest_waits}
    return Json({"now": reading and shown and vars(reading.overview) | shown, "samples": samples})


@router.get("/dashboard/runs/{run_id}/timeline")
async def run_timeline(caller: Reader, run_id: str, after: str | None = None) -> Response:
    await caller.check_run(run_id)
    pipeline = await caller.service.pipelines.of_run(run_id)
    entries, last, more = await run_queries.run_journal_page(pipeline, run_id, after, _ENTRIES_PER_PAGE)
    moments = [timeline.moment(entry, with_traceback=not caller.token.scope) for entry in entries]
    return Json({"moments": moments, "last": last, "more": more})
