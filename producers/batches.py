"""Many runs under one name, and lists of runs. The coroutines run on the background loop."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict

from perdure.producers import submissions
from perdure.producers.service import Service
from perdure.producers.submissions import SubmitOptions
from perdure.state import checks, keys, listing, prompts
from perdure.state.errors import Conflict, InvalidInput
from perdure.state.listing import BatchCounts
from perdure.state.requests import Submission
from perdure.state.views import RunInfo, Status

_AT_ONCE = 200


class RunFilter(TypedDict, total=False):
    agent: str | None
    """An agent's name, or a task's."""
    status: str | None
    batch: str | None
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
    if clash := options.keys() & {"key", "busy"}:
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
    return (await service.run(listing.batch(keys.opaque(batch), 2**31)))[0]


async def cancel(service: Service, batch: str, compensate: bool, by: str | None, reason: str | None) -> int:
    return await _each(service, batch, "unfinished", lambda run: service.cancel(run, compensate, by, reason))


async def retry(service: Service, batch: str) -> int:
    async def retry_one(run: str) -> bool:
        with suppress(Conflict):  # it was compensated, or someone else came first
            await service.retry(run)
            return True
        return False

    return await _each(service, batch, "failed", retry_one) + await _each(service, batch, "parked", retry_one)


async def _each(service: Service, batch: str, status: str, act: Callable[[str], Awaitable[bool]]) -> int:
    changed, cursor = 0, None
    while True:
        runs, cursor = await listing.page(
            service.pipeline, limit=_AT_ONCE, cursor=cursor, status=status, batch=keys.opaque(batch)
        )
        changed += sum(await asyncio.gather(*(act(run.id) for run in runs)))
        if cursor is None:
            return changed


async def page(service: Service, filters: RunFilter) -> RunPage:
    checks.known_names(filters, RunFilter, "There is no filter")
    agent, status, batch, cursor = (
        filters.get("agent"),
        filters.get("status"),
        filters.get("batch"),
        filters.get("cursor"),
    )
    if status is not None:
        checks.choice(status, "status=", tuple(map(str, Status)))
    if cursor is not None and not re.fullmatch(r"\d{14}:run_[0-9a-f]{20}", checks.text(cursor, "cursor=")):
        raise InvalidInput(f"cursor= is {checks.brief(cursor)}: pass the cursor of the page before.")
    since, until = filters.get("since"), filters.get("until")
    runs, following = await listing.page(
        service.pipeline,
        limit=checks.count(filters.get("limit", 100), "limit=", most=1000),
        cursor=cursor,
        name=None if agent is None else checks.name(agent, "agent="),
        status=status and str(status),
        batch=None if batch is None else keys.opaque(checks.text(batch, "batch=")),
        since=None if since is None else checks.timestamp(since, "since="),
        until=None if until is None else checks.timestamp(until, "until="),
    )
    return RunPage(runs, following)
