"""The nested operations of a tool: its own steps, its waits and its child runs."""

import asyncio
import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from perdure.consumers.definitions.app import handler_of
from perdure.consumers.definitions.callback_binding import is_context
from perdure.consumers.definitions.context import Context, StepOptions, nested_step
from perdure.consumers.definitions.tool import AnyTool, Tool, is_async
from perdure.consumers.errors import SignalTimeout, ToolError
from perdure.consumers.execution.branches import Branches, Suspended
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.reconcile_step import ReconcileAttempt
from perdure.state import commands
from perdure.state.commands.client import plain_input_for
from perdure.state.commands.nested import Children, Operation, Progress
from perdure.state.common import checks, codec, identifiers, traces
from perdure.state.common.errors import CorruptData, InvalidInput, RunCancelled, RunFailed
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Fail, Outcome
from perdure.state.model.views import ItemResult, RunInfo, Status
from perdure.state.queries import runs as run_queries
from perdure.state.redis.scripts import Call

T = TypeVar("T")

MAX_ITEMS = 100_000
# So that a nested step reports its own deadline before the tool's deadline interrupts it.
_DEADLINE_MARGIN = 1.0
_OPTIONS_THAT_NEED_A_JOB = ("approval", "key", "compensation", "docs", "limits", "workspace")
_CULPRIT = "_perdure_culprit"


class MustWait(Exception):
    """The operation cannot go on in this attempt."""


class StepResult(NamedTuple):
    value: Any
    ok: bool


