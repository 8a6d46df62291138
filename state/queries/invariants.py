"""Check a live store against the guarantees. It only reads, and workers may go on meanwhile."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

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
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.refusals import NewerSession
from perdure.state.redis.scripts import Call

_SESSIONS_AT_ONCE = 100
_RUNS_PER_CALL = 100


@dataclass
class Findings:
    sessions: int = 0
    runs: int = 0
    violations: list[str] = field(default_factory=list)
    unchecked: Counter[str] = field(default_factory=Counter)
    """How many sessions could not be read, by the reason."""


@dataclass
class _StepTrail:
    """What the journal has said of one step so far."""

    attempt: int = 0
    started: bool = False
    marked: bool = False
    may_have_acted: bool = False
    open_request: int | None = None


async def check_store(pipeline: Pipeline) -> Findings:
    findings = Findings()
    # Read before the records, so a step that has a marker here can have no record there.
    trails: dict[str, dict[str, _StepTrail]] = {run: {} for run in await run_queries.index(pipeline, "active")}
    sessions = await run_queries.index(pipeline, "sessions")
    for start in range(0, len(sessions), _SESSIONS_AT_ONCE):
        group = sessions[start : start + _SESSIONS_AT_ONCE]
        _, heads = await snapshots.heads(pipeline, group)
        journals = [(s, _entries(pipeline, s, head.version is not None)) for s, head in zip(group, heads, strict=True)]
        await asyncio.gather(*(_check_journal(session, entries, trails, findings) for session, entries in journals))

    run_ids = list(trails)
    for start in range(0, len(run_ids), _RUNS_PER_CALL):
        group = run_ids[start : start + _RUNS_PER_CALL]
        reports: list[Any] = await pipeline.run(Call("check_runs", list, runs=group))
        for run, (problems, unfinished) in zip(group, reports, strict=True):
            findings.violations += [f"{run} {problem.decode()}" for problem in problems]
            for step in map(bytes.decode, unfinished):
                if step in trails[run] and trails[run][step].marked:
                    findings.violations.append(f"{run} step {step} has a marker but is unfinished")
    strays: list[bytes] = await pipeline.run(Call("check_indexes", list))
    findings.violations += map(bytes.decode, strays)
    findings.sessions, findings.runs = len(sessions), len(run_ids)
    return findings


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
            if problem := _check_entry(entry, accepted, trails.get(entry.run, {})):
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
