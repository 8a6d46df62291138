"""What the operator's commands do, in Python."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from perdure.ops.verify import EffectCheck, verify
from perdure.producers.background import wait
from perdure.producers.client import Blocking
from perdure.state import checks, codec, health, invariants, keys, reads, requests
from perdure.state.checks import Duration
from perdure.state.errors import Conflict, InvalidInput, NotFound
from perdure.state.link import Link
from perdure.state.outcomes import Commit
from perdure.state.reads import Overview
from perdure.state.scripts import Call
from perdure.state.views import RunInfo, Status, StepInfo
from perdure.state.wording import by_whom

_SECOND_LOOK_SECONDS = 0.3


class ParkedFilter(TypedDict, total=False):
    """A parked step matches if it matches all that is given."""

    name: str | None
    """Its tool, or its run's agent or task."""
    queue: str | None
    session: str | None
    cause: str | None
    """crash, hang, lost, exhausted, quota, unknown, corrupt, error or (for a compensation) failed."""
    error: str | None
    """Part of its error's text."""


@dataclass(frozen=True)
class JournalEntry:
    """One event of a run. docs/architecture.md lists the types, and what `data` and `extra` hold in each."""

    id: str
    time: datetime
    type: str
    step: str | None
    attempt: int | None
    details: dict[str, Any]
    data: Any
    extra: Any


@dataclass(frozen=True)
class Diagnosis:
    """`problems` are broken guarantees, or settings that would break them. `warnings` are risks."""

    server: str
    sessions: int
    runs: int
    problems: list[str]
    warnings: list[str]


