"""A running tool's context, and the interfaces through which the context reaches the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal, NoReturn, Protocol, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from perdure.consumers.definitions.awaited import awaited
from perdure.consumers.definitions.read_only import read_only
from perdure.consumers.definitions.retry import Retry
from perdure.consumers.workspaces.base import Files
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput, InvalidResult
from perdure.state.common.returns import reader
from perdure.state.model.documents import Document, name_of
from perdure.state.model.leases import Lease
from perdure.state.model.views import ItemResult, typed_item

T = TypeVar("T")

_PROGRESS_CHARS = 1000


class TransactionOptions(TypedDict, total=False):
    timeout: Duration
    retry: Retry | None
    kwargs: Mapping[str, Any] | None
    """Keyword arguments for the function."""


class StepOptions(TransactionOptions, total=False):
    """As for `@tool`. `replay` is 'never' by default, and `settle`, `timeout` and `retry` are the tool's own."""

    replay: Literal["safe", "never"]
    reconcile: Callable[..., Any] | None
    settle: Duration


class NamedAgent(Protocol):
    name: str
    max_turns: int


Callee = NamedAgent | Callable[..., Any] | str


class OutputSink(Protocol):
    def write(self, text: str, *, kind: str | None) -> None: ...
    def progress(self, report: list[Any], reached: int) -> None: ...


class DurableOperations(Protocol):
    @property
    def active(self) -> bool: ...
    @property
    def reached(self) -> int: ...
    async def step(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], options: StepOptions
    ) -> Any: ...
    async def transaction(
        self, name: str, engine: Any, function: Callable[..., Any], args: tuple[Any, ...], options: TransactionOptions
    ) -> Any: ...
    async def wait(self, name: str, until: object, *, signal: bool) -> Any: ...
    async def ask(self, name: str, question: str, choices: object, until: object, problems: Sequence[str]) -> Any: ...
    async def start(self, caller: "Context", name: str, target: object, input: object) -> str: ...
    async def call(self, caller: "Context", name: str, target: object, input: object) -> Any: ...
    async def map(
        self, caller: "Context", name: str, target: object, inputs: Iterable[object], concurrency: int
    ) -> list[ItemResult]: ...
    async def patched(self, name: str) -> bool: ...
    def restart(self, arguments: object) -> NoReturn: ...


class NestedStep(Protocol):
    lease: Lease

    @property
    def output(self) -> OutputSink: ...


nested_step: ContextVar[NestedStep | None] = ContextVar("perdure_nested_step", default=None)


def step_inside(lease: Lease) -> NestedStep | None:
    """The nested step that the calling code is in. A closure over the tool's context must use that step's key."""
    nested = nested_step.get()
    return nested if nested is not None and nested.lease.parent is lease else None


