"""Enter stored workflows with an app's code, answering them from a snapshot. No step runs, and nothing is written."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, NamedTuple, cast

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.mcp_server import MCPTool
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.workflows import mismatch
from perdure.consumers.execution.workflows.pending import MustWait, Pending, Restart, Suspended
from perdure.consumers.execution.workflows.workflow import (
    ChildEnd,
    Request,
    StepCall,
    StepResult,
    Workflow,
    is_broken_code,
)
from perdure.consumers.worker.startup import lifespan
from perdure.state.commands.nested import Operation, Progress
from perdure.state.common import codec, identifiers
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.model import attachments, status_text, step_ids
from perdure.state.model.exchanges import Turn
from perdure.state.model.leases import Granted, Lease
from perdure.state.model.outcomes import Park
from perdure.state.model.recorded import Journal, Recorded
from perdure.state.model.records import Step
from perdure.state.model.snapshot import Snapshot, record
from perdure.state.model.views import Status

_LONGEST_SECONDS = 60.0

Sessions = Callable[[str], Awaitable[Snapshot]]
Finding = tuple[str, str]
"""What the run would do, as in `Hazard`, and why."""


class StoredCall(NamedTuple):
    """One call of a workflow."""

    journal: Journal
    run: str
    step: str
    handler: str
    input: Any


class Replayer:
    """It enters the app's lifespan only if some workflow reads `ctx.deps` between its steps."""

    def __init__(self, app: apps.App, sessions: Sessions) -> None:
        self._app, self._sessions, self._runnables = app, sessions, app.__perdure__.runnables
        self._stack, self._entering, self._deps = AsyncExitStack(), asyncio.Lock(), list[Any]()

    async def aclose(self) -> None:
        await self._stack.aclose()

    def can_replay(self, call: StoredCall) -> bool:
        target = self._runnables.get(call.handler)
        if not isinstance(target, Target) or target.tool.replay != "safe" or not target.takes_context:
            return False
        if isinstance(target.tool, MCPTool):  # it has no steps, and would call its server
            return False
        # A sync function would run all its effects, since it has no steps.
        function = target.tool.function
        is_async = target.tool.is_async or inspect.iscoroutinefunction(inspect.unwrap(function))
        return is_async and not inspect.isasyncgenfunction(function)

    async def replay(self, call: StoredCall) -> Finding | None:
        target = cast(Target, self._runnables[call.handler])
        try:
            return await self._enter(call, target)
        except _NeedsDeps:
            async with self._entering:
                if not self._deps:
                    try:
                        self._deps.append(await self._stack.enter_async_context(lifespan(self._app)))
                    except Exception as error:
                        raise InvalidInput(
                            f"A workflow reads ctx.deps, and the app's lifespan failed{apps.where(error)}: "
                            f"{error_text(error)}. Replay it with the settings that a worker has."
                        ) from None
            return await self._enter(call, target)

    async def _enter(self, call: StoredCall, target: Target) -> Finding | None:
        lease, tool = _lease(call), target.tool
        try:
            values = target.values(lease)
        except BadArguments as problem:
            return "park", mismatch.of_arguments(tool.name, problem).error
        workflow = _Replay(
            lease, tool.name, self._runnables, Recorded(call.journal, call.run, call.step), self._sessions
        )
        drafts = Drafts(lease, tool.docs).values if tool.docs else None
        kind = _WithoutDeps if self._app.lifespan and not self._deps else Context
        context = kind(lease, self._deps[0] if self._deps else None, _NoOutput(), drafts, operations=workflow)
        args, kwargs = target.arrange(values, context)

        async def body() -> Any:
            return await tool.function(*args, **kwargs)

        try:
            async with asyncio.timeout(min(tool.timeout, _LONGEST_SECONDS)) as limit:
                await workflow.branches.drive(body())
        except Restart:
            pass
        except Suspended as suspended:
            if isinstance(suspended.outcome, Park):
                return "park", suspended.outcome.error
        except BaseException as error:
            if isinstance(context, _WithoutDeps) and context.was_asked:
                raise _NeedsDeps from None
            if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | CorruptData):
                raise
            if limit.expired():
                return "unknown", f"the code of {tool.name} did not come to its end or to a wait in time"
            if is_broken_code(error) or await workflow.is_replaying():
                outcome = "park" if is_broken_code(error) else "fail"
                return outcome, f"the code of {tool.name} raises{apps.where(error)}: {error_text(error)}"
        if isinstance(context, _WithoutDeps) and context.was_asked:
            raise _NeedsDeps
        if workflow.added and await workflow.is_replaying():
            return "start", (
                f"{tool.name} would start {workflow.added}, at a point that the run has passed. If that is an old "
                "step under a new name, it is done twice. Guard the change with ctx.patched"
            )
        return None


