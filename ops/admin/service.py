"""Operators' actions, shared by `Admin` and the HTTP API. The coroutines run on the service's loop."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, InvalidInput, NotFound
from perdure.state.model import evidence
from perdure.state.model.actions import Note
from perdure.state.model.events import Entry
from perdure.state.model.outcomes import Commit
from perdure.state.partitions import settings
from perdure.state.queries import attention, overview
from perdure.state.queries import runs as run_queries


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
        outcome = Commit.of(result := codec.plain_input(result, "The result"))
    elif decision == "fail":
        outcome = Commit.of(f"The call was interrupted, and then declared failed{note}.", ok=False)
    held = await attention.at(service.pipelines, [f"{run_id}:{step}"])
    note = note.about_steps(held).about(result=result)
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
