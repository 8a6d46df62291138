"""One entry into a workflow: the operations of its context, and how they are matched with what is stored.

`NestedOperations` runs them against Redis. The deploy rehearsal answers them from a snapshot.
"""

import asyncio
import inspect
import math
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar, cast

from perdure.consumers.definitions.app import handler_of
from perdure.consumers.definitions.context import Context, StepOptions, TransactionOptions
from perdure.consumers.errors import SignalTimeout, ToolError
from perdure.consumers.execution.workflows import mismatch
from perdure.consumers.execution.workflows.branches import Branches
from perdure.consumers.execution.workflows.kept import Kept
from perdure.consumers.execution.workflows.pending import MustWait, NotYet, Pending, Restart
from perdure.state import commands
from perdure.state.commands.client import Submission, plain_input_for
from perdure.state.commands.nested import Children, Operation, Progress
from perdure.state.common import checks, codec, handlers, identifiers, traces
from perdure.state.common.errors import InvalidInput, RunCancelled, RunFailed
from perdure.state.model import attachments, questions
from perdure.state.model.leases import Lease
from perdure.state.model.observations import PATCHED, UNPATCHED, Observations
from perdure.state.model.outcomes import Commit, Fail, Outcome
from perdure.state.model.recorded import Kind, Recorded
from perdure.state.model.reruns import KeptWorkflow
from perdure.state.model.views import ItemResult, Status
from perdure.state.redis.scripts import Call

T = TypeVar("T")
Request = Callable[[Operation], Call[Progress]]

MAX_ITEMS = 100_000
_CULPRIT = "_perdure_culprit"


class StepResult(NamedTuple):
    value: Any
    ok: bool
    edits: tuple[dict[str, Any], ...] = ()
    """What approvers changed of a harness's call."""


class StepCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: StepOptions


class ChildEnd(NamedTuple):
    run: str
    status: Status
    error: str | None
    answer: Any
    at: float
    incomplete: Literal["cut", "empty"] | None = None


