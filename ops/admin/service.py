"""Operators' actions, shared by `Admin` and the HTTP API. The coroutines run on the service's loop."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, InvalidInput, NotFound
from perdure.state.common.paging import Page, Paging
from perdure.state.common.scope import Scope
from perdure.state.model import evidence
from perdure.state.model.actions import Note
from perdure.state.model.events import Entry
from perdure.state.model.outcomes import Commit
from perdure.state.model.views import RunInfo, Status, StepInfo
from perdure.state.partitions import settings
from perdure.state.queries import attention, overview
from perdure.state.queries import runs as run_queries
from perdure.state.redis.scripts import Call


class ParkedFilter(TypedDict, total=False):
    """A parked step matches if it matches all that is given."""

    name: str | None
    """Its tool, or its run's agent or task."""
    queue: str | None
    session: str | None
    cause: str | None
    """crash, hang, lost, exhausted, quota, environment, code, mismatch, unknown, corrupt, error or failed."""
    error: str | None
    """Part of its error's text."""
    group: str | None
    """The id of one of `parked_groups()`."""


@dataclass(frozen=True)
class JournalEntry:
    """One event of a run. docs/reference/format.md lists the types, and what `data` and `extra` hold in each."""

    id: str
    time: datetime
    type: str
    step: str | None
    attempt: int | None
    details: dict[str, Any]
    data: Any
    extra: Any
    traceback: str | None = None
    """Of the exception that ended the attempt."""


def journal_entry(stored: Entry) -> JournalEntry:
    entry, traceback = evidence.of_entry(stored)
    details = entry.event.model_dump(exclude={"v", "token"}, exclude_none=True)
    kind, step, attempt = details.pop("type"), details.pop("step", None), details.pop("attempt", None)
    return JournalEntry(entry.id, entry.time, kind, step, attempt, details, entry.data, entry.extra, traceback)


async def journal(service: Service, run_id: str) -> list[JournalEntry]:
    return [
        journal_entry(entry) async for entry in run_queries.run_journal(await service.pipelines.of_run(run_id), run_id)
    ]


async def parked_page(service: Service, filters: ParkedFilter, paging: Paging) -> Page[StepInfo]:
    checks.known_names(filters, ParkedFilter, "There is no filter")
    group, cause = (checks.optional_text(filters.get(name), f"{name}=") for name in ("group", "cause"))
    return await attention.steps(
        service.pipelines,
        "parked",
        paging,
        group=group and codec.well_formed(group),
        cause=cause and codec.well_formed(cause),
        matches=lambda run, step: _matches(run, step, filters),
    )


async def parked(
    service: Service, runs: Iterable[str], filters: ParkedFilter, scope: Scope | None = None
) -> list[StepInfo]:
    checks.known_names(filters, ParkedFilter, "There is no filter")
    if not (ids := _ids(runs)):
        return (await parked_page(service, filters, Paging(scope=scope))).items
    found = await asyncio.gather(*(service.about(run_id, run_queries.run(run_id, inputs=True)) for run_id in ids))
    steps = {step.id: step for run, _ in found for step in run.steps if _matches(run, step, filters)}
    return [step for step in steps.values() if step.status is Status.PARKED]


async def choose_parked(
    service: Service, runs: Iterable[str], everything: bool, filters: ParkedFilter, scope: Scope | None = None
) -> list[StepInfo]:
    ids = _ids(runs)
    if everything == (bool(ids) or any(value is not None for value in filters.values())):
        raise InvalidInput("Choose the parked runs in one way: by their ids or a filter, or all of them (--all).")
    if not ids:
        return await parked(service, (), filters, scope)
    by_run = {run_id: await parked(service, [run_id], filters) for run_id in ids}
    if left_out := [run_id for run_id, steps in by_run.items() if not steps]:
        raise Conflict(f"Run {left_out[0]} has no parked step that matches. Nothing was changed.")
    return [step for steps in by_run.values() for step in steps]


async def requeue(service: Service, steps: list[StepInfo], note: Note) -> list[str]:
    return await _apply(
        service, steps, note, lambda step, note: commands.operator.retry(run=step.run_id, parked_only=True, note=note)
    )


