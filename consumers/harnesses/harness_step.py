"""One attempt at a harness's step: its whole run, from the top, until it answers or must wait."""

from typing import Any

from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.tool import Tool
from perdure.consumers.execution.attempt import Attempt
from perdure.consumers.execution.branches import Suspended
from perdure.consumers.execution.nested import with_culprits
from perdure.consumers.execution.runtime import Runtime
from perdure.consumers.harnesses.base import Harness
from perdure.consumers.harnesses.operations import HarnessOperations
from perdure.consumers.harnesses.stores import Stores
from perdure.consumers.harnesses.turn import Turn
from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Commit, HeldBack, Outcome


class HarnessAttempt(Attempt):
    __slots__ = ("_harness", "_operations")

    def __init__(self, runtime: Runtime, lease: Lease, harness: Harness) -> None:
        policy = Tool(harness.run, name=harness.name, replay="safe", timeout=harness.timeout, retry=harness.retry)
        super().__init__(runtime, lease, policy)
        self._harness = harness

    async def run(self) -> Outcome:
        runtime, lease, harness = self.runtime, self.lease, self._harness
        history = await runtime.histories.load(lease)
        if lease.run in history.damage or lease.run not in history.started:
            raise CorruptData(history.damage.get(lease.run, "journal entries of this run are missing"))
        stores = Stores(runtime, lease.session, harness.name, harness.workspace)
        await stores.load()
        context = Context(lease, runtime.deps, self.output)
        self._operations = context._nested_operations = HarnessOperations(self, context, harness, stores)
        return await self.call(self.tool.function, (Turn(harness, context, history, self._operations),), {})

    async def finish(self, started: Any) -> Outcome:
        operations = self._operations
        try:
            answer = await operations.branches.drive(started)
        except Suspended as suspended:
            return HeldBack(operations.held_by) if operations.held_by else suspended.outcome
        marker = codec.to_json({"answer": codec.plain_result(answer)[0]})
        return Commit(marker, files=await operations.stores.edits() or None)

    def raised(self, error: BaseException) -> Outcome:
        return with_culprits(super().raised(error), error)
