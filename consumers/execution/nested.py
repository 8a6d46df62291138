"""A workflow's operations in a worker: its steps run under its lease, and everything else is asked of Redis."""

import asyncio
import copy
import inspect
import itertools
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from perdure.consumers.definitions.base_agent import Delegation
from perdure.consumers.definitions.callables import bound_values, parameters_of
from perdure.consumers.definitions.callback_binding import is_context
from perdure.consumers.definitions.context import Context, StepOptions, nested_step
from perdure.consumers.definitions.tool import AnyTool, Tool, is_async
from perdure.consumers.execution import restarts
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.reconcile_step import ReconcileAttempt
from perdure.consumers.execution.workflows.pending import MustWait, Suspended
from perdure.consumers.execution.workflows.workflow import ChildEnd, Request, StepCall, StepResult, Workflow
from perdure.state import commands
from perdure.state.commands.nested import Operation, Progress
from perdure.state.common import checks, identifiers, redaction
from perdure.state.common.errors import CorruptData, InvalidInput, StoreUnavailable
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Outcome, Suspend
from perdure.state.model.recorded import Journal, Recorded
from perdure.state.model.views import RunInfo
from perdure.state.queries import memos, snapshots
from perdure.state.queries import runs as run_queries
from perdure.state.redis import partitions

T = TypeVar("T")

# So that a nested step reports its own deadline before the tool's deadline interrupts it.
_DEADLINE_MARGIN = 1.0
_OPTIONS_THAT_NEED_A_JOB = ("approval", "key", "compensation", "docs", "limits", "workspace")
_INHERITED_OPTIONS = ("replay", "reconcile", "settle", "timeout", "retry")
_OBSERVED_CHARS = 16_000
_CUT = "\n[This answer was cut at its model's token limit.]"


class _Unconfirmed(NamedTuple):
    """A step whose result the workflow has, while its marker is on its way."""

    operation: str
    task: asyncio.Task[Any]