class NestedOperations:
    def __init__(self, attempt: FunctionAttempt, patience: float | None = None) -> None:
        self.branches = Branches(patience)
        self.runtime = attempt.runtime
        self._attempt = attempt
        self._names: set[str] = set()
        self._plain_policy: AnyTool | None = None
        self._replay = attempt.runtime.replays.of(attempt.lease)

    @property
    def active(self) -> bool:
        return self.branches.driving

    async def drive(self, started: Awaitable[T]) -> T:
        """The tool's result. Raises what the tool raises, or `Suspended`."""
        try:
            return await self.branches.drive(started)
        except Suspended:
            if self._replay:
                self._replay.suspend()
            raise

    async def step(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], options: StepOptions) -> Any:
        tool = self._policy(function, options)
        input = {"name": name, "args": [codec.comparable(arg) for arg in args]}
        operation = self._operation(name, ["step", input])
        work = self._step(operation, name, input, tool, lambda lease: self._nested_attempt(lease, tool, args))
        return (await self._operate(operation, f"its step {checks.brief(name)}", work)).value

    async def wait(self, name: str, until: object, *, signal: bool) -> Any:
        delay, at = checks.moment(until, "timeout=" if signal else "The time to sleep")
        operation = self._operation(name, ["signal" if signal else "sleep", delay, at])
        call = commands.nested.wait(operation, delay=delay, at=at, signal=name if signal else None)
        words = f"{'the signal' if signal else 'the end of its sleep'} {checks.brief(name)}"
        progress = await self._operate(operation, words, self._advance(operation, call, name, is_signal=signal))
        if progress.state == "done":
            return progress.result()
        if signal:
            raise SignalTimeout(f"No signal {checks.brief(name)} came in time.")
        return None

    async def call(self, caller: Context, name: str, target: object, input: object) -> Any:
        ((info, answer),) = await self._run_children(caller, name, "call", target, [input], 1)
        if info.status is Status.DONE:
            return answer
        kind = RunCancelled if info.status is Status.CANCELLED else RunFailed
        raise _with_culprit(kind(info.id, info.error or "no reason was stored"), info.id)

    async def map(
        self, caller: Context, name: str, target: object, inputs: Iterable[object], concurrency: int
    ) -> list[ItemResult]:
        checks.count(concurrency, "concurrency=", most=10_000)
        listed = checks.several(inputs, "The inputs of ctx.map", most=MAX_ITEMS)
        ended = await self._run_children(caller, name, "map", target, listed, concurrency)
        return [ItemResult(run.id, n, run.status is Status.DONE, out, run.error) for n, (run, out) in enumerate(ended)]

    def _operation(self, name: str, input: Any) -> Operation:
        if self.branches.closed:
            raise asyncio.CancelledError  # as from a `finally`, while the tool is being suspended
        if checks.text(name, "The name") in self._names:
            raise InvalidInput(
                f"The name {checks.brief(name)} is used twice in one call of {self._attempt.tool.name}. "
                "Give each step, wait and call a name of its own, such as with an item's id."
            )
        self._names.add(name)
        return Operation.named(self._attempt.lease, name, input)

    async def _operate(self, operation: Operation, words: str, work: Coroutine[Any, Any, T]) -> T:
        self.branches.waits[operation.id] = words
        try:
            return await self.branches.operate(work)
        except MustWait:
            pass
        except InvalidInput:
            self.branches.unsettled.discard(operation.id)  # it was refused, so waiting for it would never end
            raise
        await self.branches.block(operation.id)

    async def _advance(
        self, operation: Operation, call: Call[Progress], name: str, is_signal: bool = False
    ) -> Progress:
        if (replay := self._replay) is None:
            progress = await self.runtime.pipeline.run(call)
        else:
            progress = await replay.recall(operation, is_signal=is_signal) or await self.runtime.pipeline.run(call)
            replay.remember(operation.id, operation.digest, progress)
        if progress.state in ("wait", "held"):
            raise MustWait(progress.state)
        if progress.state == "mismatch":
            raise InvalidInput(
                f"{self._attempt.tool.name} came to {checks.brief(name)} again with another input. Whatever can "
                "differ from one entry to the next, such as the time or a query's result, must come from a ctx.step."
            )
        return progress

    def _policy(self, function: Callable[..., Any], options: StepOptions) -> AnyTool:
        is_plain = not options and inspect.isfunction(function)
        if is_plain and self._plain_policy:  # checking the same policy again would be a tenth of a step's cost
            tool = copy.copy(self._plain_policy)
            tool.function, tool.is_async = function, is_async(function)
            return tool
        checks.known_names(options, StepOptions, "ctx.step has no option")
        outer = self._attempt.tool
        policy: dict[str, Any] = {"timeout": outer.timeout, "retry": outer.retry, "settle": outer.settle}
        if isinstance(function, Tool):
            if any(getattr(function, option) for option in _OPTIONS_THAT_NEED_A_JOB):
                raise InvalidInput(
                    f"{function.name} has approval=, key=, compensate=, docs=, limit= or workspace=: "
                    "run it with ctx.call."
                )
            policy = {option: getattr(function, option) for option in StepOptions.__annotations__}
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
        # An intent is stored only for a step that can start at once.
        async with nullcontext() if tool.is_async else runtime.nested_threads:
            if runtime.draining or self.branches.closed:
                raise MustWait
            unsettled.add(operation.id)
            while True:
                asked = time.monotonic()
                call = commands.nested.step(
                    operation, input=input, replay=tool.replay, reconcile=bool(tool.reconcile), timeout=timeout, **shown
                )
                progress = await self._advance(operation, call, name)
                if (lease := progress.lease) is None:
                    unsettled.discard(operation.id)
                    if progress.state == "failed":
                        raise _with_culprit(ToolError(progress.error()), operation.id)
                    return StepResult(progress.result(), progress.ok())
                self._extend_deadline(timeout)
                lease.parent, lease.known_input = self._attempt.lease, input
                outcome, settled = await runtime.perform(lease, asked, partial(attempt, lease))
                if isinstance(outcome, Commit) and not settled.late:
                    unsettled.discard(operation.id)
                    return StepResult(codec.decode(outcome.result), outcome.ok)

    def _extend_deadline(self, seconds: float) -> None:
        deadline, later = self._attempt.deadline, asyncio.get_running_loop().time() + seconds
        # Quick steps would otherwise set a timer each. The margin leaves room for this.
        if not deadline.expired() and later > (deadline.when() or 0) + _DEADLINE_MARGIN / 4:
            deadline.reschedule(later)

    async def _nested_attempt(
        self, lease: Lease, tool: AnyTool, args: tuple[Any, ...], kind: Callable[..., FunctionAttempt] = FunctionAttempt
    ) -> Outcome:
        nested = (ReconcileAttempt if lease.mode else kind)(self.runtime, lease, tool)
        if (function := tool.reconcile if lease.mode else tool.function) is None:
            return nested.failed("the step no longer has one")
        context = Context(lease, self.runtime.deps, nested.output)
        nested_step.set(nested)
        return await nested.call(function, (context, *args) if _lacks_context(function, args) else args, {})

    async def _run_children(
        self, caller: Context, name: str, kind: str, target: object, inputs: list[Any], limit: int
    ) -> list[tuple[RunInfo, Any]]:
        known = self.runtime.handlers
        handler = handler_of(target, known, inputs[0] if inputs else None)
        if handler not in known and not isinstance(target, str):
            raise InvalidInput(f"{checks.brief(target)} is not in this App: add it to agents= or tasks=.")
        inherited = {"session": caller.session_id, "principal": caller.principal, "metadata": caller.metadata}
        inherited |= {"tenant": caller.tenant} if caller.tenant != caller.principal else {}
        inherited |= {"trace": trace} if (trace := traces.current()) else {}
        wanted = Children(handler, [plain_input_for(handler, input) for input in inputs], limit, inherited)
        operation = self._operation(name, [kind, handler, wanted.inputs])
        first = identifiers.child_run_id(operation.lease.run, operation.id, 0)
        words = f"its child {first}" if kind == "call" else f"the {len(inputs):,} children of {checks.brief(name)}"
        return await self._operate(operation, words, self._children(operation, name, wanted))

    async def _children(self, operation: Operation, name: str, wanted: Children) -> list[tuple[RunInfo, Any]]:
        progress = await self._advance(operation, commands.nested.children(operation, wanted, None), name)
        while progress.state == "more":
            progress = await self._advance(
                operation, commands.nested.children(operation, wanted, progress.offset), name
            )
        if progress.state == "deep":
            raise InvalidInput("Child runs are nested 16 deep, which is the limit. Check for a call of itself.")
        if (ended := self._replay.children(operation) if self._replay else None) is None:
            ids = [identifiers.child_run_id(operation.lease.run, operation.id, n) for n in range(len(wanted.inputs))]
            ended = await self.runtime.pipeline.run(run_queries.stored(ids, result=True))
            if len(ended) < len(ids):
                raise CorruptData("a child run is missing")
            if self._replay:
                self._replay.remember_children(operation, ended)
        return list(map(run_queries.outcome, ended))


def with_culprits(outcome: Outcome, error: BaseException) -> Outcome:
    return replace(outcome, culprits=_culprits(error)) if isinstance(outcome, Fail) else outcome


def _culprits(error: BaseException) -> tuple[str, ...]:
    """The nested steps and child runs whose failure this error is, or was raised from."""
    found = [getattr(error, _CULPRIT)] if hasattr(error, _CULPRIT) else []
    linked = error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    return (*found, *(culprit for other in linked if other is not error for culprit in _culprits(other)))


def _with_culprit(error: Exception, culprit: str) -> Exception:
    setattr(error, _CULPRIT, culprit)
    return error


def _lacks_context(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    code = getattr(function, "__code__", None)
    if code and not hasattr(function, "__wrapped__") and not code.co_argcount + code.co_kwonlyargcount:
        return False  # spares the usual closure the cost of its signature
    try:
        first = next(iter(inspect.signature(function).parameters.values()), None)
    except ValueError:  # some built-in functions have no signature
        return False
    return first is not None and is_context(first) and not (args and isinstance(args[0], Context))
