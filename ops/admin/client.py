"""`Admin`: the operator's commands, in Python."""

import asyncio
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Unpack

from perdure.ops.admin import parked as parked_steps
from perdure.ops.admin import service as operate
from perdure.ops.admin.data import DataAdmin
from perdure.ops.admin.parked import ParkedFilter
from perdure.ops.admin.service import JournalEntry
from perdure.ops.admin.verify import EffectCheck, verify
from perdure.producers.background import wait
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.paging import Paging
from perdure.state.model.actions import Action, Note
from perdure.state.model.views import StepInfo
from perdure.state.queries import actions as action_queries
from perdure.state.queries import attention, invariants, overview
from perdure.state.queries.attention import ParkedGroup
from perdure.state.queries.overview import Overview
from perdure.state.redis import health, nodes
from perdure.state.redis.link import Link
from perdure.state.redis.nodes import NodeInfo
from perdure.state.redis.refusals import MOVING
from perdure.state.schedules import damage

if TYPE_CHECKING:
    from perdure.consumers.definitions.app import App
    from perdure.ops.admin.rehearsal import Hazard

_SECOND_LOOK_SECONDS = 0.3
_ONLY_WARNINGS = ("start", "unknown")


@dataclass(frozen=True)
class Diagnosis:
    """`problems` are broken guarantees, or settings or code that would break them. `warnings` are risks, and what
    could not be checked. The command exits with 1 exactly if there are problems.
    """

    server: str
    sessions: int
    runs: int
    problems: list[str]
    warnings: list[str]
    hazards: list["Hazard"]
    """The stored runs and documents that deploying the given app would affect."""
    nodes: list[NodeInfo] = field(default_factory=list)
    """The primaries of a cluster."""


def _deploy_problems(hazards: list["Hazard"]) -> list[str]:
    count = len({hazard.run_id or hazard.session_id for hazard in hazards if hazard.outcome != "wait"})
    return [f"Deploying this code would stop {count:,} of the stored runs or sessions."] if count else []


def _awaited_servers(fleet: overview.Fleet) -> list[str]:
    warnings = (
        f"Worker {process.worker} cannot run the agent {each['agent']} until it has listed the tools of the MCP server "
        f"{each['server']}: {each['why']}."
        if each["server"]
        else f"Worker {process.worker} left out the agent {each['agent']}. {each['why']}"
        for process in fleet.processes
        if process.lease_ends >= fleet.time
        for each in process.awaited
    )
    return list(dict.fromkeys(warnings))


