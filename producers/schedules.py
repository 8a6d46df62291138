"""Schedules that are made at run time. The coroutines run on the background loop."""

import logging
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from perdure.producers.service import Service
from perdure.producers.submissions import MAX_METADATA_BYTES
from perdure.state.commands.client import plain_input_for
from perdure.state.common import checks, codec, handlers, identifiers
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.paging import check_cursor
from perdure.state.common.scope import Scope
from perdure.state.model import prompts
from perdure.state.redis.pipeline import Pipelines
from perdure.state.schedules import records, storage
from perdure.state.schedules.records import Definition, Record, StoredSchedule
from perdure.state.schedules.scripts import By

log = logging.getLogger("perdure.client")

MAX_INPUT_BYTES = 1024 * 1024  # a worker copies it between two heartbeats


class ScheduleOptions(TypedDict, total=False):
    """The keyword arguments of `schedule`."""

    timezone: str
    """An IANA name. By default UTC."""
    missed: Literal["latest", "skip"]
    """After a time with no worker, fire the 'latest' missed tick, or 'skip' it if it is a minute old."""
    overlap: Literal["skip", "allow"]
    """While the last tick's run is unfinished, 'skip' a tick or 'allow' it."""
    session: str | None
    """With a session, the ticks' runs go in order, and an agent sees the earlier runs."""
    principal: str | None
    """On whose behalf its runs act. Erasing the principal removes the schedule."""
    tenant: str | None
    metadata: Mapping[str, Any] | None
    """Each run has it, with `schedule` and `tick` added."""
    queue: str | None


class ScheduleFilter(TypedDict, total=False):
    name: str | None
    principal: str | None
    session: str | None
    limit: int | None
    """Schedules in a page, at most 1,000. By default there is one page, with all of them."""
    cursor: str | None


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule that a client has made. Its times are in its own zone."""

    name: str
    cron: str
    kind: str
    """'agent' or 'task'."""
    target: str
    input: Any
    timezone: str
    missed: Literal["latest", "skip"]
    overlap: Literal["skip", "allow"]
    session: str | None
    principal: str | None
    tenant: str | None
    metadata: dict[str, Any]
    queue: str | None
    next_tick: datetime
    """In the past while a tick waits for a worker."""
    last_tick: datetime | None
    """The latest that was fired or skipped."""
    last_run_id: str | None


class SchedulePage(list[ScheduleInfo]):
    """A list. With a `limit`, pass `cursor` back for the next page, unless it is None."""

    def __init__(self, schedules: Iterable[ScheduleInfo] = (), cursor: str | None = None) -> None:
        super().__init__(schedules)
        self.cursor = cursor


def define(name: str, cron: str, target: str, input: object, options: ScheduleOptions) -> Definition:
    """A prompt is for an agent, and anything else for a task."""
    checks.known_names(options, ScheduleOptions, "There is no option")
    target = checks.name(target, "The name of the agent or task")
    handler = (handlers.for_agent if prompts.is_prompt(input) else handlers.for_task)(target)
    if len(codec.to_json(input := plain_input_for(handler, input))) > MAX_INPUT_BYTES:
        raise InvalidInput("A schedule's input is larger than 1,024 KiB: store it elsewhere and pass a reference.")
    metadata = codec.plain_input(options.get("metadata"), "The metadata", MAX_METADATA_BYTES)
    return Definition.of(
        {**options, "name": name, "cron": cron, "handler": handler, "input": input, "metadata": metadata}
    )


async def put(
    service: Service,
    name: str,
    cron: str,
    target: str,
    input: object,
    options: ScheduleOptions,
    scope: Scope | None = None,
) -> ScheduleInfo:
    return _info(await storage.put(service.pipelines, define(name, cron, target, input, options), scope))


async def remove(service: Service, name: str, scope: Scope | None = None) -> bool:
    id = identifiers.opaque(records.check_name(name))
    return await storage.remove(service.pipelines, id, lambda state: records.is_in_scope(state, scope))


async def page(
    service: Service, filters: ScheduleFilter, scope: Scope | None = None, patience: float = math.inf
) -> SchedulePage:
    """A whole list is sorted by name. Pages cannot be, since Redis has only the names' hashes."""
    checks.known_names(filters, ScheduleFilter, "There is no filter")
    limit, cursor = filters.get("limit"), filters.get("cursor")
    limit = None if limit is None else checks.count(limit, "limit=", most=1000)
    check_cursor(cursor, r"[0-9a-f]{32}")
    name, principal, session = (checks.optional_text(filters.get(n), f"{n}=") for n in ("name", "principal", "session"))
    pipelines, found, deadline = service.pipelines, SchedulePage(), time.monotonic() + patience
    owner = scope.principal if scope and principal is None else principal
    async for stored in _candidates(pipelines, name, owner, session, cursor, min(limit or math.inf, storage.PAGE)):
        if len(found) == limit:
            return SchedulePage(found, cursor)
        info = _shown(stored, len(pipelines), scope)
        if info and principal in (None, info.principal) and session in (None, info.session):
            found.append(info)
        cursor = stored.id
        if time.monotonic() > deadline:
            return SchedulePage(found, cursor)
    return found if limit else SchedulePage(sorted(found, key=lambda info: info.name))


async def _candidates(
    pipelines: Pipelines, name: str | None, owner: str | None, session: str | None, cursor: str | None, count: float
) -> AsyncIterator[StoredSchedule]:
    if name is not None:
        if cursor is None and (stored := await storage.find(pipelines, identifiers.opaque(name))).exists:
            yield stored
        return
    by: By | None = "session" if session is not None else "owner" if owner is not None else None
    of = by and identifiers.opaque((session if by == "session" else owner) or "")
    after = cursor or ""
    for pipeline in list(pipelines)[pipelines.home_of(after).partition if after else 0 :]:
        async for stored_page in storage.pages(pipeline, by, of, after=after, count=int(count) + 1):
            for stored in stored_page:
                yield stored
        after = ""


def _shown(stored: StoredSchedule, partitions: int, scope: Scope | None) -> ScheduleInfo | None:
    try:
        record = records.read(stored, partitions)
    except CorruptData as error:
        log.warning("The %s", error)
        return None
    return _info(record) if records.is_in_scope(record.state, scope) else None


def _info(record: Record) -> ScheduleInfo:
    given, state = record
    kind, _, target = handlers.parse(given.handler)
    next_tick = given.ticks.local(state["due"] / 1000)
    last_tick = given.ticks.local(state["tick"] / 1000) if "tick" in state else None
    return ScheduleInfo(
        given.name, given.cron, kind, target, given.input, given.timezone, given.missed, given.overlap, given.session,
        given.principal, given.tenant, given.metadata or {}, given.queue, next_tick, last_tick, state.get("run"),
    )  # fmt: skip
