"""One attempt at a step, be it a model request, a tool or a harness call: its deadline, its output and its end."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable

from perdure.consumers.execution import fault_points, shortage
from perdure.consumers.execution.deadlines import Deadline
from perdure.consumers.execution.output import Output
from perdure.consumers.execution.runtime import Runtime
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Outcome


class Attempt(ABC):
    __slots__ = ("deadline", "lease", "output", "runtime")

    def __init__(self, runtime: Runtime, lease: Lease) -> None:
        self.runtime, self.lease = runtime, lease
        self.output = Output(runtime.outputs, lease)

    async def within_deadline(self, seconds: float, work: Awaitable[Outcome]) -> Outcome:
        """The work ends in one of four ways: it returns, is cancelled, passes its deadline, or raises."""
        fault_points.at("call", self.lease)
        try:
            async with Deadline(self.runtime.deadlines, seconds) as self.deadline:
                return await work
        except BaseException as error:
            if self.runtime.stopping or self.lease.revoked or self._cancelled_with_parent():
                raise asyncio.CancelledError from None
            return self.timed_out(error) if self.deadline.expired() else self._failed_with(error)
        finally:
            self.output.close()

    @abstractmethod
    def timed_out(self, error: BaseException) -> Outcome: ...

    @abstractmethod
    def raised(self, error: BaseException) -> Outcome: ...

    def _failed_with(self, error: BaseException) -> Outcome:
        """A request for which there was no socket was never made."""
        if self.output.text or not shortage.is_of_handles(error):
            return self.raised(error)
        self.runtime.ran_short(error)
        return shortage.unstarted(self.lease, error)

    def _cancelled_with_parent(self) -> bool:
        task = asyncio.current_task()
        return self.lease.parent is not None and task is not None and task.cancelling() > 0