def finished_calls(journal: Journal) -> Iterator[StoredCall]:
    """Those whose tool made durable operations, and has its marker."""
    for (run, step), entries in journal.own.items():
        intents = [(entry, event) for entry, event in entries if event["type"] == "intent" and "mode" not in event]
        inside = journal.inside.get((run, step), ())
        has_waited = any(event["type"] == "waiting" for _, event in entries)
        if not intents or intents[0][1]["handler"].startswith("agent:") or not (inside or has_waited):
            continue
        if any(event["type"] == "marker" and event["ok"] and "reused" not in event for _, event in entries):
            (entry, event), is_task = intents[-1], intents[-1][1]["handler"].startswith("task:")
            if is_task:
                if (input := journal.arguments_of_task(run, step)) is None:
                    continue
            elif (input := journal.content(entry.data) or _asked_for(journal, run, step)) is None:
                continue
            yield StoredCall(journal, run, step, event["handler"], input)


def _asked_for(journal: Journal, run: str, step: str) -> Any:
    """The arguments of a call, in the response that made it."""
    if (place := step_ids.place_of(step)) is None or place.call is None:
        return None
    request = step_ids.wrapped(place.turn) if place.wrapped else str(place.turn)
    for entry, event in journal.own.get((run, request), ()):
        if event["type"] == "marker":
            return Turn(journal.content(entry.data)).calls()[place.call - 1].arguments
    return None


class _NeedsDeps(BaseException):
    pass


class _WithoutDeps(Context):
    was_asked = False

    @property
    def deps(self) -> Any:
        self.was_asked = True
        raise _NeedsDeps

    @deps.setter
    def deps(self, _: Any) -> None:
        pass


class _NoOutput:
    def write(self, text: str, *, kind: str | None) -> None:
        pass

    def progress(self, report: list[Any], reached: int) -> None:
        pass