class Admin(Blocking):
    """Inspect a namespace, and act on what needs a person. `by` and `reason` go into the journal."""

    def status(self) -> Overview:
        return self._run(reads.overview())

    def journal(self, run_id: str) -> list[JournalEntry]:
        return wait(self._journal(run_id))

    def parked(self, runs: Iterable[str] = (), **filters: Unpack[ParkedFilter]) -> list[StepInfo]:
        """The parked steps, oldest run first: all of them, or those of these runs that match."""
        checks.known_names(filters, ParkedFilter, "There is no filter")
        if ids := _ids(runs):
            found = [self._run(reads.run(run_id, inputs=True))[0] for run_id in ids]
        else:
            found = wait(self._indexed("parked"))
        steps = {step.id: step for run in found for step in run.steps if _matches(run, step, filters)}
        return [step for step in steps.values() if step.status is Status.PARKED]

    def retry_parked(
        self,
        runs: Iterable[str] = (),
        *,
        all: bool = False,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[ParkedFilter],
    ) -> list[str]:
        """Requeue the parked steps of the chosen runs, with fresh retries. Returns those runs' ids."""
        steps = self._choose(runs, all, filters)
        return self._apply(steps, lambda step: requests.retry(run=step.run_id, parked_only=True, by=by, reason=reason))

    def discard_parked(
        self,
        runs: Iterable[str] = (),
        *,
        all: bool = False,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[ParkedFilter],
    ) -> list[str]:
        """Fail the chosen runs, so that their sessions go on. Returns their ids. `run.retry()` can undo it."""

        def discard(step: StepInfo) -> Call[str]:
            summary = f"it was discarded{by_whom(by, reason)}, after it was parked because {step.error}"
            return requests.discard(run=step.run_id, summary=summary, by=by, reason=reason)

        return self._apply(self._choose(runs, all, filters), discard)

    def uncertain(self) -> list[StepInfo]:
        """The calls that may or may not have taken effect, oldest run first."""
        steps = {step.id: step for run in wait(self._indexed("uncertain")) for step in run.steps}
        return [step for step in steps.values() if step.status is Status.UNCERTAIN]

    def resolve(
        self,
        id: str,
        decision: Literal["done", "not_done", "fail"],
        result: Any = None,
        *,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Settle an uncertain attempt, once: it is 'done' with `result`, is run again, or has failed."""
        checks.choice(decision, "The decision", ("done", "not_done", "fail"))
        if result is not None and decision != "done":
            raise InvalidInput(f"A result was given with {decision!r}: only 'done' takes one.")
        missing = NotFound(f"{checks.brief(id)} names no uncertain attempt. Take the id from `perdure uncertain list`.")
        if not (parts := keys.split_step_id(checks.text(id, "The id"))):
            raise missing
        run_id, step, attempt = parts
        outcome = None
        if decision == "done":
            outcome = Commit.of(codec.plain_input(result, "The result"))
        elif decision == "fail":
            outcome = Commit.of(f"The call was interrupted, and then declared failed{by_whom(by, reason)}.", ok=False)
        verdict = self._run(
            requests.resolve(
                run=run_id, step=step, attempt=attempt, decision=decision, outcome=outcome, by=by, reason=reason
            )
        )
        if verdict.state == "missing":
            raise missing
        if verdict.state == "decided":
            raise Conflict(f"{id} was already resolved as {verdict.first}{verdict.by}. That decision stands.")
        if verdict.state == "settled":
            raise Conflict(f"{id} is not held for a person. `perdure show {run_id}` says what became of it.")

    def verify(self, run_id: str, *, timeout: Duration = 30.0, queue: str | None = None) -> list[EffectCheck]:
        """Have workers ask the reconcilers whether the finished effects of a run and its descendants still hold."""
        seconds = checks.seconds(timeout, "timeout=")
        return wait(verify(self._service, run_id, seconds, None if queue is None else checks.queue(queue)))

    def doctor(self) -> Diagnosis:
        """Check the server's settings, and everything stored against the guarantees. It writes nothing."""
        link = Link(self._service.store)
        try:
            server = health.check_server(link)
        finally:
            link.close()
        findings = wait(self._check_store())
        unserved = [
            f"Queue {queue.name!r} has work, and no worker serves it."
            for queue in self.status().queues
            if not queue.workers and (queue.queued or queue.delayed)
        ]
        return Diagnosis(
            server.version,
            findings.sessions,
            findings.runs,
            server.problems + findings.violations,
            server.warnings + unserved,
        )

    def _choose(self, runs: Iterable[str], everything: bool, filters: ParkedFilter) -> list[StepInfo]:
        ids = _ids(runs)
        narrowed = bool(ids) or any(value is not None for value in filters.values())
        if narrowed == everything:
            raise InvalidInput("Choose the parked runs in one way: by their ids or a filter, or all of them (--all).")
        if not ids:
            return self.parked(**filters)
        by_run = {run_id: self.parked([run_id], **filters) for run_id in ids}
        if left_out := [run_id for run_id, steps in by_run.items() if not steps]:
            raise Conflict(f"Run {left_out[0]} has no parked step that matches. Nothing was changed.")
        return [step for steps in by_run.values() for step in steps]

    def _apply(self, steps: list[StepInfo], request: Callable[[StepInfo], Call[str]]) -> list[str]:
        by_run = {step.run_id: step for step in steps}

        async def apply() -> list[str]:
            return await asyncio.gather(*(self._service.pipeline.run(request(step)) for step in by_run.values()))

        return [run_id for run_id, verdict in zip(by_run, wait(apply()), strict=True) if verdict == "ok"]

    async def _indexed(self, index: str) -> list[RunInfo]:
        return await reads.indexed_runs(self._service.pipeline, index, inputs=True)

    async def _journal(self, run_id: str) -> list[JournalEntry]:
        entries = []
        async for entry in reads.run_journal(self._service.pipeline, run_id):
            details = entry.event.model_dump(exclude={"v", "token"}, exclude_none=True)
            kind, step, attempt = details.pop("type"), details.pop("step", None), details.pop("attempt", None)
            entries.append(JournalEntry(entry.id, entry.time, kind, step, attempt, details, entry.data, entry.extra))
        return entries

    async def _check_store(self) -> invariants.Findings:
        findings = await invariants.check_store(self._service.pipeline)
        if findings.violations:
            # A job is in no queue for the moment between a stock worker's pop and its claim.
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            still = set((await invariants.check_store(self._service.pipeline)).violations)
            findings.violations = [violation for violation in findings.violations if violation in still]
        return findings


def _ids(runs: Iterable[str]) -> list[str]:
    return [runs] if isinstance(runs, str) else list(dict.fromkeys(runs))


def _matches(run: RunInfo, step: StepInfo, filters: ParkedFilter) -> bool:
    return (
        filters.get("name") in (None, step.name, run.name)
        and filters.get("queue") in (None, step.queue)
        and filters.get("session") in (None, run.session_id)
        and filters.get("cause") in (None, step.cause)
        and (filters.get("error") or "") in (step.error or "")
    )