async def discard(service: Service, steps: list[StepInfo], note: Note) -> list[str]:
    def request(step: StepInfo, note: Note) -> Call[Any]:
        summary = f"it was discarded{note}, after it was parked because {step.error}"
        return commands.operator.discard(run=step.run_id, reason=summary, note=note)

    return await _apply(service, steps, note, request)


async def accept(service: Service, steps: list[StepInfo], note: Note) -> list[str]:
    note = replace(note, bulk=identifiers.new_token())
    calls = [commands.operator.accept(run=s.run_id, step=s.step, attempt=s.attempts, note=note) for s in steps]
    verdicts = await asyncio.gather(*map(service.about, (step.run_id for step in steps), calls))
    if steps and "ok" not in verdicts:
        raise Conflict(
            f"Nothing was accepted: run {steps[0].run_id} is not parked at a mismatch with a stored result that its "
            "code could take. Remove the cause, and retry it."
        )
    return list(dict.fromkeys(step.run_id for step, verdict in zip(steps, verdicts, strict=True) if verdict == "ok"))


async def resolve(service: Service, id: str, decision: str, result: Any, note: Note) -> None:
    checks.choice(decision, "The decision", ("done", "not_done", "fail"))
    if result is not None and decision != "done":
        raise InvalidInput(f"A result was given with {decision!r}: only 'done' takes one.")
    missing = NotFound(f"{checks.brief(id)} names no uncertain attempt. Take the id from `perdure uncertain list`.")
    if not (parts := identifiers.split_step_id(checks.text(id, "The id"))):
        raise missing
    run_id, step, attempt = parts
    outcome = None
    if decision == "done":
        outcome = Commit.of(codec.plain_input(result, "The result"))
    elif decision == "fail":
        outcome = Commit.of(f"The call was interrupted, and then declared failed{note}.", ok=False)
    verdict = await service.about(
        run_id,
        commands.operator.resolve(
            run=run_id, step=step, attempt=attempt, decision=decision, outcome=outcome, note=note
        ),
    )
    if verdict.state == "missing":
        raise missing
    if verdict.state == "decided":
        raise Conflict(f"{id} was already resolved as {verdict.first}{verdict.by}. That decision stands.")
    if verdict.state == "settled":
        raise Conflict(f"{id} is not held for a person. `perdure show {run_id}` says what became of it.")


async def set_paused(service: Service, queue: str, paused: bool, note: Note) -> bool:
    pause = partial(commands.operator.pause, queue=checks.queue(queue), paused=paused, note=note)
    if (verdict := await service.pipelines.first.run(pause())) == "missing":
        known = [each.name for each in (await overview.read(service.pipelines)).overview.queues]
        if queue not in known:
            raise NotFound(f"There is no queue {queue!r}. The queues are: {', '.join(known) or 'none yet'}.")
        verdict = await service.pipelines.first.run(pause(is_known=True))
    await settings.spread_change(service.pipelines)
    return verdict == "ok"


async def _apply(
    service: Service, steps: list[StepInfo], note: Note, request: Callable[[StepInfo, Note], Call[Any]]
) -> list[str]:
    by_run, note = {step.run_id: step for step in steps}, replace(note, bulk=identifiers.new_token())
    verdicts = await asyncio.gather(*(service.about(id, request(step, note)) for id, step in by_run.items()))
    return [run_id for run_id, verdict in zip(by_run, verdicts, strict=True) if verdict == "ok"]


def _ids(runs: Iterable[str]) -> list[str]:
    return [runs] if isinstance(runs, str) else list(dict.fromkeys(runs))


def _matches(run: RunInfo, step: StepInfo, filters: ParkedFilter) -> bool:
    return (
        filters.get("name") in (None, step.name, run.name)
        and filters.get("queue") in (None, step.queue)
        and filters.get("session") in (None, run.session_id)
        and filters.get("cause") in (None, step.cause)
        and filters.get("group") in (None, step.group)
        and (filters.get("error") or "") in (step.error or "")
    )