class _Replay(Workflow):
    def __init__(
        self, lease: Lease, name: str, handlers: Container[str], recorded: Recorded, sessions: Sessions
    ) -> None:
        super().__init__(lease, name, handlers)
        self.added: str | None = None
        """The first step or call that is not stored."""
        self._stored, self._sessions = recorded, sessions
        self.remember(recorded.observations)

    async def observe(self, record: str, signals: Mapping[str, str]) -> None:
        pass

    async def _ask(self, operation: Operation, request: Request) -> Progress:
        stored = self._stored
        if (memo := stored.memos.get(operation.id)) is None:
            if operation.wait is None:
                self.added = self.added or self.branches.reached[operation.id].words
            # The journal has no sleeps, so those of a finished call are over. A timeout that fired was observed.
            is_over = stored.is_finished and operation.input and operation.input[1:] != [None, None] and operation.wait
            return Progress("due") if is_over else Progress("wait")
        same = operation.digest in (memo["digest"], memo.get("also")) or stored.kind(operation.id) == operation.wait
        if not (same or operation.is_same):
            return Progress("mismatch")
        at = self._finished_at(operation.id)
        if at == math.inf:
            return Progress("wait")
        if "entry" in memo:
            entry = stored.journal.by_id[memo["entry"]]
            return Progress("done", entry.event, stored.journal.snapshot.whole(entry.data), at=int(at))
        if memo.get("failed"):
            return Progress("failed", payload=stored.error(operation.id), at=int(at))
        return Progress("done" if "total" in memo else "due", offset=memo.get("total", 0), at=int(at))

    async def _is_new(self, pending: Pending) -> bool:
        return not (self._stored.is_finished and pending.is_sleep) and await super()._is_new(pending)

    def _finished_at(self, operation: str) -> float:
        memo = self._stored.memos[operation]
        if "entry" in memo and memo["entry"] not in self._stored.journal.by_id:
            return math.inf  # it finished while the snapshot was being read
        if "entry" in memo or memo.get("failed") or ("total" in memo and memo["ended"] == memo["total"]):
            return memo.get("at") or int(memo.get("entry", "0").partition("-")[0])
        # A test's clock may be ahead of this one, and then only the workflow's later entries show what was due.
        is_due = memo.get("due", math.inf) <= max(time.time() * 1000, self._latest) and not memo.get("withdrawn")
        return memo["due"] if is_due else math.inf

    @cached_property
    def _latest(self) -> float:
        return max((memo.get("at", 0) for memo in self._stored.memos.values()), default=0)

    def _step_work(self, operation: Operation, name: str, call: StepCall) -> Callable[[], Awaitable[StepResult]]:
        async def work() -> StepResult:
            request = cast(Request, None)
            return self._stored_result(operation, await self._advance(operation, request, name))

        return work

    async def _ended_children(self, operation: Operation, count: int) -> list[ChildEnd]:
        return [await self._child(self._stored.child(operation.id, index)) for index in range(count)]

    async def _child(self, run: str) -> ChildEnd:
        journal = Journal(await self._sessions(identifiers.opaque(run)))
        if "status" not in (state := _record(journal.snapshot, run)):
            raise MustWait
        error = journal.content(journal.snapshot.hashes[f"run:{run}"].get(b"error", b""))
        if state["status"] != "done":
            why = status_text.explain(state.get("cause"), state.get("detail"), error)
            return ChildEnd(run, Status(state["status"]), why, None, state["ended"])
        marker = journal.by_id[state["result"]]
        value = attachments.restore(journal.content(marker.data), record(marker.event).get("attachments"))
        answer = value["answer"] if state["handler"].startswith("agent:") else value
        return ChildEnd(run, Status.DONE, None, answer, state["ended"], state.get("incomplete"))

    async def _finishing_times(self) -> dict[str, float]:
        return {operation: self._finished_at(operation) for operation in self._stored.memos}

    def _restart_arguments(self, arguments: object) -> Any:
        return arguments

    def _started_id(self, operation: Operation) -> str:
        return self._stored.child(operation.id, 0)

    async def _recorded(self) -> Recorded:
        return self._stored

    async def _child_input(self, run: str) -> Any:
        snapshot = await self._sessions(identifiers.opaque(run))
        if not snapshot.entries:
            raise MustWait
        return codec.decode(snapshot.whole(snapshot.entries[0].data))


def _record(snapshot: Snapshot, run: str) -> dict[str, Any]:
    return record(snapshot.hashes.get(f"run:{run}", {}).get(b"state"))


def _lease(call: StoredCall) -> Lease:
    snapshot = call.journal.snapshot
    fields = snapshot.hashes[f"run:{call.run}"]
    step = {"run": call.run, "id": call.step, "handler": call.handler, "queue": "", "attempt": 1}
    step |= record(snapshot.hashes.get(f"steps:{call.run}", {}).get(call.step.encode()))
    context, given = (snapshot.whole(fields.get(name.encode(), b"")) for name in ("context", f"{call.step}:given"))
    kept = snapshot.whole(fields.get(b"rerun:given", b"")) if call.step == "1" else b""
    granted = Granted(
        cast(Step, step | {"session": snapshot.session}),
        context,
        documents=snapshot.own("docs"),
        given=given,
        kept=kept,
    )
    lease = Lease(granted)
    lease.known_input = call.input
    return lease
