"""Many runs under one name, and lists of runs. The coroutines run on the background loop."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict

from perdure.producers import submissions
from perdure.producers.service import Service
from perdure.producers.submissions import SubmitOptions
from perdure.state.commands.client import Submission, hashed_labels
from perdure.state.common import checks, identifiers
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.common.paging import check_cursor
from perdure.state.common.scope import Scope
from perdure.state.model import prompts
from perdure.state.model.actions import Note
from perdure.state.model.views import RunInfo, Status
from perdure.state.queries import listing
from perdure.state.queries.listing import BatchCounts

_AT_ONCE = 200


class RunFilter(TypedDict, total=False):
    agent: str | None
    """An agent's name, or a task's."""
    status: str | None
    """A status, or 'unfinished'."""
    batch: str | None
    session: str | None
    principal: str | None
    tenant: str | None
    key: str | None
    labels: Mapping[str, str] | None
    """A run must have all of them."""
    parent: str | None
    """A run's id, for its children."""
    since: datetime | None
    until: datetime | None
    limit: int
    """Runs in a page: 100 by default, and at most 1,000."""
    cursor: str | None


@dataclass(frozen=True)
class RunPage:
    """Runs, newest first. Pass `cursor` back for the next page, unless it is None."""

    runs: list[RunInfo]
    cursor: str | None


def prepare(target: str, inputs: Iterable[object], batch: str, options: SubmitOptions) -> list[Submission]:
    """Check every input before any is stored."""
    checks.text(batch, "The batch's name")
    if clash := options.keys() & {"key", "busy", "debounce"}:
        raise InvalidInput(
            f"submit_many takes no {min(clash)}=. Each input is known by the batch's name and its place."
        )
    prepared = []
    for index, input in enumerate(checks.several(inputs, "The inputs", most=1_000_000)):
        try:
            one = (submissions.for_agent if prompts.is_prompt(input) else submissions.for_task)(target, input, options)
        except InvalidInput as error:
            raise InvalidInput(f"Input {index}: {error}") from None
        prepared.append(replace(one, key=f"batch {index} of {batch}", batch=batch, batch_index=index))
    return prepared


async def submit(service: Service, prepared: list[Submission]) -> None:
    for start in range(0, len(prepared), _AT_ONCE):
        await asyncio.gather(*map(service.submit, prepared[start : start + _AT_ONCE]))


async def counts(service: Service, batch: str) -> BatchCounts:
    return (await listing.batch(service.pipelines, batch, [2**31] * len(service.pipelines)))[0]


async def cancel(service: Service, batch: str, compensate: bool, note: Note) -> int:
    note = replace(note, bulk=identifiers.new_token())
    return await _each(service, batch, "unfinished", lambda run: service.cancel(run, compensate, note))


async def retry(service: Service, batch: str) -> int:
    note = Note(bulk=identifiers.new_token())

    async def retry_one(run: str) -> bool:
        with suppress(Conflict):  # it was compensated, or someone else came first
            await service.retry(run, note=note)
            return True
        return False

    return await _each(service, batch, "failed", retry_one) + await _each(service, batch, "parked", retry_one)


async def _each(service: Service, batch: str, status: str, act: Callable[[str], Awaitable[bool]]) -> int:
    changed, cursor = 0, None
    while True:
        runs, cursor = await listing.page(service.pipelines, limit=_AT_ONCE, cursor=cursor, status=status, batch=batch)
        changed += sum(await asyncio.gather(*(act(run.id) for run in runs)))
        if cursor is None:
            return changed


async def page(
    service: Service, filters: RunFilter, scope: Scope | None = None, patience: float = math.inf, *, top: bool = False
) -> RunPage:
    checks.known_names(filters, RunFilter, "There is no filter")
    agent, status, cursor = filters.get("agent"), filters.get("status"), filters.get("cursor")
    if status is not None:
        checks.choice(status, "status=", (*map(str, Status), "unfinished"))
    check_cursor(cursor, r"[0-9]{14}:run_[0-9a-f]{20}")
    if (parent := filters.get("parent")) is not None and not identifiers.is_run_id(parent):
        raise InvalidInput(f"parent= is {checks.brief(parent)}: pass a run's id.")
    since, until = filters.get("since"), filters.get("until")
    runs, following = await listing.page(
        service.pipelines,
        limit=checks.count(filters.get("limit", 100), "limit=", most=1000),
        cursor=cursor,
        name=None if agent is None else checks.name(agent, "agent="),
        status=status and str(status),
        batch=checks.optional_text(filters.get("batch"), "batch="),
        session=checks.optional_text(filters.get("session"), "session="),
        principal=checks.optional_text(filters.get("principal"), "principal="),
        tenant=checks.optional_text(filters.get("tenant"), "tenant="),
        key=checks.optional_text(filters.get("key"), "key="),
        labels=hashed_labels(submissions.checked_labels(filters.get("labels")) or {}),
        parent=parent,
        top=top,
        scope=scope,
        patience=patience,
        since=None if since is None else checks.timestamp(since, "since="),
        until=None if until is None else checks.timestamp(until, "until="),
    )
    return RunPage(runs, following)
