"""The stubs of the scripts in state/lua/schedules/. lib/runs/schedules.lua explains how they fit together."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from perdure.state.commands.client import Submission
from perdure.state.common.scope import Scope, ScopeFields
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Hashed, InSeconds
from perdure.state.schedules.records import ScheduleState, StoredSchedule

CONTENTS = "schedule:contents"
"""The hash that has each schedule's definition."""

By = Literal["owner", "session"]


def permits_of(id: str) -> str:
    return f"permit:schedule:{id}"


class FoundSchedule(NamedTuple):
    stored: StoredSchedule
    time: InSeconds
    known: list[str]
    """Those of the `handlers` that a worker has declared."""


@script("schedules.find")
def find(id: str, handlers: Sequence[str] = ()) -> Call[FoundSchedule]: ...


class StoredSchedules(NamedTuple):
    schedules: list[StoredSchedule]
    more: bool


@script("schedules.page")
def page(*, by: By | None, of: str | None, after: str, count: int) -> Call[StoredSchedules]:
    """In the order of their ids. `of` is the hash of the principal or the session."""


@script("schedules.is_foreign")
def is_foreign(*, session: Hashed, owner: Hashed | None = None, scope: Scope | None = None) -> Call[bool]: ...


@script("schedules.put")
def put(id: str, *, replaces: str, state: ScheduleState, content: bytes) -> Call[bool]:
    """False if the stored revision is not the one that it `replaces`."""


@script("schedules.remove")
def remove(id: str, *, revision: str) -> Call[bool]:
    """False if it has another revision by now."""


class DueSchedules(NamedTuple):
    schedules: list[StoredSchedule]
    time: InSeconds
    seen: InSeconds
    """Since when workers have been firing the due schedules without a break."""
    next_look: InSeconds | None


@script("schedules.due")
def due(*, place: float) -> Call[DueSchedules]:
    """A page, from a `place` between 0 and 1 among those that are due."""


class TickInput(TypedDict):
    submission: Submission
    unless_unfinished: str | None
    """The last tick's run, if ticks may not overlap."""
    scope: ScopeFields | None


class ScheduleChange(TypedDict):
    id: str
    replaces: str
    state: ScheduleState | None
    """None leaves it as it is."""
    look_at: int
    input: TickInput | None


@script("schedules.advance")
def advance(changes: Sequence[ScheduleChange]) -> Call[list[str]]:
    """For each: 'stale', a verdict or an error if it has an input, and otherwise 'ok'."""


class TickPermit(TypedDict):
    id: str
    run: str
    input: TickInput | None
    """Only to deliver it."""


@script("schedules.permit")
def permit(ticks: Sequence[TickPermit]) -> Call[list[str]]:
    """'ok' for each."""


@script("schedules.deliver")
def deliver(ticks: Sequence[TickPermit]) -> Call[list[str]]:
    """For each: a verdict, 'void' or an error."""


@script("schedules.recall")
def recall(ticks: Sequence[TickPermit]) -> Call[list[str]]:
    """For each: a verdict if it was delivered, or 'void', after which it never will be."""
