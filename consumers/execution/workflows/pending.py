"""An operation that a workflow waits for, and the ways in which that wait can end without an answer."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from perdure.state.model.outcomes import Outcome


class Suspended(BaseException):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Restart(BaseException):
    """Ends a workflow as a return does, so its waits are withdrawn and its running steps finish."""

    def __init__(self, arguments: Any) -> None:
        self.arguments = arguments

    @staticmethod
    def out_of(error: BaseException) -> BaseException:
        """A task group wraps it. If another of its tasks has failed, that counts instead."""
        if not isinstance(error, BaseExceptionGroup):
            return error
        restarts, others = error.split(Restart)
        return error if restarts is None else others or Restart.out_of(restarts.exceptions[0])


class MustWait(Exception):
    """The operation cannot go on in this attempt."""


class NotYet(Exception):
    """The operation is to be started again once the workflow has nothing else to do."""


class Journal(Protocol):
    async def observe(self, record: str, signals: Mapping[str, str]) -> None:
        """Store a record of `Observations`, and withdraw the waits for these signals, by operation."""

    async def time_out(self, operation: str, seconds: float) -> float:
        """Make a timeout durable. Returns when it was due, or raises `MustWait`."""

    def lost_winner(self, loser: "Pending") -> Outcome:
        """How the attempt ends if the code would give this operation a second chance in a race."""


@dataclass(slots=True, eq=False)
class Pending:
    """An operation that the workflow has asked for, and has not been answered."""

    id: str
    words: str
    work: Callable[[], Awaitable[Any]]
    is_step: bool = False
    signal: str | None = None
    """The name of a signal or a question. Such a wait is withdrawn if it is cancelled."""
    is_sleep: bool = False
    is_ordered: bool = True
    """False for a wrapped library's operations, whose ids do not depend on any order."""
    is_inner: bool = False
    """A harness asks for it from inside a step, which a later entry may not run. So it has no place in the order."""
    at: float = math.inf
    """When it finished, unless that was in this entry."""
    overlaps: bool = False
    is_answered: bool = False
    task: asyncio.Task[Any] | None = None
    asked_by: asyncio.Task[Any] | None = None
    """For a signal, the task that asks Redis."""
    answer: asyncio.Future[Any] | None = None
    result: Any = None
    error: BaseException | None = None
    timer: asyncio.TimerHandle | None = None
    fire: Callable[[], object] | None = None
    """Both are set for a timeout, which has no `answer`."""

    def is_wanted(self) -> bool:
        return not (self.timer.cancelled() if self.timer else self.answer is None or self.answer.done())
