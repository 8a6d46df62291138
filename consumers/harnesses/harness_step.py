"""One attempt at a harness's step: its whole run, from the top, until it answers or must wait."""

from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.tool import Tool
from perdure.consumers.errors import ContextExceeded, Transient
from perdure.consumers.execution.drafts import Drafts
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.execution.tool_step import ToolAttempt
from perdure.consumers.harnesses.attempts import WrongSurroundings
from perdure.consumers.harnesses.operations import HarnessOperations
from perdure.consumers.harnesses.stores import Stores
from perdure.consumers.harnesses.turn import Harness, Turn
from perdure.consumers.harnesses.writing import WritingOperations
from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model import attachments
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, Fail, HeldBack, Outcome, Suspend


class HarnessAttempt(ToolAttempt):
    __slots__ = ("_harness",)
    operations: HarnessOperations

    def __init__(self, runtime: Runtime, lease: Lease, harness: Harness) -> None:
        policy = Tool(harness.run, name=harness.name, replay="safe", timeout=harness.timeout, retry=harness.retry)
        super().__init__(runtime, lease, policy)
        self._harness = harness

    async def run(self) -> Outcome:
        """The stages: load the history, the documents, the state and the workspace, run, and store their edits."""
        runtime, lease, harness = self.runtime, self.lease, self._harness
        history = await runtime.histories.load(lease)
        if lease.run in history.damage or lease.run not in history.started:
            if overtaken := await runtime.histories.overtaken(lease):
                return overtaken
            raise CorruptData(history.damage.get(lease.run, "journal entries of this run are missing"))
        try:
            drafts = self.drafts = Drafts(lease, harness.docs) if harness.docs else None
        except Transient as error:
            return super().raised(error)
        stores = Stores(self, harness.name, harness.workspace)
        await stores.load()
        parts = self, harness, history, stores
        self.operations = WritingOperations(*parts, drafts) if drafts else HarnessOperations(*parts)
        await self.operations.load()
        context = Context(
            lease, runtime.deps, self.output, drafts.values if drafts else None, operations=self.operations
        )
        return await self.call(self.tool.function, (Turn(harness, context, history, self.operations),), {})

    async def finish(self, started: Any) -> Outcome:
        outcome = await super().finish(started)
        if isinstance(outcome, Commit):
            outcome.files = await self.operations.stores.edits() or None
        return (
            HeldBack(self.operations.held_by) if isinstance(outcome, Suspend) and self.operations.held_by else outcome
        )

    def raised(self, error: BaseException) -> Outcome:
        outcome = super().raised(error)
        if isinstance(outcome, Fail) and isinstance(error, WrongSurroundings | ContextExceeded):
            outcome.park_as = "environment"
        return outcome

    def returned(self, value: Any) -> Outcome:
        answer = attachments.store(value)
        verdict = self.operations.latest.verdict
        incomplete = verdict if verdict == "cut" or (verdict == "empty" and not value) else None
        commit = Commit(codec.to_json({"answer": answer.plain}), attached=answer.attachments, incomplete=incomplete)
        commit.edits = self.drafts.edits() if self.drafts else None
        return commit
