"""What a running tool is told about itself, and the durable operations that it can ask for."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from perdure.consumers.definitions.retry import Retry
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.output import Output
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.documents import Document
from perdure.state.model.leases import Lease
from perdure.state.model.views import ItemResult

if TYPE_CHECKING:
    from perdure.consumers.definitions.base_agent import BaseAgent
    from perdure.consumers.execution.nested import NestedOperations
    from perdure.consumers.workspaces.base import Files

    Callee = BaseAgent | Callable[..., Any] | str

nested_context: ContextVar["Context | None"] = ContextVar("perdure_nested_context", default=None)


class StepOptions(TypedDict, total=False):
    """As for `@tool`. `replay` is 'never' by default, and the last three are the tool's own by default."""

    replay: Literal["safe", "never"]
    reconcile: Callable[..., Any] | None
    settle: Duration
    timeout: Duration
    retry: Retry | None


class Context:
    """Given to a tool that has a parameter of this type.

    Its awaited methods work in an async tool with replay="safe". They may free the worker, and the tool is then
    entered again from its top, with each of them answered from the journal by its name.
    """

    session_id: str
    """For a child run, the session of the top run of its tree."""
    run_id: str
    principal: str | None
    tenant: str | None
    """What the run was submitted with, or else its principal."""
    metadata: dict[str, Any]
    deps: Any
    """What the app's lifespan gave. It is never stored."""

    def __init__(self, lease: Lease, deps: Any, output: Output, drafts: Drafts | None = None) -> None:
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
        self._lease = lease
        self._output = output
        self._drafts = drafts
        self._nested_operations: NestedOperations | None = None
        self._files: Files | None = None

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt at this step. Inside a `ctx.step`, it is that step's own."""
        return self._innermost()._key

    @property
    def attempt(self) -> int:
        """Counts from 1. Going on after a wait is not a new attempt."""
        return max(self._innermost()._lease.attempt, 1)

    @property
    def cancelled(self) -> bool:
        """Whether the step has been taken from this attempt. A thread cannot be interrupted, so it may ask."""
        return self._lease.revoked

    def output(self, text: str) -> None:
        """Report progress. If the call is cut, the last 4,000 characters are kept as evidence."""
        self._innermost()._output.write(str(text), kind="output")

    def doc(self, document: Document | str) -> Any:
        """A document of the run's session, as a dict or its model. Edit it in place if the tool declares it."""
        if self._drafts is None:
            self._drafts = Drafts(self._lease.parent or self._lease, {})
        return self._drafts.get(document)

    @property
    def workspace(self) -> "Files":
        """The agent's workspace, in a tool that declares it."""
        if self._files is None:
            raise InvalidInput("ctx.workspace works only in a tool that is declared with @tool(workspace=True).")
        return self._files

    @property
    def model(self) -> str | None:
        """In a model request's functions and hooks: what `session.set_model` was given."""
        return self._lease.model()

    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **options: Unpack[StepOptions]) -> Any:
        """Call `function(*args)` as a journaled step, and give its result as JSON data. Raises `ToolError`."""
        return await self._durable("step").step(name, function, args, options)

    async def sleep(self, name: str, seconds: Duration | datetime) -> None:
        """Wait that long from the first call, or until that time."""
        if seconds is None:
            raise InvalidInput("The time to sleep is None: pass seconds, a timedelta or a datetime.")
        await self._durable("sleep").wait(name, seconds, signal=False)

    async def wait_for(self, name: str, timeout: Duration | datetime | None = None) -> Any:
        """Wait for the signal of this name, and give its payload. Raises `SignalTimeout`."""
        return await self._durable("wait_for").wait(name, timeout, signal=True)

    async def call(self, name: str, target: "Callee", input: object = None) -> Any:
        """Run an agent or a task as a child, and give its answer. Raises `RunFailed` or `RunCancelled`."""
        return await self._durable("call").call(name, target, input)

    async def map(
        self, name: str, target: "Callee", inputs: Iterable[object], *, concurrency: int = 10
    ) -> list[ItemResult]:
        """Run a child for each input, so many at a time, and give how each ended, in the inputs' order."""
        return await self._durable("map").map(name, target, inputs, concurrency)

    def _innermost(self) -> "Context":
        """A closure over the tool's context must not send every nested step's effect under one key."""
        nested = nested_context.get()
        return nested if nested is not None and nested._lease.parent is self._lease else self

    def _durable(self, method: str) -> "NestedOperations":
        if self._lease.parent is not None or self._innermost() is not self:
            raise InvalidInput(f"ctx.{method} was called inside a ctx.step. Call it from the tool itself.")
        if self._files is not None:
            raise InvalidInput(
                f"ctx.{method} does not work in a tool with workspace=True, whose files commit only at its end. "
                "Make it two tools."
            )
        if self._nested_operations is None or not self._nested_operations.branches.driving:
            raise InvalidInput(
                f'ctx.{method} works only in an async tool with replay="safe", because the tool is entered again '
                "from its top. Mark the tool safe, and make each of its effects a ctx.step."
            )
        return self._nested_operations