class Context:
    """Given to a tool that has a parameter of this type.

    Its awaited methods work in an async tool with replay="safe". They may free the worker, and the tool is then
    entered again from its top, with each of them answered from the journal by its name. Their results are JSON
    data, or with `returns=` values of that type.
    """

    session_id: str
    """For a child run, the session of the top run of its tree."""
    run_id: str
    principal: str | None
    tenant: str | None
    """The tenant that the run was submitted with, or else its principal."""
    metadata: dict[str, Any]
    deps: Any
    """The value that the app's lifespan yielded. It is never stored."""

    def __init__(
        self,
        lease: Lease,
        deps: Any,
        output: OutputSink,
        drafts: Mapping[str, Any] | None = None,
        *,
        files: Files | None = None,
        operations: DurableOperations | None = None,
    ) -> None:
        submitted = lease.context()
        # `perdure verify` shows a reconciler the call that it is to check, and not the run that checks it.
        subject = lease.input() if lease.handler.startswith("check:") else {}
        self.run_id = subject.get("run_id", lease.run)
        self.session_id = subject.get("session_id", submitted.get("session", lease.run))
        self.principal = submitted.get("principal")
        self.tenant = submitted.get("tenant", self.principal)
        self.metadata = submitted.get("metadata", {})
        self.deps = deps
        self._key: str = subject.get("idempotency_key", lease.idempotency_key)
        self._lease, self._output, self._drafts = lease, output, drafts
        self._files, self._operations = files, operations

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt at this step. Inside a `ctx.step`, it is that step's own."""
        return nested.lease.idempotency_key if (nested := step_inside(self._lease)) else self._key

    @property
    def attempt(self) -> int:
        """Counts from 1. Going on after a wait is not a new attempt."""
        return max((nested.lease if (nested := step_inside(self._lease)) else self._lease).attempt, 1)

    @property
    def cancelled(self) -> bool:
        """Whether this attempt has lost its step. A thread cannot be interrupted, so it can poll this."""
        return self._lease.revoked

    def output(self, text: str) -> None:
        """Give readers live text. If the call is interrupted, the last 4,000 characters are kept as evidence."""
        (nested.output if (nested := step_inside(self._lease)) else self._output).write(str(text), kind="output")

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Say how far the run has come. Readers get an event, and `run.info().progress` has the latest."""
        for number in (done, 0 if total is None else total):
            if isinstance(number, bool) or not isinstance(number, int | float) or not abs(number) < 2**63:
                raise InvalidInput(f"ctx.progress was given {checks.brief(number)}: pass numbers, and then a message.")
        report = [done, total, None if message is None else str(message)[:_PROGRESS_CHARS]]
        output = nested.output if (nested := step_inside(self._lease)) else self._output
        output.progress(report, self._operations.reached if self._operations else 0)

    def doc(self, document: Document | str) -> Any:
        """A document of the run's session, as a dict or its model. Edit it in place if the tool declares it."""
        if self._drafts and (name := name_of(document)) in self._drafts:
            return self._drafts[name]
        return read_only(self._lease.parent or self._lease, document)

    @property
    def workspace(self) -> "Files":
        """The agent's workspace, in a tool that declares it."""
        if self._files is None:
            raise InvalidInput("ctx.workspace works only in a tool that is declared with @tool(workspace=True).")
        return self._files

    @property
    def model(self) -> str | None:
        """In a model request's functions and hooks: the name that was given to `session.set_model`."""
        return self._lease.model()

    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: TypeForm[T],
        **options: Unpack[StepOptions],
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: None = None,
        **options: Unpack[StepOptions],
    ) -> Any: ...
    @awaited
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: Any = None,
        **options: Unpack[StepOptions],
    ) -> Any:
        """Call `function(*args)` as a journaled step, and give its result. Raises `ToolError`."""
        if returns is None:  # the rest would show in the cost of a step
            return await self._durable("step").step(name, function, args, options)
        read, result = reader(returns), await self._durable("step").step(name, function, args, options)
        return read(result, f"The result of the step {checks.brief(name)}")

    @overload
    async def transaction(
        self,
        name: str,
        engine: object,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: TypeForm[T],
        **options: Unpack[TransactionOptions],
    ) -> T: ...
    @overload
    async def transaction(
        self,
        name: str,
        engine: object,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: None = None,
        **options: Unpack[TransactionOptions],
    ) -> Any: ...
    @awaited
    async def transaction(
        self,
        name: str,
        engine: object,
        function: Callable[..., Any],
        /,
        *args: Any,
        returns: Any = None,
        **options: Unpack[TransactionOptions],
    ) -> Any:
        """A step that calls `function(connection, *args)` in a SQLAlchemy transaction, which commits exactly once."""
        read, result = (
            reader(returns),
            await self._durable("transaction").transaction(name, engine, function, args, options),
        )
        return read(result, f"The result of the transaction {checks.brief(name)}")

    @awaited
    async def sleep(self, name: str, seconds: Duration | datetime) -> None:
        """Wait that long from the first call, or until that time."""
        if seconds is None:
            raise InvalidInput("The time to sleep is None: pass seconds, a timedelta or a datetime.")
        await self._durable("sleep").wait(name, seconds, signal=False)

    @overload
    async def wait_for(self, name: str, timeout: Duration | datetime | None = None, *, returns: TypeForm[T]) -> T: ...
    @overload
    async def wait_for(self, name: str, timeout: Duration | datetime | None = None, *, returns: None = None) -> Any: ...
    @awaited
    async def wait_for(self, name: str, timeout: Duration | datetime | None = None, *, returns: Any = None) -> Any:
        """Wait for the next signal of this name, and give its payload. Raises `SignalTimeout`."""
        read, payload = reader(returns), await self._durable("wait_for").wait(name, timeout, signal=True)
        return read(payload, f"The payload of the signal {checks.brief(name)}")

    @overload
    async def ask(
        self,
        name: str,
        question: str,
        choices: Sequence[str] | None = None,
        timeout: Duration | datetime | None = None,
        *,
        returns: TypeForm[T],
    ) -> T: ...
    @overload
    async def ask(
        self,
        name: str,
        question: str,
        choices: Sequence[str] | None = None,
        timeout: Duration | datetime | None = None,
        *,
        returns: None = None,
    ) -> Any: ...
    @awaited
    async def ask(
        self,
        name: str,
        question: str,
        choices: Sequence[str] | None = None,
        timeout: Duration | datetime | None = None,
        *,
        returns: Any = None,
    ) -> Any:
        """Ask a person, and give the answer. One that does not fit `returns` is asked for again.

        Raises `SignalTimeout`.
        """
        read, problems = reader(returns), list[str]()
        while True:
            try:
                return read(await self._durable("ask").ask(name, question, choices, timeout, problems), "The answer")
            except InvalidResult as error:
                problems.append(str(error))

    @awaited
    async def start(self, name: str, target: "Callee", input: object = None) -> str:
        """Start an agent or a task that outlives this run, for the same principal. Gives its run's id."""
        return await self._durable("start").start(self, name, target, input)

    @overload
    async def call(self, name: str, target: "Callee", input: object = None, *, returns: TypeForm[T]) -> T: ...
    @overload
    async def call(self, name: str, target: "Callee", input: object = None, *, returns: None = None) -> Any: ...
    @awaited
    async def call(self, name: str, target: "Callee", input: object = None, *, returns: Any = None) -> Any:
        """Run an agent or a task as a child, and give its answer. Raises `RunFailed` or `RunCancelled`."""
        read, answer = reader(returns), await self._durable("call").call(self, name, target, input)
        return read(answer, f"The answer of the child {checks.brief(name)}")

    @overload
    async def map(
        self, name: str, target: "Callee", inputs: Iterable[object], *, concurrency: int = 10, returns: TypeForm[T]
    ) -> list[ItemResult[T]]: ...
    @overload
    async def map(
        self, name: str, target: "Callee", inputs: Iterable[object], *, concurrency: int = 10, returns: None = None
    ) -> list[ItemResult]: ...
    @awaited
    async def map(
        self, name: str, target: "Callee", inputs: Iterable[object], *, concurrency: int = 10, returns: Any = None
    ) -> list[ItemResult]:
        """Run a child for each input, so many at a time, and give how each ended, in the inputs' order."""
        read, items = reader(returns), await self._durable("map").map(self, name, target, inputs, concurrency)
        return [typed_item(item, read) for item in items]

    @awaited
    async def restart(self, arguments: object = None) -> NoReturn:
        """Enter this task again, as the same run, with new arguments and an empty history. Waiting signals stay."""
        self._durable("restart").restart(arguments)

    @awaited
    async def patched(self, name: str) -> bool:
        """Guards a change of the code. False in a run that had passed this point before the change, and else True."""
        return await self._durable("patched").patched(name)

    @property
    def __perdure__(self) -> bool:
        """Whether the calling code is a running workflow's own."""
        return self._operations is not None and self._operations.active and nested_step.get() is None

    def _durable(self, method: str) -> DurableOperations:
        if self._lease.parent is not None or step_inside(self._lease):
            raise InvalidInput(f"ctx.{method} was called inside a ctx.step. Call it from the tool itself.")
        if self._files is not None:
            raise InvalidInput(
                f"ctx.{method} does not work in a tool with workspace=True, whose files commit only at its end. "
                "Make it two tools."
            )
        if self._operations is None or not self._operations.active:
            raise InvalidInput(
                f'ctx.{method} works only in an async tool with replay="safe", because the tool is entered again '
                "from its top. Mark the tool safe, and make each of its effects a ctx.step."
            )
        return self._operations