class Admin(DataAdmin):
    """Inspect a namespace, and act on held steps. `by` and `reason` go into the journal and the log."""

    def status(self) -> Overview:
        return wait(overview.read(self._service.pipelines)).overview

    def journal(self, run_id: str) -> list[JournalEntry]:
        return wait(operate.journal(self._service, run_id))

    def parked(self, runs: Iterable[str] = (), **filters: Unpack[ParkedFilter]) -> list[StepInfo]:
        """The parked steps, longest parked first: all of them, or those of these runs that match."""
        return wait(parked_steps.listed(self._service, runs, filters))

    def parked_groups(self) -> list[ParkedGroup]:
        """The parked steps by cause and tool, largest group first."""
        return wait(attention.groups(self._service.pipelines, Paging())).items

    def retry_parked(
        self,
        runs: Iterable[str] = (),
        *,
        all: bool = False,
        steps: Iterable[str] = (),
        expect: int | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[ParkedFilter],
    ) -> list[str]:
        """Requeue the chosen steps, with fresh retries. Returns their runs' ids.

        `steps` are ids of parked steps, and `expect` is how many steps you saw. If one of `steps` is no longer parked,
        or the choice matches another number, it raises `Conflict` and changes nothing.
        """
        choice = wait(parked_steps.choose(self._service, runs, all, filters, steps=steps, expect=expect))
        return wait(parked_steps.requeue(self._service, choice, Note(by, reason)))

    def accept_parked(
        self,
        runs: Iterable[str] = (),
        *,
        all: bool = False,
        steps: Iterable[str] = (),
        expect: int | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[ParkedFilter],
    ) -> list[str]:
        """Let the chosen workflows go on with what they stored where their code differs. Returns their runs' ids."""
        choice = wait(parked_steps.choose(self._service, runs, all, filters, steps=steps, expect=expect))
        return wait(parked_steps.accept(self._service, choice, Note(by, reason)))

    def discard_parked(
        self,
        runs: Iterable[str] = (),
        *,
        all: bool = False,
        steps: Iterable[str] = (),
        expect: int | None = None,
        by: str | None = None,
        reason: str | None = None,
        **filters: Unpack[ParkedFilter],
    ) -> list[str]:
        """Fail the chosen runs, so that their sessions go on. Returns their ids. `run.retry()` can undo it."""
        choice = wait(parked_steps.choose(self._service, runs, all, filters, steps=steps, expect=expect))
        return wait(parked_steps.discard(self._service, choice, Note(by, reason)))

    def uncertain(self) -> list[StepInfo]:
        """The calls that may or may not have taken effect, longest held first."""
        return wait(attention.steps(self._service.pipelines, "uncertain", Paging())).items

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
        wait(operate.resolve(self._service, id, decision, result, Note(by, reason)))

    def pause(self, queue: str, *, by: str | None = None, reason: str | None = None) -> bool:
        """Start no more steps from a queue. Running ones finish. False if it was paused already."""
        return wait(operate.set_paused(self._service, queue, True, Note(by, reason)))

    def resume(self, queue: str, *, by: str | None = None, reason: str | None = None) -> bool:
        """False if it was not paused."""
        return wait(operate.set_paused(self._service, queue, False, Note(by, reason)))

    def actions(self, limit: int = 100) -> list[Action]:
        """Operators' actions on runs and queues, newest first. The latest 10,000 are kept."""
        return wait(action_queries.page(self._service.pipelines, checks.count(limit, "limit=", most=10_000))).items

    def action_runs(self, id: str) -> list[str]:
        """All the runs of one of `actions()`, in the order of their ids."""
        found, cursor = list[str](), None
        while True:
            page = wait(action_queries.runs(self._service.pipelines, id, 1000, cursor))
            found += page.items
            if (cursor := page.cursor) is None:
                return found

    def verify(self, run_id: str, *, timeout: Duration = 30.0, queue: str | None = None) -> list[EffectCheck]:
        """Have workers ask the reconcilers whether the finished effects of a run and its descendants still hold."""
        seconds = checks.seconds(timeout, "timeout=")
        return wait(verify(self._service, run_id, seconds, None if queue is None else checks.queue(queue)))

    def doctor(self, app: "App | None" = None) -> Diagnosis:
        """Check the server's settings, and all that is stored against the guarantees and an app. It writes nothing."""
        with closing(Link(self._service.store)) as link:
            server = health.diagnose(link)
        primaries = nodes.read(self._service.store)
        if not server.is_whole:
            unread = "What is stored was not checked, because a part of the cluster cannot be read."
            return Diagnosis(server.version, 0, 0, server.problems, [*server.warnings, unread], [], primaries)
        findings = wait(self._check_store())
        fleet = wait(overview.read(self._service.pipelines))
        queues = fleet.overview.queues
        unserved = [
            f"Queue {queue.name!r} has work, and no worker serves it."
            for queue in queues
            if not queue.workers and (queue.queued or queue.delayed)
        ]
        paused = [f"Queue {queue.name!r} is paused." for queue in queues if queue.paused]
        unchecked = [f"{count:,} sessions were not checked. {why}" for why, count in findings.unchecked.items()]
        foreseen = [] if app is None else wait(self._rehearse(app))
        unlisted = [] if app is None else [each for each in app.__perdure__.awaited() if each["server"]]
        unchecked += [
            f"The agent {each['agent']} was not checked: the tools of its MCP server {each['server']} could not be "
            f"listed: {each['why']}."
            for each in unlisted
        ]
        doubts = [
            f"Run {each.run_id}{' was not checked' * (each.outcome == 'unknown')}: {each.reason}"
            for each in foreseen
            if each.outcome in _ONLY_WARNINGS
        ]
        hazards = [each for each in foreseen if each.outcome not in _ONLY_WARNINGS]
        return Diagnosis(
            server.version,
            findings.sessions,
            findings.runs,
            server.problems + [MOVING] * fleet.overview.moving + findings.violations + _deploy_problems(hazards),
            server.warnings + server.unchecked + unserved + paused + _awaited_servers(fleet) + unchecked + doubts,
            hazards,
            primaries,
        )

    async def _rehearse(self, app: "App") -> list["Hazard"]:
        from perdure.ops.admin.rehearsal import rehearse

        return await rehearse(self._service.pipelines, app)

    async def _check_store(self) -> invariants.Findings:
        findings = await invariants.check_store(self._service.pipelines)
        if findings.violations:
            # A job is in no queue for the moment between a stock worker's pop and its claim.
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            still = set((await invariants.check_store(self._service.pipelines)).violations)
            findings.violations = [violation for violation in findings.violations if violation in still]
        findings.violations += await damage.problems(self._service.pipelines)
        return findings
