"""Check a live store against the guarantees. It only reads, and workers may go on meanwhile."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from perdure.state.common import identifiers
from perdure.state.common.errors import ArchiveUnavailable, StoreError, StoreUnavailable
from perdure.state.model.events import (
    Aborted,
    Appended,
    Asked,
    Checkpoint,
    Decided,
    DocumentEdit,
    Entry,
    FilesEdit,
    Input,
    Intent,
    Marker,
    NotDone,
    Resolved,
    SessionNote,
    Uncertain,
    Unreadable,
)
from perdure.state.model.outcomes import DEFINITE_CAUSES
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.refusals import NewerSession
from perdure.state.redis.scripts import Call, script

_PARTITIONS_AT_ONCE = 4


@dataclass
class Findings:
    sessions: int = 0
    runs: int = 0
    violations: list[str] = field(default_factory=list)
    unchecked: Counter[str] = field(default_factory=Counter)
    """How many sessions could not be read, by the reason."""
    undone: set[str] = field(default_factory=set)
    """The steps whose compensation has a marker, each as RUN:STEP. Any run of a step's tree may hold that marker."""


@dataclass
class _StepTrail:
    """What the journal has said of one step so far."""

    attempt: int = 0
    started: bool = False
    marked: bool = False
    may_have_acted: bool = False
    open_request: int | None = None


class Checked(NamedTuple):
    problems: list[str]
    unfinished: list[str]
    """The steps that were looked at, each as RUN:STEP."""
    rest: str | None = None
    """What is left, to pass back."""


@script("queries.check_runs")
def _check_runs(*, runs: Sequence[str], rest: str | None) -> Call[Checked]: ...
@script("queries.check_indexes")
def _check_indexes(*, rest: str | None) -> Call[Checked]: ...


async def check_store(pipelines: Pipelines) -> Findings:
    findings = Findings()
    for group in snapshots.in_groups(list(pipelines), _PARTITIONS_AT_ONCE):
        await asyncio.gather(*(_check_partition(pipeline, findings) for pipeline in group))
    return findings


async def _check_partition(pipeline: Pipeline, findings: Findings) -> None:
    # Read before the records, so a step that has a marker here can have no record there.
    trails: dict[str, dict[str, _StepTrail]] = {run: {} for run in await run_queries.index(pipeline, "active")}
    sessions = await run_queries.index(pipeline, "sessions")
    for group in snapshots.in_groups(sessions):
        _, heads = await snapshots.heads(pipeline, group)
        journals = [(s, _entries(pipeline, s, head.version is not None)) for s, head in zip(group, heads, strict=True)]
        await asyncio.gather(*(_check_journal(session, entries, trails, findings) for session, entries in journals))

    checks = [
        (_check_runs(runs=group, rest=None), partial(_check_runs, runs=()))
        for group in snapshots.in_groups(list(trails))
    ]
    for call, go_on in (*checks, (_check_indexes(rest=None), partial(_check_indexes))):
        while True:
            checked = await pipeline.run(call)
            findings.violations += checked.problems
            for run, _, step in (ref.partition(":") for ref in checked.unfinished):
                if step in trails[run] and trails[run][step].marked:
                    findings.violations.append(f"{run} step {step} has a marker but is unfinished")
            if checked.rest is None:
                break
            call = go_on(rest=checked.rest)
    findings.sessions += len(sessions)
    findings.runs += len(trails)


def check_entries(entries: Iterable[Entry]) -> tuple[int, str] | None:
    """The place of the first entry that breaks a guarantee, and how."""
    accepted: set[str] = set()
    trails: dict[str, dict[str, _StepTrail]] = defaultdict(lambda: defaultdict(_StepTrail))
    problems = ((place, _check_entry(entry, accepted, trails[entry.run])) for place, entry in enumerate(entries))
    return next(((place, problem) for place, problem in problems if problem), None)


async def _entries(pipeline: Pipeline, session: str, archived: bool) -> AsyncIterator[Entry]:
    if archived:
        for entry in (await snapshots.read(pipeline, session)).journal():
            yield entry
    else:
        async for entry in run_queries.journal(pipeline, session, whole=True):
            yield entry


async def _check_journal(
    session: str, entries: AsyncIterator[Entry], trails: dict[str, dict[str, _StepTrail]], findings: Findings
) -> None:
    accepted: set[str] = set()
    try:
        async for entry in entries:
            if identifiers.is_run_id(entry.run) and not trails.get(entry.run):
                trails[entry.run] = defaultdict(_StepTrail)
            problem = _check_entry(entry, accepted, trails.get(entry.run, {})) or _check_undoing(entry, findings.undone)
            if problem:
                owner = entry.run if identifiers.is_run_id(entry.run) else f"session {session}"
                findings.violations.append(f"{owner} journal entry {entry.id} {problem}")
    except (ArchiveUnavailable, NewerSession) as error:
        findings.unchecked[str(error)] += 1
    except StoreUnavailable:
        raise
    except StoreError as error:
        findings.violations.append(f"session {session} has a journal that cannot be read: {error}")


def _check_entry(entry: Entry, accepted: set[str], steps: dict[str, _StepTrail]) -> str | None:
    event = entry.event
    if isinstance(event, Unreadable):
        return f"cannot be read: {event.problem}"
    if not entry.run and isinstance(event, Appended | Checkpoint | DocumentEdit | FilesEdit | SessionNote):
        return None
    if isinstance(event, Input):
        if entry.run in accepted:
            return "is a second input"
        accepted.add(entry.run)
    elif entry.run not in accepted:
        return "comes before its run's input"
    elif isinstance(event, Intent):
        return _check_intent(event, steps[event.step])
    elif isinstance(event, Marker):
        return _check_marker(event, steps[event.step])
    elif isinstance(event, Uncertain):
        steps[event.step].may_have_acted = True
    elif (isinstance(event, Resolved) and event.decision != "done") or (isinstance(event, NotDone) and event.believed):
        steps[event.step].may_have_acted = False
    elif isinstance(event, Aborted) and event.cause in DEFINITE_CAUSES and event.mode is None:
        steps[event.step].may_have_acted &= event.attempt != steps[event.step].attempt
    elif isinstance(event, Decided):
        return _check_decision(event, steps[event.step])
    elif isinstance(event, Asked):
        steps[event.step].open_request = event.request
    return None


def _check_undoing(entry: Entry, undone: set[str]) -> str | None:
    if isinstance(entry.event, Marker) and (step := entry.event.undoes):
        if step in undone:
            return f"undoes step {step} a second time"
        undone.add(step)
    return None


def _check_intent(event: Intent, trail: _StepTrail) -> str | None:
    problem = None
    if trail.marked:
        problem = f"starts step {event.step} after its marker"
    elif event.attempt != trail.attempt + (not event.mode and not event.resumed):
        problem = f"starts attempt {event.attempt} of step {event.step} after attempt {trail.attempt}"
    elif trail.may_have_acted and event.mode is None:
        problem = f"starts step {event.step} again, though it may have taken effect"
    trail.attempt, trail.started = event.attempt, True
    trail.may_have_acted |= event.replay == "never"
    return problem


def _check_decision(event: Decided, trail: _StepTrail) -> str | None:
    asked, trail.open_request = trail.open_request, None
    return None if asked == event.request else f"decides a request of step {event.step} that is not open"


def _check_marker(event: Marker, trail: _StepTrail) -> str | None:
    if trail.marked:
        return f"is a second marker for step {event.step}"
    trail.marked = True
    if event.attempt != trail.attempt or not trail.started:
        return f"completes step {event.step} from attempt {event.attempt}, which is not its latest"
    return None