class Workflow(ABC):
    def __init__(self, lease: Lease, name: str, handlers: Container[str], patience: float | None = None) -> None:
        self.branches = Branches(lease.step, self, patience)
        self.lease, self.name, self._handlers = lease, name, handlers
        self._waits: Counter[str] = Counter()
        self._unasked_patches: set[str] = set()
        self._put_off: set[str] = set()
        self._times: dict[str, float] | None = None
        self._reading = asyncio.Lock()
        self._kept = Kept(lease.step, cast(KeptWorkflow, lease.kept())) if lease.granted.kept else None
        self._kept_records = self._kept.records if self._kept else ()
        if self._kept_records:
            self.remember(())

    @abstractmethod
    async def observe(self, record: str, signals: Mapping[str, str]) -> None: ...

    @abstractmethod
    async def _ask(self, operation: Operation, request: Request) -> Progress: ...

    @abstractmethod
    def _step_work(self, operation: Operation, name: str, call: StepCall) -> Callable[[], Awaitable[StepResult]]: ...

    @abstractmethod
    async def _ended_children(self, operation: Operation, count: int) -> list[ChildEnd]: ...

    @abstractmethod
    async def _finishing_times(self) -> dict[str, float]:
        """Of every stored operation. That of an unfinished one is infinite."""

    @abstractmethod
    def _started_id(self, operation: Operation) -> str:
        """For the run that the operation is to start."""

    @abstractmethod
    def _restart_arguments(self, arguments: object) -> Any: ...

    @abstractmethod
    async def _recorded(self) -> Recorded: ...

    @abstractmethod
    async def _child_input(self, run: str) -> Any: ...

    @property
    def active(self) -> bool:
        return self.branches.driving

    @property
    def reached(self) -> int:
        return len(self.branches.reached)

    def remember(self, records: Iterable[str]) -> None:
        seen = self.branches.seen = Observations([*self._kept_records, *records])
        self._unasked_patches = seen.required

    async def step(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], options: StepOptions, is_sql: bool = False
    ) -> Any:
        kwargs = options.pop("kwargs", None)
        input: dict[str, Any] = {"name": name, "args": [codec.comparable(arg) for arg in args]}
        if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
            raise InvalidInput(f"kwargs= of the step {checks.brief(name)} must be a mapping of names to values.")
        if is_sql:
            input["transaction"] = True  # so that a rerun lists it among the effects, though it is safe
        if kwargs:
            input["kwargs"] = {key: codec.comparable(value) for key, value in kwargs.items()}
        operation = self._operation(name, "step", ["step", input])
        # The step would be uncertain, though its function is never entered. One that is stored needs no function.
        misfit = kwargs and _misfit(function, kwargs)
        if misfit and operation.id not in await self.branches.look_up(self._stored_times):
            raise InvalidInput(f"kwargs= of the step {checks.brief(name)} does not fit its function, which {misfit}.")
        work = self._step_work(operation, name, StepCall(function, args, dict(kwargs or ()), options))
        ended: StepResult = await self._operate(Pending(operation.id, f"its step {checks.brief(name)}", work, True))
        return ended.value

    async def transaction(
        self, name: str, engine: Any, function: Callable[..., Any], args: tuple[Any, ...], options: TransactionOptions
    ) -> Any:
        checks.known_names(options, TransactionOptions, "ctx.transaction has no option")
        if "sqlalchemy" not in sys.modules:
            raise InvalidInput("ctx.transaction takes a SQLAlchemy engine: install perdure with its 'sql' extra.")
        from perdure.consumers.execution import transactions

        safe = cast(StepOptions, {**options, "replay": "safe"})
        return await self.step(name, transactions.step_for(engine, function), args, safe, True)

    async def wait(self, name: str, until: object, *, signal: bool) -> Any:
        delay, at = checks.moment(until, "timeout=" if signal else "The time to sleep")
        kind: Kind = "signal" if signal else "sleep"
        earlier = self._waits[checks.text(name, "The name")] if signal else 0
        operation = self._operation(f"{name}\0{earlier}" if earlier else name, kind, [kind, delay, at])
        operation.is_final = signal
        self._waits[name] += signal
        request = partial(commands.nested.wait, delay=delay, at=at, signal=name if signal else None)
        words = f"{'the signal' if signal else 'the end of its sleep'} {checks.brief(name)}"
        work = partial(self._advance, operation, request, name)
        pending = Pending(operation.id, words, work, signal=name if signal else None, is_sleep=not signal)
        progress = await self._operate(pending)
        if signal and progress.state != "done":
            raise SignalTimeout(f"No signal {checks.brief(name)} came in time.")
        return progress.result() if signal else None

    async def ask(
        self, name: str, question: str, choices: object, until: object, problems: Sequence[str], id: str | None = None
    ) -> Any:
        """`problems` are those of the answers that this question has had. With an `id`, names may repeat."""
        delay, at = checks.moment(until, "timeout=")
        input = questions.to_input(checks.text(name, "The name"), question, choices)
        operation = self._operation(f"{name}\0again {len(problems)}" if problems else name, "step", ["ask", input], id)
        operation.is_final = True
        stored = input | ({"problem": problems[-1]} if problems else {})
        unanswered = f"No answer to the question {checks.brief(name)} came in time."
        request = partial(commands.nested.ask, input=stored, delay=delay, at=at, unanswered=unanswered)
        work = partial(self._advance, operation, request, name)
        words = f"an answer to its question {checks.brief(name)}"
        progress = await self._operate(Pending(operation.id, words, work, signal=name))
        if progress.state != "done":
            raise with_culprit(SignalTimeout(unanswered), operation.id)
        return progress.result()

    async def start(self, caller: Context, name: str, target: object, input: object) -> str:
        handler = self._handler_of(target, input)
        (plain,) = await self._plain_inputs(name, handler, [input])
        stored = {"name": name, "args": [str(handlers.parse(handler)), plain]}
        operation = self._operation(name, "step", ["start", stored])
        operation.is_final, run = True, self._started_id(operation)
        submission = Submission(run, handler, plain, **_inherited(caller))
        request = partial(commands.nested.start, input=stored, submission=submission, result=Commit.of(run))
        work = partial(self._advance, operation, request, name)
        progress = await self._operate(Pending(operation.id, f"the start of {checks.brief(name)}", work))
        return str(self._stored_result(operation, progress).value)

    async def call(self, caller: Context, name: str, target: object, input: object) -> Any:
        (child,) = await self._run_children(caller, name, "call", target, [input], 1)
        if child.status is Status.DONE:
            return child.answer
        kind = RunCancelled if child.status is Status.CANCELLED else RunFailed
        raise with_culprit(kind(child.run, child.error or "no reason was stored"), child.run)

    async def map(
        self, caller: Context, name: str, target: object, inputs: Iterable[object], concurrency: int
    ) -> list[ItemResult]:
        checks.count(concurrency, "concurrency=", most=10_000)
        listed = checks.several(inputs, "The inputs of ctx.map", most=MAX_ITEMS)
        ended = await self._run_children(caller, name, "map", target, listed, concurrency)
        return [
            ItemResult(c.run, n, c.status is Status.DONE, c.answer, c.error, c.incomplete) for n, c in enumerate(ended)
        ]

    async def patched(self, name: str) -> bool:
        """The first call of a name decides, for the rest of the workflow."""
        patches = self.branches.seen.patches
        patch = Operation.named(self.lease, f"\0patch {checks.text(name, 'The name')}", "patch", None).id
        self._unasked_patches.discard(patch)

        async def decide() -> bool:
            async with self._reading:
                if patch not in patches:
                    is_new = self._kept.patches.get(patch) if self._kept else None
                    is_new = not await self.is_replaying() if is_new is None else is_new
                    await self.observe((PATCHED if is_new else UNPATCHED) + patch, {})
                    patches[patch] = is_new
            return patches[patch]

        is_taken: bool = await self.branches.look_up(decide)
        return is_taken

    def restart(self, arguments: object) -> NoReturn:
        raise Restart(self._restart_arguments(arguments))

    async def time_out(self, operation: str, seconds: float) -> float:
        timer = Operation(self.lease, operation, "sleep", "timeout", None)
        return (await self._advance(timer, partial(commands.nested.wait, delay=max(seconds, 0)), "a timeout")).at

    def lost_winner(self, loser: Pending) -> Outcome:
        return mismatch.of_race(self.name, loser.words, loser.id, self.lease.run)

    def _operation(self, name: str, kind: Kind, input: Any, id: str | None = None) -> Operation:
        if self.branches.closed:
            raise asyncio.CancelledError  # as from a `finally`, while the workflow is being suspended
        operation = Operation.named(self.lease, checks.text(name, "The name"), kind, input)
        operation = operation if id is None else replace(operation, id=id)
        if operation.id in self.branches.reached:
            raise InvalidInput(
                f"The name {checks.brief(name)} is used twice in one call of {self.name}. "
                "Give each step, sleep and call a name of its own, such as with an item's id."
            )
        if self._kept is not None:
            self._kept.note(operation)
        return operation

    async def _operate(self, pending: Pending) -> Any:
        if self._unasked_patches and pending.signal is None:
            pending.work = partial(self._unless_rolled_back, pending, pending.work)
        try:
            return await self.branches.operate(pending)
        except InvalidInput:
            self.branches.unsettled.discard(pending.id)  # it was refused, so waiting for it would never end
            raise

    async def _unless_rolled_back(self, pending: Pending, work: Callable[[], Awaitable[T]]) -> T:
        """Code from before a patch must not make the steps that the patch has replaced."""
        async with self._reading:
            is_new = await self._is_new(pending)
            if is_new and self._unasked_patches and await self.is_replaying():
                if pending.id not in self._put_off:  # another branch may yet come to the patch
                    self._put_off.add(pending.id)
                    raise NotYet
                self.branches.end(
                    mismatch.of_patch(self.name, pending.words, min(self._unasked_patches), self.lease.run)
                )
            if is_new:
                self._unasked_patches.clear()
        return await work()

    async def _is_new(self, pending: Pending) -> bool:
        return pending.id not in await self._stored_times()

    async def _stored_times(self) -> dict[str, float]:
        if self._times is None:
            self._times = await self._finishing_times() | (self._kept.times() if self._kept else {})
        return self._times

    async def is_replaying(self) -> bool:
        """Whether an earlier entry went further than this one. Operations that the code has lost do not count."""
        times, reached = await self._stored_times(), self.branches.reached
        latest = max((each.at for each in reached.values() if each.is_answered and each.at < math.inf), default=0)
        return any(at >= latest for id, at in times.items() if id not in reached)

    async def _advance(self, operation: Operation, request: Request, name: str) -> Progress:
        kept = self._kept and self._kept.answer(operation, is_alone=not self.branches.reached[operation.id].overlaps)
        progress = kept or await self._ask(operation, request)
        if progress.state == "mismatch":
            if park := await mismatch.compare(self.name, name, operation, await self._recorded(), self._child_input):
                self.branches.end(park)
            progress = await self._ask(replace(operation, is_same=True), request)
        if progress.state in ("wait", "held"):
            raise MustWait(progress.state)
        if progress.state in ("done", "failed", "due"):
            self.branches.reached[operation.id].at = progress.at
        return progress

    def _stored_result(self, operation: Operation, progress: Progress) -> StepResult:
        if progress.state == "failed":
            raise with_culprit(ToolError(progress.error()), operation.id)
        return StepResult(progress.result(), progress.ok())

    def _handler_of(self, target: object, input: object) -> str:
        handler = handler_of(target, self._handlers, input)
        if handler not in self._handlers and not isinstance(target, str):
            raise InvalidInput(f"{checks.brief(target)} is not in this App: add it to agents= or tasks=.")
        return handler

    async def _run_children(
        self, caller: Context, name: str, method: str, target: object, inputs: list[Any], limit: int
    ) -> list[ChildEnd]:
        handler = self._handler_of(target, inputs[0] if inputs else None)
        inherited = {"session": caller.session_id} | _inherited(caller)
        wanted = Children(handler, await self._plain_inputs(name, handler, inputs), limit, inherited)
        operation = self._operation(name, "children", [method, handler, wanted.inputs])
        first = identifiers.child_run_id(self.lease.run, operation.id, 0)
        words = f"its child {first}" if method == "call" else f"the {len(inputs):,} children of {checks.brief(name)}"
        work = partial(self._children, operation, name, wanted)
        ended: list[ChildEnd] = await self._operate(Pending(operation.id, words, work))
        return ended

    async def _plain_inputs(self, name: str, handler: str, inputs: list[Any]) -> list[Any]:
        """Inputs that other code has sent already are compared, since to refuse them would fail a running workflow."""
        try:
            return [plain_input_for(handler, input) for input in inputs]
        except InvalidInput:
            if self._operation(name, "children", None).id not in await self.branches.look_up(self._stored_times):
                raise
        return [codec.comparable({} if input is None else input) for input in inputs]

    async def _children(self, operation: Operation, name: str, wanted: Children) -> list[ChildEnd]:
        if self._kept and (kept := self._kept.of(operation)):
            self.branches.reached[operation.id].at = kept["at"]
            ends = attachments.restore(kept["value"], kept.get("attachments"))
            return [ChildEnd(run, Status(status), *rest) for run, status, *rest in ends]
        offset = None
        while True:
            progress = await self._advance(
                operation, partial(commands.nested.children, wanted=wanted, offset=offset), name
            )
            if progress.state != "more":
                break
            offset = progress.offset
        if progress.state == "deep":
            raise InvalidInput("Child runs are nested 16 deep, which is the limit. Check for a call of itself.")
        ended = await self._ended_children(operation, progress.offset)
        if not progress.at:  # the first release did not store it
            self.branches.reached[operation.id].at = max((child.at for child in ended), default=0)
        return ended


