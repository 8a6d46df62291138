"""The transitions that keep a namespace going: leases, recovery, the backlog, the sweep and schedules."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypedDict

from perdure.state.commands.client import Submission
from perdure.state.common.checks import millis
from perdure.state.common.identifiers import opaque
from perdure.state.model.records import Awaited, Budget, Limit, ModelGates, Policy
from perdure.state.model.trees import WORKSPACE
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import InSeconds, Seconds


class CatalogFields(TypedDict):
    handler: str
    queue: str | None
    policy: Policy
    subscriptions: dict[str, str] | None


@dataclass(frozen=True)
class CatalogEntry:
    """What a claim must know of a handler. `Policy` says what most fields mean."""

    handler: str
    replay: str
    on_uncertain: str
    timeout: float
    queue: str | None = None
    """Where its runs go when their producer names none."""
    screen: bool = False
    reconcile: bool = False
    undo: str | None = None
    reads: bool = False
    writes: Sequence[str] = ()
    workspace: bool = False
    harness: bool = False
    delegates: bool = False
    budget: Budget | None = None
    subscriptions: dict[str, str] | None = None
    """The handler to start for each kind of event in its runs."""
    limits: list[Limit] | None = None
    model: ModelGates | None = None
    tenants: bool = False
    team: Sequence[str] = ()

    def fields(self) -> CatalogFields:
        policy = Policy(
            replay=self.replay, on_uncertain=self.on_uncertain, timeout=millis(self.timeout), undo=self.undo,
            screen=self.screen or None, reconcile=self.reconcile or None, reads=self.reads or None,
            writes=[*map(opaque, self.writes), *[WORKSPACE] * self.workspace] or None, budget=self.budget,
            converses=self.handler.startswith("agent:") or None, harness=self.harness or None,
            delegates=self.delegates or None, limits=self.limits, model=self.model, tenants=self.tenants or None,
            team=dict.fromkeys(self.team, True) or None,
        )  # fmt: skip
        return {"handler": self.handler, "queue": self.queue, "policy": policy, "subscriptions": self.subscriptions}


@script("maintenance.register")
def register(
    *,
    holder: str,
    worker: str,
    lease: Seconds,
    unknown_grace: Seconds,
    queues: Sequence[str],
    catalog: Sequence[CatalogEntry],
    tenant_limits: dict[str, list[Limit]] | None = None,
    awaited: list[Awaited] | None = None,
) -> Call[None]:
    """`tenant_limits` are by a tenant's hash, or '*'. An `awaited` agent is declared, and its steps are not taken."""


class Interrupted(NamedTuple):
    """A step that was taken back from its process."""

    queue: str
    handler: str
    will_retry: bool


class Beat(NamedTuple):
    unregistered: list[str]
    """The holders whose leases had run out."""
    hung: list[str]
    """The holders that did not report a step past its deadline."""
    interrupted: list[Interrupted]
    lane_depths: dict[str, int]
    time: InSeconds
    """The timers' clock."""
    more: bool
    """Work is left, so the next beat is due now."""
    others: list[str]
    """Some holders of other workers, which were subscribed at their last beat."""
    has_runs: bool = False
    """Whether the partition may have anything to sweep."""
    next_tick: InSeconds | None = None
    """When the first of the partition's stored schedules is due."""


class Listing(TypedDict):
    """A worker as `rq info` shows it."""

    name: str
    hostname: str
    pid: int


def _listing(name: str) -> Listing:
    return {"name": name, "hostname": socket.gethostname(), "pid": os.getpid()}


@script("maintenance.beat")
def beat(
    *,
    holders: Sequence[str],
    lease: Seconds,
    interval: Seconds,
    queues: Sequence[str],
    listed_as: Annotated[str, _listing] | None = None,
    is_thorough: bool = True,
    is_watching: bool = True,
) -> Call[Beat]:
    """`interval` is the time until the worker's next beat. A thorough beat also looks at routes and old ticks, and a
    watching one names `others`."""


class Released(NamedTuple):
    interrupted: list[Interrupted]
    more: bool
    """The holder has steps left."""
    passed: int = 0
    """How many of its steps were left to it."""


@script("maintenance.take_back")
def take_back(*, holder: str, passed: int) -> Call[Released]:
    """Interrupt the steps that are safe to repeat, of a holder whose subscription has ended."""


@script("maintenance.release")
def _release(*, holder: str, cause: str, detail: str | None) -> Call[Released]: ...


def release(*, holder: str, cause: str, detail: str | None = None) -> Call[list[Interrupted]]:
    """`cause` is 'crash', 'hang', 'drain' or 'lost'."""
    call, interrupted = _release(holder=holder, cause=cause, detail=detail), list[Interrupted]()

    def follow(reply: Released) -> list[Interrupted] | Call[list[Interrupted]]:
        interrupted.extend(reply.interrupted)
        return call.then(follow) if reply.more else interrupted

    return call.then(follow)


@script("maintenance.unlist")
def unlist(*, name: str, queues: Sequence[str]) -> Call[None]: ...


@script("maintenance.catch_up")
def catch_up() -> Call[bool]:
    """Returns whether work is left."""


class Swept(NamedTuple):
    repaired: int
    """How many steps were put back."""
    pass_ended: bool
    page: int
    """How much of a full page of runs it had before it, in percent."""


@script("maintenance.sweep")
def sweep(*, patience: Seconds) -> Call[Swept]:
    """`patience` is how long a popped job may take to be claimed."""


class Ticked(NamedTuple):
    latest: InSeconds
    """The time of the schedule's latest tick."""
    verdict: Literal["fired", "overlap", "none"]
    run: str | None = None
    """Of the latest tick that fired."""


@script("maintenance.tick")
def tick(
    schedule: str, *, at: Seconds | None = None, submission: Submission | None = None, alone: bool = False
) -> Call[Ticked]:
    """The tick `at` is dropped if it has no submission, or with `alone` if the last tick's run is unfinished."""


@script("maintenance.expect_tick")
def expect_tick(schedule: str, handler: str, at: Seconds) -> Call[None]: ...
