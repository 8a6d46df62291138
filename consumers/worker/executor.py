"""Claim steps, run them, and report how they ended. Each worker process has one executor, and one lease."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from functools import partial
from operator import attrgetter
from typing import Any, cast

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.target import Target
from perdure.consumers.execution import current, fault_points, shortage, tracebacks, tracing
from perdure.consumers.execution.containment import scope as scopes
from perdure.consumers.execution.containment import spawning
from perdure.consumers.execution.containment.remains import STUCK_SECONDS, RemainsReporter
from perdure.consumers.execution.containment.scope import Scope
from perdure.consumers.execution.containment.threads import Threads
from perdure.consumers.execution.opening import NotOpened
from perdure.consumers.execution.output import OutputWriter
from perdure.consumers.execution.replay import Replays
from perdure.consumers.execution.runtime import Histories, OnSent, Review, Runtime
from perdure.consumers.execution.tool_step import run_tool_step
from perdure.consumers.execution.workflows import tasks
from perdure.consumers.harnesses.turn import Harness
from perdure.consumers.worker.audit import Audit
from perdure.consumers.worker.capacity import Capacity
from perdure.consumers.worker.claimer import Claimer
from perdure.consumers.worker.crossing import relaying, with_business_key
from perdure.consumers.worker.meter import AttemptReport
from perdure.consumers.worker.replication import Replication
from perdure.consumers.worker.revocations import Revocations
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.upkeep.janitor import Janitor
from perdure.consumers.workspaces.sandbox import Sandbox
from perdure.state import commands
from perdure.state.commands.worker import Settled
from perdure.state.common import handlers
from perdure.state.common.errors import CorruptData, StoreError
from perdure.state.common.redaction import error_text
from perdure.state.lifecycle.restore import restore_all
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, BackOff, Commit, MarkUncertain, Outcome, Park, Prechecked
from perdure.state.model.status_text import with_advice
from perdure.state.model.views import step_kind
from perdure.state.queries.volumes import Volumes
from perdure.state.redis.listener import Listener
from perdure.state.redis.partitions import FIRST
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.store import Store

log = logging.getLogger("perdure.step")
attempt_log = logging.getLogger("perdure.attempt")

_POLL_SECONDS = 1.0
_CHAIN_STEPS = 16  # then the run goes to the back of its queue
_SPARE_THREADS = 16
_NESTED_THREADS = 32
_SETTLE_TRIES = 3
_REPLICA_DELAY = 2.0


def _log_end(lease: Lease, outcome: Outcome, settled: Settled) -> None:
    """Only the reply tells what became of the step: a report may be late, and a failure may park."""
    why = f": {with_advice(outcome.error)!r}" if isinstance(outcome, Abort) else ""
    if settled.late:
        log.warning("%s step %s: attempt %d ended too late to count%s", lease.run, lease.step, lease.attempt, why)
    else:
        log.warning("%s step %s (%s) is %s%s", lease.run, lease.step, lease.handler, settled.label_of(outcome), why)


_SPENT = attrgetter(*AttemptReport._fields[AttemptReport._fields.index("input_tokens") :])


class Executor:
    def __init__(
        self, app: apps.App, store: Store, settings: Settings, *, holder: str, queues: Sequence[str], deps: Any
    ) -> None:
        self.observe: Callable[[AttemptReport], None] | None = None
        self.on_stuck: Callable[[], None] = lambda: None
        """Called when threads past their deadline will not end, so that only ending the process frees them."""
        self._runnables = app.__perdure__.runnables
        self._relays = [outbox.__perdure__ for outbox in app.outboxes]
        self._settings = settings
        self._tracer = tracing.tracer()
        self._holder = holder
        self._queues = queues
        self._pipelines = pipelines = Pipelines(store, restore_all)
        self._replication = Replication(store) if store.replicas else None
        self._runtime = Runtime(
            pipelines.first,
            OutputWriter(pipelines),
            Histories(pipelines),
            Threads(settings.concurrency + _SPARE_THREADS + _NESTED_THREADS, "perdure-tool"),
            deps,
            self._abandon,
            self._perform,
            self._runnables,
            asyncio.Semaphore(_NESTED_THREADS),
            app.model_limits,
            Volumes(pipelines.first),
            Replays(pipelines),
            self._ran_short,
            self._replication.pipelines if self._replication else None,
        )
        self._runtimes = [self._runtime, *map(self._runtime.in_partition, list(pipelines)[1:])]
        spawning.tag_attempts()
        self._remains = RemainsReporter(
            pipelines, holder, lambda work: self._spawn(work, self._followups), lambda: self.on_stuck()
        )
        self._capacity = Capacity(settings.concurrency)
        self._claimer = Claimer(pipelines, self, holder, queues)
        self._listener = Listener(store)
        self._revocations = Revocations(pipelines, holder)
        self._audit = Audit(pipelines, holder)
        watchers = self._revocations.run(self._listener), self._audit.run()
        self._watchers = [asyncio.create_task(watcher) for watcher in watchers]
        if any(isinstance(agent.workspace, Sandbox) for agent in app.agents.values()):
            self._watchers.append(asyncio.create_task(self._runtime.scratch.kept.keep_sweeping(pipelines)))
        # What one partition tells another must outlive a failover, as a `never` tool's intent does.
        self._across = self._replication.pipelines if self._replication else pipelines
        self._steps: set[asyncio.Task[None]] = set()
        self._followups: set[asyncio.Task[None]] = set()
        self._catching_up: set[int] = set()
        self._stuck_threads = 0

    async def serve(self) -> None:
        """Run steps until told to stop claiming, and then until the last has ended."""
        janitor = Janitor(self._pipelines.store, self._listener, self._settings.archive_after)
        async with relaying(self._across, self._pipelines, self._listener, self._holder):
            self._watchers += [asyncio.create_task(relay(self._pipelines.store, False)) for relay in self._relays]
            async with aclosing(janitor):
                await self._claimer.serve(self._listener)
            await self.finish()

    async def claim(
        self, *, limit: int, lane: str | None = None, job: str | None = None, partitions: Sequence[int] = (FIRST,)
    ) -> None:
        """Once, from one of these partitions after another."""
        for partition in partitions:
            limit -= len((await self._claimer.claim(self._pipelines[partition], limit, lane=lane, job=job)).leases)
            if limit <= 0:
                return

    def take_interrupted(self, lanes: dict[str, dict[int, int]]) -> None:
        self._claimer.take_interrupted(lanes)

    async def empty_outboxes(self) -> None:
        await asyncio.gather(*(relay(self._pipelines.store, True) for relay in self._relays))

    async def finish(self) -> None:
        while self._steps or self._followups:
            await asyncio.wait(self._steps | self._followups)

    def stop_claiming(self) -> None:
        self._claimer.stop()
        for runtime in self._runtimes:
            runtime.draining = True

    async def close(self) -> bool:
        """Cancel the running steps, which releasing the process's lease gives back. Returns whether there were none."""
        for runtime in self._runtimes:
            runtime.stopping = True
        if unfinished := self._steps | self._followups:
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished, timeout=0.5)
        for task in self._watchers:
            task.cancel()
        await asyncio.wait(self._watchers)
        if self._replication is not None:
            await self._replication.close()
        await self._listener.close()
        await self._pipelines.close()
        self._runtime.outputs.close()
        self._runtime.scratch.close()
        self._remains.close()
        self._runtime.threads.shutdown()
        return not unfinished and not self._stuck_threads

    def room(self) -> int:
        return self._capacity.free(len(self._steps) + max(self._stuck_threads - _SPARE_THREADS, 0))

    def start(self, lease: Lease, asked: float) -> None:
        self._spawn(self._run_chain(lease, asked), self._steps)

    def give_back(self, lease: Lease) -> None:
        async def report() -> None:
            await self._settle(lease, BackOff("unstarted", "its claim was answered late", counted=0))

        self._spawn(report(), self._followups)

    def catch_up(self, partition: int) -> None:
        """Go on with what a script of this process had no time for. Heartbeats would too, but later."""

        async def go_on() -> None:
            with suppress(StoreError):
                pipeline = self._pipelines[partition]
                while not self._runtime.draining and await pipeline.run(commands.maintenance.catch_up()):
                    pass
            self._catching_up.discard(partition)

        if partition not in self._catching_up:
            self._catching_up.add(partition)
            self._spawn(go_on(), self._followups)

    def _spawn(self, work: Coroutine[Any, Any, None], group: set[asyncio.Task[None]]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            group.discard(task)
            self._claimer.has_room()

        task = asyncio.create_task(work)
        group.add(task)
        task.add_done_callback(forget)

    async def _run_chain(self, lease: Lease, asked: float) -> None:
        for length in itertools.count(1):
            _, settled = await self._perform(lease, asked, partial(self._attempt, lease), length=length)
            if settled.successor is None:
                return
            settled.successor.partition = lease.partition
            lease, asked = settled.successor, settled.asked

    async def _perform(
        self,
        lease: Lease,
        asked: float,
        attempt: Callable[[], Awaitable[Outcome]],
        on_sent: OnSent | None = None,
        *,
        length: int = 0,
    ) -> tuple[Outcome, Settled]:
        """`length` is the step's place in its chain. A nested step has none."""
        outer = current.lease.set(lease)
        self._audit.running.add(lease)
        try:
            if self._tracer is None:
                return await self._attempt_and_settle(lease, asked, attempt, length, on_sent)
            with self._tracer.span(lease) as span:
                outcome, settled = await self._attempt_and_settle(lease, asked, attempt, length, on_sent)
                tracing.note_outcome(span, outcome, settled.label_of(outcome))
                return outcome, settled
        finally:
            self._audit.running.discard(lease)
            current.lease.reset(outer)

    async def _attempt_and_settle(
        self, lease: Lease, asked: float, attempt: Callable[[], Awaitable[Outcome]], length: int, on_sent: OnSent | None
    ) -> tuple[Outcome, Settled]:
        """The stages of every step: confirm the lease, attempt, store the outcome, and report."""
        started, scope = time.monotonic(), Scope(lease, self._remains.announce)
        if self._replication and lease.record["replay"] == "never" and not await self._replication.has_intent(lease):
            outcome: Outcome = BackOff("unstarted", "too few replicas had its intent", counted=0, delay=_REPLICA_DELAY)
        elif time.monotonic() - asked < self._settings.lease / 2 or await self._still_held(lease):
            outcome = await self._in_scope(scope, attempt)
        else:
            outcome = BackOff("unstarted", "its lease ran out before it started", counted=0)
        if isinstance(outcome, Prechecked) and outcome.effect is not None and len(self._pipelines) > 1:
            outcome = await with_business_key(self._across[lease.partition], outcome)
        ended, prechecked = time.monotonic(), isinstance(outcome, Prechecked)
        chain = not self._runtime.draining if prechecked else self._claimer.is_claiming and 0 < length < _CHAIN_STEPS
        fault_points.at("acted", lease, outcome.label)
        on_sent = None if self._replication or scope.tag else on_sent  # both have more to do once it is stored
        settled = await self._settle(lease, outcome, chain=chain, on_sent=on_sent)
        if scope.tag and not scope.failed:
            # Only now, because an attempt whose result is never stored is repeated.
            (scope.end if settled.late else scope.release)()
        label = "waiting" if prechecked and settled.successor is None else outcome.label
        fault_points.at("stored", lease, label)
        settled.asked = ended
        self._report(lease, outcome, settled.label_of(outcome), ended - started)
        return outcome, settled

    async def _in_scope(self, scope: Scope, attempt: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """What a failed attempt started is ended before its outcome is stored, since a retry may follow at once."""
        if scope.is_reconciled:
            tasks.watch(asyncio.get_running_loop())
        self._revocations.attempts[scope] = asyncio.current_task()
        try:
            outcome = await scope.run(attempt)
        except BaseException:
            scope.end()
            if not self._runtime.stopping:
                self._spawn(self._remains.end(scope), self._followups)
            raise
        finally:
            del self._revocations.attempts[scope]
        if scope.error is not None and shortage.is_of_handles(scope.error):
            self._capacity.ran_short(self._running(), error_text(scope.error))
        outcome = tracebacks.report(scope, outcome)
        if isinstance(outcome, Abort) or (isinstance(outcome, Commit) and not outcome.ok):
            await self._remains.end(scope)
        else:
            scope.close()
        return outcome

    def _running(self) -> int:
        return sum(scope.lease.parent is None for scope in self._revocations.attempts)

    def _ran_short(self, error: BaseException) -> None:
        self._capacity.ran_short(self._running() - 1, error_text(error, named=False))

    def _report(self, lease: Lease, outcome: Outcome, label: str, seconds: float) -> None:
        if attempt_log.isEnabledFor(logging.INFO):
            fields = {"outcome": label, "seconds": round(seconds, 6)}
            attempt_log.info(
                "%s step %s (%s): %s", lease.run, lease.step, lease.handler, label, extra={"fields": fields}
            )
        if self.observe is not None:
            usage = getattr(outcome, "usage", None)
            spent = _SPENT(usage) if usage else ()
            waited = lease.record["waited"] / 1000 if "waited" in lease.record else None
            handler = lease.handler
            if handler.startswith("agent:") and not usage and step_kind(lease.record) != "model":
                handler = handlers.for_tool(handlers.parse(handler).name, "(harness)")  # it is no model request
            self.observe(AttemptReport(lease.queue, handler, label, label == "delayed", seconds, waited, *spent))

    async def _still_held(self, lease: Lease) -> bool:
        """After a freeze or an outage, a lease may have been taken back between its grant and its use."""
        while True:
            asked = time.monotonic()
            held = await self._pipelines[lease.partition].run(commands.worker.still_held(lease))
            if not held or time.monotonic() - asked < self._settings.lease / 2:
                return held

    async def _attempt(self, lease: Lease) -> Outcome:
        try:
            runnable, runtime = self._runnables[lease.handler], self._runtimes[lease.partition]
            if isinstance(runnable, Target):
                return await run_tool_step(runtime, lease, runnable)
            if isinstance(runnable, Agent):
                from perdure.consumers.llm.model_step import ModelAttempt

                return await ModelAttempt(runtime, lease, runnable).run()
            from perdure.consumers.harnesses.harness_step import HarnessAttempt

            return await HarnessAttempt(runtime, lease, cast(Harness, runnable)).run()
        except NotOpened as unstarted:
            return unstarted.outcome
        except CorruptData as error:
            return Park("corrupt", str(error))
        except Exception as error:
            started = scopes.of(lease).started
            if not started and shortage.is_cause_of(error):
                self._ran_short(error)
                return shortage.unstarted(lease, error)
            log.exception("%s step %s: perdure could not run it", lease.run, lease.step)
            kind = MarkUncertain if started and lease.record["replay"] == "never" else Park
            return kind("error", f"perdure could not run it: {error_text(error)}", cut=started)

    async def _settle(
        self, lease: Lease, outcome: Outcome, *, chain: bool = False, on_sent: OnSent | None = None
    ) -> Settled:
        """Waits out any outage. If Redis refuses for good, the step's deadline takes it back."""
        token = self._claimer.new_token()
        folded = self._runtime.histories.head(lease.session) if chain else None
        call = commands.worker.settle(lease, outcome, token=token, chain=self._queues if chain else None, folded=folded)
        for _ in range(_SETTLE_TRIES):
            reply = self._pipelines[lease.partition].run(call)
            if on_sent is not None:
                on_sent(outcome, reply)
            try:
                settled = await reply
            except StoreError as error:
                log.error("%s step %s: its outcome could not be stored. %s", lease.run, lease.step, error)
                await asyncio.sleep(_POLL_SECONDS)
            else:
                if settled.late or isinstance(outcome, Abort):
                    _log_end(lease, outcome, settled)
                if self._replication and lease.record["replay"] == "never" and not settled.late:
                    self._spawn(self._replicate(self._replication, lease, outcome, token), self._followups)
                if settled.backlog:
                    self.catch_up(lease.partition)
                return settled
        if isinstance(outcome, Abort):
            log.warning("%s step %s: attempt %d ended with %r", lease.run, lease.step, lease.attempt, outcome.error)
        return Settled(late=True)

    async def _replicate(self, replication: Replication, lease: Lease, outcome: Outcome, token: str) -> None:
        self._audit.running.add(lease)
        try:
            await replication.resend(lease, commands.worker.settle(lease, outcome, token=token))
        finally:
            self._audit.running.discard(lease)

    def _abandon(self, lease: Lease, call: asyncio.Future[Outcome], review: Review) -> None:
        def ended(_: object) -> None:
            self._stuck_threads -= 1

        if not self._runtime.stopping:
            self._stuck_threads += 1
            call.add_done_callback(ended)
            self._spawn(self._await_abandoned(scopes.of(lease), call, review), self._followups)
            if self._stuck_threads >= _SPARE_THREADS:
                self.on_stuck()

    async def _await_abandoned(self, scope: Scope, call: asyncio.Future[Outcome], review: Review) -> None:
        """A thread cannot be interrupted. If it ends soon after all, its result is still stored."""
        await asyncio.wait([call], timeout=STUCK_SECONDS)
        if not call.done():
            self.on_stuck()
        elif not call.cancelled():
            outcome = tracebacks.report(scope, call.result())
            if isinstance(outcome, Commit) and not scope.cut_short:
                await self._settle(scope.lease, await review(outcome))