def _misfit(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> str | None:
    try:
        inspect.signature(function, follow_wrapped=False).bind_partial(**kwargs)
    except TypeError as error:
        return str(error) if "keyword" in str(error) else None
    except ValueError:  # some built-in functions have no signature
        pass
    return None


def _inherited(caller: Context) -> dict[str, Any]:
    inherited: dict[str, Any] = {"principal": caller.principal, "metadata": caller.metadata}
    inherited |= {"tenant": caller.tenant} if caller.tenant != caller.principal else {}
    return inherited | ({"trace": trace} if (trace := traces.current()) else {})


def with_culprits(outcome: Outcome, error: BaseException) -> Outcome:
    return replace(outcome, culprits=_culprits(error)) if isinstance(outcome, Fail) else outcome


def with_culprit(error: Exception, culprit: str) -> Exception:
    setattr(error, _CULPRIT, culprit)
    return error


def is_broken_code(error: BaseException) -> bool:
    """Such an error in a workflow's own body is a deploy's, and not an ending that the app chose."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_broken_code, error.exceptions))
    kinds = NameError | ImportError | AttributeError | TypeError | InvalidInput
    return isinstance(error, kinds) and not isinstance(error, ToolError)


def _culprits(error: BaseException) -> tuple[str, ...]:
    """The nested steps and child runs whose failure this error is, or was raised from."""
    found = [getattr(error, _CULPRIT)] if hasattr(error, _CULPRIT) else []
    linked = error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    return (*found, *(culprit for other in linked if other is not error for culprit in _culprits(other)))
