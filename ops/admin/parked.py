"""Choose parked steps, and act on exactly those. The coroutines run on the service's loop."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, TypedDict

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.commands.operator import REQUEUED_AT_ONCE, chosen
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.common.paging import Page, Paging
from perdure.state.common.scope import Scope
from perdure.state.model.actions import Note
from perdure.state.model.views import RunInfo, Status, StepInfo
from perdure.state.queries import attention, snapshots

_AT_ONCE = 200
_AGAIN = "Nothing was changed. List the parked steps again, and confirm those."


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
    until: datetime | None
    """It was parked at this time, or before."""


class Choice(NamedTuple):
    steps: list[StepInfo]
    is_confirmed: bool
    """The caller named or counted them, so it is a conflict if another's action comes first."""


async def page(service: Service, filters: ParkedFilter, paging: Paging) -> Page[StepInfo]:
    _check(filters)
    group, cause = (checks.optional_text(filters.get(name), f"{name}=") for name in ("group", "cause"))
    return await attention.steps(
        service.pipelines,
        "parked",
        paging,
        group=group and codec.well_formed(group),
        cause=cause and codec.well_formed(cause),
        until=filters.get("until"),
        matches=lambda run, step: _matches(run, step, filters),
    )


async def listed(service: Service, runs: Iterable[str], filters: ParkedFilter) -> list[StepInfo]:
    if not (ids := _ids(runs)):
        return (await page(service, filters, Paging())).items
    return _once((await _by_run(service, ids, filters)).values())


async def choose(
    service: Service,
    runs: Iterable[str],
    everything: bool,
    filters: ParkedFilter,
    *,
    steps: Iterable[str] = (),
    expect: int | None = None,
    scope: Scope | None = None,
) -> Choice:
    _check(filters)
    ids, attempts = _ids(runs), _ids(steps)
    if filters.get("error") == "":
        raise InvalidInput("The error to look for is empty, so it would choose every step. Give some text, or --all.")
    if expect is not None and (type(expect) is not int or expect < 0):
        raise InvalidInput(f"expect= is {checks.brief(expect)}: pass the number of parked steps that you saw.")
    given = {name for name, value in filters.items() if value is not None} - ({"until"} if everything else set())
    if bool(everything) + bool(ids or given) + bool(attempts) != 1:
        raise InvalidInput(
            "Choose the parked runs in one way: by their ids or a filter, by the ids of their steps (--step), "
            "or all of them (--all)."
        )
    if attempts:
        found = await _attempts(service, attempts)
    elif ids:
        by_run = await _by_run(service, ids, filters)
        if left_out := [run_id for run_id, own in by_run.items() if not own]:
            raise Conflict(f"Run {left_out[0]} has no parked step that matches. Nothing was changed.")
        found = _once(by_run.values())
    else:
        found = (await page(service, filters, Paging(scope=scope))).items
    if expect not in (None, len(found)):
        raise Conflict(
            f"The number of parked steps that match is {len(found):,}, and you expected {expect:,}. {_AGAIN}"
        )
    return Choice(found, bool(attempts) or expect is not None)


async def requeue(service: Service, choice: Choice, note: Note) -> list[str]:
    async def act(run: str, own: list[StepInfo], note: Note) -> bool:
        changed = False
        for some in snapshots.in_groups(own, REQUEUED_AT_ONCE):
            call = commands.operator.requeue(run=run, steps=list(map(chosen, some)), is_noted=changed, note=note)
            changed |= await service.about(run, call) == "ok"
        return changed

    return await _apply(choice, note, act)


async def discard(service: Service, choice: Choice, note: Note) -> list[str]:
    async def act(run: str, own: list[StepInfo], note: Note) -> bool:
        for step in reversed(own):
            summary = f"it was discarded{note}, after it was parked because {step.error}"
            call = commands.operator.discard(run=run, step=chosen(step), reason=summary, note=note)
            if await service.about(run, call) == "ok":
                return True
        return False

    return await _apply(choice, note, act)


async def accept(service: Service, choice: Choice, note: Note) -> list[str]:
    async def act(run: str, own: list[StepInfo], note: Note) -> bool:
        calls = (commands.operator.accept(run=run, step=s.step, attempt=s.attempts, note=note) for s in own)
        return "ok" in [await service.about(run, call) for call in calls]

    changed = await _apply(Choice(choice.steps, False), note, act)
    if choice.steps and not changed:
        raise Conflict(
            f"Nothing was accepted: run {choice.steps[0].run_id} is not parked at a mismatch with a stored result that "
            "its code could take. Remove the cause, and retry it."
        )
    return changed


async def _apply(choice: Choice, note: Note, act: Callable[[str, list[StepInfo], Note], Awaitable[bool]]) -> list[str]:
    steps = choice.steps
    note = replace(note.about_steps(steps), bulk=identifiers.new_token())
    by_run, changed = dict[str, list[StepInfo]](), list[str]()
    for step in steps:
        by_run.setdefault(step.run_id, []).append(step)
    for runs in snapshots.in_groups(list(by_run), _AT_ONCE):
        done = await asyncio.gather(*(act(run, by_run[run], note) for run in runs))
        changed += (run for run, is_changed in zip(runs, done, strict=True) if is_changed)
    if choice.is_confirmed and steps and not changed:
        raise Conflict(_gone(steps[0].id))
    return changed


def _gone(id: str) -> str:
    return f"The step {id} is no longer parked at that attempt. {_AGAIN}"


async def _by_run(service: Service, ids: list[str], filters: ParkedFilter) -> dict[str, list[StepInfo]]:
    async def of(run_id: str) -> list[StepInfo]:
        run, steps = await attention.of_tree(await service.pipelines.of_run(run_id), run_id)
        return [step for step in steps if step.status is Status.PARKED and _matches(run, step, filters)]

    _check(filters)
    return dict(zip(ids, await asyncio.gather(*map(of, ids)), strict=True))


async def _attempts(service: Service, ids: list[str]) -> list[StepInfo]:
    refs = []
    for id in ids:
        if not (parts := identifiers.split_step_id(checks.text(id, "Each of steps="))):
            raise InvalidInput(f"{checks.brief(id)} is not a step's id. Take the id from `perdure parked show`.")
        refs.append(f"{parts[0]}:{parts[1]}")
    parked = {step.id: step for step in await attention.at(service.pipelines, refs) if step.status is Status.PARKED}
    if gone := [id for id in ids if id not in parked]:
        raise Conflict(_gone(gone[0]))
    return [parked[id] for id in ids]


def _check(filters: ParkedFilter) -> None:
    checks.known_names(filters, ParkedFilter, "There is no filter")
    if (until := filters.get("until")) is not None:
        checks.timestamp(until, "until=")


def _ids(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def _once(lists: Iterable[list[StepInfo]]) -> list[StepInfo]:
    """A child's step is also one of its top run's."""
    return list({step.id: step for steps in lists for step in steps}.values())


def _matches(run: RunInfo, step: StepInfo, filters: ParkedFilter) -> bool:
    return (
        filters.get("name") in (None, step.name, run.name)
        and filters.get("queue") in (None, step.queue)
        and filters.get("session") in (None, run.session_id)
        and filters.get("cause") in (None, step.cause)
        and filters.get("group") in (None, step.group)
        and (filters.get("error") or "") in (step.error or "")
        and step.since <= (filters.get("until") or step.since)
    )
