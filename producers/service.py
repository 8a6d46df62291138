"""The operations that both clients share. The coroutines run on the background loop."""

import asyncio
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

from perdure.producers import background
from perdure.producers.submitter import Submitter
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.checks import Duration
from perdure.state.common.errors import (
    ArchiveUnavailable,
    Conflict,
    InvalidInput,
    NeedsAttention,
    NotFound,
    RunCancelled,
    RunFailed,
    StoreUnavailable,
    WaitTimeout,
)
from perdure.state.common.paging import Paging
from perdure.state.common.waiting import pause
from perdure.state.lifecycle.restore import restore_all
from perdure.state.model import edits, step_ids, views
from perdure.state.model.actions import Note
from perdure.state.model.usage import Budget, budget_fields
from perdure.state.model.views import Approval, RunInfo, Status
from perdure.state.queries import attention
from perdure.state.queries import runs as run_queries
from perdure.state.redis.listener import Listener
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call
from perdure.state.redis.store import Store

T = TypeVar("T")

OUTAGE_PATIENCE = 10.0
MAX_SIGNAL_BYTES = 1024 * 1024
_POLL_SECONDS = 2.0
_LAST_LOOK_SECONDS = 2.0


class Service:
    def __init__(self, url: str | None, namespace: str | None, archive: str | None = None) -> None:
        self.store = Store(url, namespace, archive)
        self.closed = False
        self._latest_run: str | None = None
        self._open()

    @property
    def pipelines(self) -> Pipelines:
        if self._pid != os.getpid():
            self.forget_parent()
        return self._pipelines

    def forget_parent(self) -> None:
        """After a fork. Closing or collecting the inherited connections would disturb the parent."""
        if self._pid != os.getpid():
            background.in_use.add((self._pipelines, self._listener))
            self._open()

    @property
    def listener(self) -> Listener:
        _ = self.pipelines  # which notices a fork
        return self._listener

    async def about(self, run_id: str, call: Call[T]) -> T:
        """Make a call in the partition of a run."""
        return await (await self.pipelines.of_run(run_id)).run(call)

    async def about_session(self, session_id: str, call: Call[T]) -> T:
        return await (await self.pipelines.of_session(session_id)).run(call)

    async def submit(self, submission: Submission) -> str:
        """The submission may get another id, which leads to its partition."""
        _ = self.pipelines
        run_id = await self._submitter.submit(submission)
        self._latest_run = submission.run
        return run_id

    async def info(self, run_id: str) -> RunInfo:
        return (await self.about(run_id, run_queries.run(run_id)))[0]

    async def result(self, run_id: str, timeout: Duration | None) -> Any:
        deadline = None if timeout is None else time.monotonic() + checks.seconds(timeout, "timeout=")
        run_queries.check_run_id(run_id)
        changed, watched = asyncio.Event(), set[str]()
        with ExitStack() as stack:
            # A run that was just submitted has hardly ended, so its first look waits for the subscription.
            is_new, self._latest_run = run_id == self._latest_run, None
            is_new = is_new and self.listener.hears((await self.pipelines.of_run(run_id)).partition)
            finished, outcome, answering = (False, None, run_id) if is_new else await self._look(run_id, deadline)
            while not finished:
                left = _POLL_SECONDS if deadline is None else deadline - time.monotonic()
                if left <= 0 and outcome is not None:
                    raise WaitTimeout(run_id, f"it waits for {outcome}")
                if answering not in watched and (home := self.pipelines.last_seen(run_id)):
                    watched.add(answering)
                    channels = [home.keys("changed", answering)]
                    stack.enter_context(self.listener.watching(channels, changed, partition=home.partition))
                await pause(changed, max(min(left, _POLL_SECONDS), 0))
                finished, outcome, answering = await self._look(run_id, deadline)
            return outcome

    async def retry(self, run_id: str, budget: Budget | None = None, note: Note | None = None) -> None:
        run_queries.check_run_id(run_id)
        note, limits = note or Note(), budget_fields(budget)
        if not note.bulk:
            run, steps = await attention.of_tree(await self.pipelines.of_run(run_id), run_id)
            note = note.about_steps([] if run.ended else [step for step in steps if step.status is Status.PARKED])
        call = commands.operator.retry(run=run_id, budget=limits, note=note)
        if (verdict := await self.about(run_id, call)) != "ok":
            info = await self.info(run_id)
            if verdict == "undone":
                raise Conflict(f"Run {run_id} was compensated, so it cannot be resumed. Submit it anew.")
            if verdict == "child":
                raise Conflict(f"Run {run_id} is a child of {info.parent_id}. Retry the top run, which resumes it.")
            hint = f" It waits for {info.waits_for}" if info.waits_for else ""
            raise Conflict(f"Run {run_id} is {info.status}, and only a failed or parked run can be retried.{hint}")

    async def cancel(self, run_id: str, compensate: bool, note: Note, *, unstarted: bool = False) -> bool:
        run_queries.check_run_id(run_id)
        verdict = await self.about(
            run_id, commands.operator.cancel(run=run_id, compensate=bool(compensate), note=note, unstarted=unstarted)
        )
        if verdict == "missing":
            raise run_queries.no_such_run(run_id)
        return verdict == "ok"

    async def set_paused(self, run_id: str, paused: bool, note: Note) -> bool:
        run_queries.check_run_id(run_id)
        verdict = await self.about(run_id, commands.operator.pause_run(run=run_id, paused=paused, note=note))
        if verdict == "missing":
            raise run_queries.no_such_run(run_id)
        return verdict == "ok"

    async def signal(self, name: str, payload: Any, key: str | None, *, run: str | None, session: str | None) -> bool:
        if session is None:
            run_queries.check_run_id(run)
        pipeline = await self.pipelines.of_session(run or session or "")
        verdict = await pipeline.run(
            commands.client.signal(
                run=run,
                session=session,
                name=checks.text(name, "The signal's name"),
                payload=codec.plain_input(payload, "The signal's payload", MAX_SIGNAL_BYTES),
                key=checks.optional_text(key, "The signal's key"),
            )
        )
        if verdict == "missing":
            raise run_queries.no_such_run(run)
        if verdict == "ended":
            raise Conflict(
                f"Run {run} has ended or is being stopped, so nothing can take the signal. "
                "Send it to the session instead."
            )
        if verdict == "full":
            raise Conflict("1,000 signals already wait here, and no tool has taken them. Check the signal's name.")
        return verdict == "ok"

    async def approvals(self) -> list[Approval]:
        return (await attention.approvals(self.pipelines, Paging())).items

    async def decide(self, id: str, decision: str, note: Note, arguments: object = None) -> None:
        missing = NotFound(
            f"{checks.brief(id)} names no request for approval. Take the id from `perdure approvals list`."
        )
        if not (parts := identifiers.split_step_id(checks.text(id, "The id"))):
            raise missing
        run, step, request = parts
        note = await self._with_call(note, run, step, {} if arguments is None else edits.checked(arguments))
        call = commands.operator.decide(
            run=run, step=step, request=request, decision=decision, is_edited=bool(note.arguments), note=note
        )
        verdict = await self.about(run, call)
        if verdict.state == "missing":
            raise missing
        if verdict.state == "withdrawn":
            raise Conflict(f"The request {id} was withdrawn, because its run stopped.")
        if verdict.first == "expired":
            raise Conflict(f"The request {id} has expired, so the call was not made.")
        if verdict.state == "decided":
            raise Conflict(f"The request {id} was already {verdict.first}{verdict.by}. That decision stands.")

    async def retry_session(self, session_id: str) -> list[str]:
        pipeline = await self.pipelines.of_session(session_id)
        active = await run_queries.index(pipeline, "session", of=identifiers.opaque(session_id))
        return [run for run in active if await pipeline.run(commands.operator.retry(run=run, parked_only=True)) == "ok"]

    async def pending(self) -> list[RunInfo]:
        return await run_queries.unfinished_runs(self.pipelines)

    async def close(self) -> None:
        self.closed = True
        await self.pipelines.close()
        await self._listener.close()
        if self.store.archive is not None:
            self.store.archive.close()

    def _open(self) -> None:
        self._pid = os.getpid()
        writers = Pipelines(self.store, restore_all, OUTAGE_PATIENCE, replicated=True) if self.store.replicas else None
        self._pipelines = Pipelines(self.store, restore_all, OUTAGE_PATIENCE, writers=writers)
        self._submitter = Submitter(self._pipelines)
        self._listener = Listener(self.store)

    async def _with_call(self, note: Note, run: str, step: str, given: dict[str, Any]) -> Note:
        stored = await self.about(run, run_queries.stored([run], inputs=True, only={run: [step]}))
        request = next((request for each in stored for request in views.approvals(each)), None)
        asked = request.arguments if request and isinstance(request.arguments, dict) else {}
        changes = edits.changed(asked, given)
        if changes and (place := step_ids.place_of(step)) and place.approval:
            raise InvalidInput(
                "The wrapped agent makes this call itself, so its arguments cannot be edited. "
                "Deny it, with a reason that says what to change."
            )
        if request:
            note = note.about(tool=request.tool, call=asked | changes or request.arguments)
        return replace(note, arguments=changes, asked={name: asked[name] for name in changes if name in asked})

    async def _look(self, run_id: str, deadline: float | None) -> tuple[bool, Any, str]:
        """Whether the run has an answer, that answer or what the run waits for, and the run that will give it."""
        limit = None if deadline is None else max(deadline - time.monotonic(), _LAST_LOOK_SECONDS)
        try:
            async with asyncio.timeout(limit):
                pipeline = await self.pipelines.of_run(run_id)
                # Why a run still goes on matters only once the time is up.
                if deadline is None or time.monotonic() < deadline:
                    state, answer = await pipeline.run(run_queries.result(run_id))
                    if state != "unclear":
                        return state == "done", answer, run_id
                info, answer = await pipeline.run(run_queries.run(run_id, result=True))
        except (TimeoutError, StoreUnavailable) as error:
            if isinstance(error, StoreUnavailable) and not self.pipelines.ever_answered:
                raise
            if isinstance(error, ArchiveUnavailable):
                return False, f"its session to come back from the archive. {error}", run_id
            why = f". {outage}" if (outage := self.pipelines.outage) else ""
            return False, f"Redis at {self.store.location}, which does not answer{why}", run_id
        if info.status is Status.FAILED:
            raise RunFailed(run_id, info.error or "no reason was stored")
        if info.status is Status.CANCELLED:
            raise RunCancelled(run_id, info.error or "no reason was given")
        if info.status in (Status.PARKED, Status.UNCERTAIN):
            raise NeedsAttention(run_id, f"it is {info.status}, and waits for {info.waits_for}")
        done = info.status is Status.DONE
        return done, answer if done else info.waits_for, info.joined_id or run_id