class NestedOperations(Workflow):
    def __init__(self, attempt: FunctionAttempt, patience: float | None = None) -> None:
        super().__init__(attempt.lease, attempt.tool.name, attempt.runtime.handlers, patience)
        self.runtime = attempt.runtime
        self._attempt = attempt
        self._plain_policy: AnyTool | None = None
        self._replay = attempt.runtime.replays.of(attempt.lease)
        self._writing = asyncio.Lock()
        self._snapshot: Recorded | None = None
        self._unconfirmed: _Unconfirmed | None = None

    @property
    def has_started(self) -> bool:
        return bool(self.lease.record.get("inner") or self.branches.reached)

    async def load(self) -> None:
        if "seen" in self.lease.record:
            self.remember(await memos.observations(self.runtime.pipeline, self.lease))

    async def drive(self, started: Awaitable[T]) -> T:
        """The tool's result. Raises what the tool raises, or `Suspended`."""
        try:
            return await self.branches.drive(started)
        except Suspended:
            if self._replay:
                self._replay.suspend()
            raise

    def observed(self) -> str | None:
        """For the marker. The order of steps alone can be read from the journal."""
        records, reached = self.branches.seen.records, self.branches.reached
        if all(id in reached and reached[id].is_step for record in records for id in record.split()):
            return None
        return text if len(text := ",".join(records)) <= _OBSERVED_CHARS else None

    async def observe(self, record: str, signals: Mapping[str, str]) -> None:
        await self._confirmed()
        if self._replay:
            for operation in signals:
                self._replay.forget(operation)
        async with self._writing:
            (records := self.branches.seen.records).append(record)
            number = len(records) - len(self._kept_records)
            if not await self.runtime.pipeline.run(commands.nested.observe(self.lease, number, record, signals)):
                raise MustWait

    async def _confirmed(self) -> None:
        """Nothing may follow from a result whose marker is refused."""
        if (unconfirmed := self._unconfirmed) is not None:
            if not unconfirmed.task.done():
                await asyncio.wait([unconfirmed.task])
            if unconfirmed.operation in self.branches.unsettled:
                raise MustWait
            if self._unconfirmed is unconfirmed:
                self._unconfirmed = None

    async def _ask(self, operation: Operation, request: Request) -> Progress:
        if self._unconfirmed is not None:
            if operation.kind == "step" and self._replay is None:  # its intent shares the marker's sync
                progress = await self.runtime.pipeline.run(
                    request(replace(operation, after=self._unconfirmed.operation))
                )
                await self._confirmed()
                if progress.state != "wait":
                    return progress
            await self._confirmed()
        if (replay := self._replay) is None:
            return await self._send(operation, request)
        progress = await replay.recall(operation) or await self._send(operation, request)
        replay.remember(operation.id, operation.wait or operation.digest, progress)
        return progress

    async def _send(self, operation: Operation, request: Request) -> Progress:
        progress = await self.runtime.pipeline.run(request(operation))
        if not (operation.is_final and self.runtime.replicated) or progress.state not in ("done", "failed", "due"):
            return progress
        try:  # a primary that has it already changes nothing, and a new one does it now
            return await self.runtime.replicated[self.lease.partition].run(request(operation))
        except StoreUnavailable:
            # The next entry's claim follows it in the replicas' log, so no failover can keep that and lose this.
            raise MustWait from None

    async def _finishing_times(self) -> dict[str, float]:
        await self._confirmed()
        stored = memos.read(self.runtime.pipeline, self.lease) if self.lease.granted.memos else None
        return {m.operation: math.inf if m.at is None else m.at async for m in stored} if stored else {}

    def _restart_arguments(self, arguments: object) -> Any:
        return restarts.checked_arguments(self._attempt, arguments)

    def _started_id(self, operation: Operation) -> str:
        """One that leads to this partition."""
        ids = (identifiers.child_run_id(self.lease.run, operation.id, n) for n in itertools.count())
        return partitions.new_id(self.lease.partition, len(self.runtime.pipeline.all), lambda: next(ids))

    async def _recorded(self) -> Recorded:
        async with self._reading:
            if self._snapshot is None:
                journal = Journal(await snapshots.read(self.runtime.pipeline, self.lease.session))
                self._snapshot = Recorded(journal, self.lease.run, self.lease.step)
            return self._snapshot

    async def _child_input(self, run: str) -> Any:
        span = await self.runtime.pipeline.run(run_queries.journal_of(run))
        entry = await run_queries.entry(self.runtime.pipeline, span.session, span.first)
        return entry and entry.data

    async def _ended_children(self, operation: Operation, count: int) -> list[ChildEnd]:
        if (ended := self._replay.children(operation) if self._replay else None) is None:
            ids = [identifiers.child_run_id(self.lease.run, operation.id, n) for n in range(count)]
            ended = await self.runtime.pipeline.run(run_queries.stored(ids, result=True))
            if len(ended) < len(ids):
                raise CorruptData("a child run is missing")
            if self._replay:
                self._replay.remember_children(operation, ended)
        return [
            ChildEnd(
                info.id, info.status, info.error, self._told(info, answer), run.record.get("ended", 0), info.incomplete
            )
            for run, (info, answer) in zip(ended, map(run_queries.outcome, ended), strict=True)
        ]

    def _told(self, child: RunInfo, answer: Any) -> Any:
        """A model that asked another agent must not take half an answer for a whole one."""
        is_cut = child.incomplete == "cut" and isinstance(answer, str) and isinstance(self._attempt.tool, Delegation)
        return answer + _CUT if is_cut else answer

    def _step_work(self, operation: Operation, name: str, call: StepCall) -> Callable[[], Awaitable[StepResult]]:
        tool = self._policy(call.function, call.options)
        attempt = partial(self._nested_attempt, tool=tool, args=call.args, kwargs=call.kwargs)
        work = partial(self._step, operation, name, operation.input[1], tool, attempt)
        secrets = [*bound_values(tool.function), *bound_values(tool.reconcile)]
        secrets += redaction.marked_in(call.args) + redaction.marked_in(call.kwargs) if call.args or call.kwargs else ()
        return partial(_hiding, secrets, work) if secrets else work

    def _policy(self, function: Callable[..., Any], options: StepOptions) -> AnyTool:
        is_plain = not options and inspect.isfunction(function)
        if is_plain and self._plain_policy:  # checking the same policy again would be a tenth of a step's cost
            if self._plain_policy.function is function:
                return self._plain_policy
            tool = copy.copy(self._plain_policy)
            tool.function, tool.is_async = function, is_async(function)
            return tool
        checks.known_names(options, StepOptions, "ctx.step has no option")
        outer = self._attempt.tool
        policy: dict[str, Any] = {"timeout": outer.timeout, "retry": outer.retry, "settle": outer.settle}
        policy |= {"replay": "never", "reconcile": None}  # a wrapped tool's reconciler would lack what is bound
        if isinstance(function, Tool):
            if any(getattr(function, option) for option in _OPTIONS_THAT_NEED_A_JOB):
                raise InvalidInput(
                    f"{function.name} has approval=, key=, compensate=, docs=, limit= or workspace=: "
                    "run it with ctx.call."
                )
            policy = {option: getattr(function, option) for option in _INHERITED_OPTIONS}
            function = function.function
        policy.update(options)
        tool = Tool(function, name=outer.name, **policy)
        self._plain_policy = tool if is_plain else self._plain_policy
        return tool

    async def _step(
        self,
        operation: Operation,
        name: str,
        input: Any,
        tool: AnyTool,
        attempt: Callable[[Lease], Awaitable[Outcome]],
        **shown: Any,
    ) -> StepResult:
        runtime, unsettled = self.runtime, self.branches.unsettled
        timeout = max(tool.timeout, self._attempt.tool.timeout) + _DEADLINE_MARGIN
        request = partial(
            commands.nested.step,
            input=input,
            replay=tool.replay,
            reconcile=bool(tool.reconcile),
            timeout=timeout,
            **shown,
        )
        on_sent = None if shown else partial(self._answer_early, operation.id)
        self.branches.stop_asking(operation.id)
        # An intent is stored only for a step that can start at once.
        async with nullcontext() if tool.is_async else runtime.nested_threads:
            is_draining = self._is_draining(operation)
            if is_draining and self.branches.seen.groups:
                # The rest of the history would be given without this step's outcome, and a loser could win its race.
                # No operation has this id, so the next worker enters the tool at once.
                self.branches.end(Suspend((f"{self.lease.step}.drain",), "another worker"))
            if is_draining or self.branches.closed:
                raise MustWait
            unsettled.add(operation.id)
            self.branches.asking.add(operation.id)
            while True:
                asked = time.monotonic()
                progress = await self._advance(operation, request, name)
                if (lease := progress.lease) is None:
                    unsettled.discard(operation.id)
                    return self._stored_result(operation, progress)
                self.branches.stop_asking(operation.id)
                self._extend_deadline(timeout)
                lease.parent, lease.known_input, lease.partition = self.lease, input, self.lease.partition
                outcome, settled = await runtime.perform(lease, asked, partial(attempt, lease), on_sent)
                is_answered = self._unconfirmed is not None and self._unconfirmed.operation == operation.id
                if isinstance(outcome, Commit) and not settled.late:
                    unsettled.discard(operation.id)
                    return StepResult(None if is_answered else outcome.value(), outcome.ok)
                if is_answered:
                    self.branches.end(Suspend((operation.id,), f"its step {checks.brief(name)}"))

    def _is_draining(self, operation: Operation) -> bool:
        return self.runtime.draining

    def _answer_early(self, operation: str, outcome: Outcome, reply: asyncio.Future[Any]) -> None:
        """Only the next operation must wait for a marker, if that outlives this process."""
        if isinstance(outcome, Commit) and self.branches.is_alone(operation) and self.runtime.pipeline.hand_over(reply):
            self._unconfirmed = _Unconfirmed(operation, cast(asyncio.Task[Any], asyncio.current_task()))
            self.branches.answer_early(operation, StepResult(outcome.value(), outcome.ok))

    def _extend_deadline(self, seconds: float) -> None:
        deadline, later = self._attempt.deadline, asyncio.get_running_loop().time() + seconds
        # Quick steps would otherwise set a timer each. The margin leaves room for this.
        if not deadline.expired() and later > (deadline.when() or 0) + _DEADLINE_MARGIN / 4:
            deadline.reschedule(later)

    async def _nested_attempt(
        self,
        lease: Lease,
        tool: AnyTool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        kind: Callable[..., FunctionAttempt] = FunctionAttempt,
    ) -> Outcome:
        nested = (ReconcileAttempt if lease.mode else kind)(self.runtime, lease, tool)
        if (function := tool.reconcile if lease.mode else tool.function) is None:
            return nested.failed("the step no longer has one")
        context = Context(lease, self.runtime.deps, nested.output)
        nested_step.set(nested)
        return await nested.call(function, (context, *args) if _lacks_context(function, args) else args, kwargs)


async def _hiding(secrets: list[object], work: Callable[[], Awaitable[T]]) -> T:
    with redaction.hiding(secrets):
        return await work()


def _lacks_context(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    code = getattr(function, "__code__", None)
    if code and not hasattr(function, "__wrapped__") and not code.co_argcount + code.co_kwonlyargcount:
        return False  # spares the usual closure the cost of its signature
    try:
        first = next(iter(parameters_of(function, "The step").open), None)
    except InvalidInput:  # some built-in functions have no signature
        return False
    return first is not None and is_context(first) and not (args and isinstance(args[0], Context))
