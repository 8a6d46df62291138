"""The operations of a harness that writes documents.

The harness holds its documents for as long as it runs, as a tool does, so nothing else changes them meanwhile. An edit
is stored once, though the harness is entered again from its top:

- One that is made inside a step commits with that step, and a finished step is not run again. Steps run in turn, so
  that none commits the edits of another that has yet to end.
- Any other is stored by a step of its own before the next operation begins. So if an earlier entry began an operation,
  the edits that lead up to it are stored already, and are dropped. How that operation ended makes no difference.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from perdure.consumers.definitions.context import step_inside
from perdure.consumers.definitions.tool import AnyTool
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.consumers.execution.workflows.pending import Pending
from perdure.consumers.execution.workflows.workflow import Request, StepResult
from perdure.consumers.harnesses.base import BaseHarness, Result
from perdure.consumers.harnesses.operations import HarnessOperations
from perdure.consumers.harnesses.stores import Stores
from perdure.state.commands.nested import Operation, Progress
from perdure.state.common.errors import InvalidInput
from perdure.state.model.history import History
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Outcome
from perdure.state.queries import sessions

_SAVING = "edit documents"


class WritingOperations(HarnessOperations):
    def __init__(
        self, attempt: FunctionAttempt, harness: BaseHarness, history: History, stores: Stores, drafts: Drafts
    ) -> None:
        super().__init__(attempt, harness, history, stores)
        self._drafts, self._begun = drafts, set[str]()
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        """For the harness's own code, and for each step that has steps inside it."""

    def has_edits(self) -> bool:
        return bool(self._drafts.edits())

    def drop_edits(self) -> None:
        """The harness has come again to a point at which they were stored, and it makes no operation there."""
        self._drafts.reset()

    async def _advance(self, operation: Operation, request: Request, name: str) -> Progress:
        if operation.id not in self._begun and not (turn := self._turn()).locked():
            async with turn:
                await self._save_before(operation)
        self._begun.add(operation.id)
        return await super()._advance(operation, request, name)

    async def _step(
        self,
        operation: Operation,
        name: str,
        input: Any,
        tool: AnyTool,
        attempt: Callable[[Lease], Awaitable[Outcome]],
        **shown: Any,
    ) -> StepResult:
        if operation.input == "aside":  # it may be made for a call that has the turn
            return await super()._step(operation, name, input, tool, attempt, **shown)
        async with self._turn():
            await self._save_before(operation)
            return await self._writing_step(operation, name, input, tool, attempt, **shown)

    async def _writing_step(
        self,
        operation: Operation,
        name: str,
        input: Any,
        tool: AnyTool,
        attempt: Callable[[Lease], Awaitable[Outcome]],
        **shown: Any,
    ) -> StepResult:
        has_edited = False

        async def with_edits(lease: Lease) -> Outcome:
            nonlocal has_edited
            if has_edited:  # and its commit came too late
                await self._reload()
            outcome = await attempt(lease)
            if isinstance(outcome, Commit) and outcome.ok:
                try:
                    outcome.edits = self._drafts.edits()
                except InvalidInput as error:
                    outcome = FunctionAttempt(self.runtime, lease, tool).raised(error)
                else:
                    has_edited = outcome.edits is not None
                    return outcome
            self._drafts.reset()
            return outcome

        try:
            return await super()._step(operation, name, input, tool, with_edits, **shown)
        finally:
            if has_edited:
                await self._reload()

    async def _save_before(self, operation: Operation) -> None:
        was_begun = operation.id in self._earlier or operation.id in self._begun
        self._begun.add(operation.id)
        if was_begun:
            self._drafts.reset()
        elif self._drafts.edits():
            saving = Operation.named(self.lease, f"{_SAVING} before {operation.id}", "step", None)
            self._begun.add(saving.id)
            self.branches.reached[saving.id] = Pending(saving.id, "its edits", _nothing, is_step=True, is_ordered=False)
            try:
                policy = self._own_policy(_nothing, "safe")
                await self._writing_step(saving, _SAVING, {"name": _SAVING}, policy, _saved)
            finally:
                self.branches.stop_asking(saving.id)
                self._drafts.reset()  # an earlier entry may have stored them, or else a later one will

    async def _queued(self, step: str, tool: AnyTool, arguments: Any, ordered: bool) -> Result:
        """A tool gets its turn at a document when the harness suspends, which it cannot do from inside a step."""
        if step_inside(self.lease) and (shared := tool.docs.keys() & self._harness.docs.keys()):
            raise InvalidInput(
                f"{tool.name} and {self.name} both write the document {min(shared)!r}, so {tool.name} cannot be called "
                "from inside another call. Call it from the harness itself."
            )
        return await super()._queued(step, tool, arguments, ordered)

    def _answer_early(self, operation: str, outcome: Outcome, reply: asyncio.Future[Any]) -> None:
        """The harness must not edit again before the step's edits are known to be stored."""

    def _turn(self) -> asyncio.Lock:
        return self._turns[inside.lease.step if (inside := step_inside(self.lease)) else ""]

    async def _reload(self) -> None:
        self._drafts.reset(await self.runtime.pipeline.run(sessions.documents(self.lease.session)))


async def _nothing() -> None:
    pass


async def _saved(_: Lease) -> Outcome:
    return Commit.of(None)
