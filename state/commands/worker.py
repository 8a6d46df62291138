"""The transitions that a worker's process makes: claim a step, and report how its attempt ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from perdure.state.common import codec
from perdure.state.model import outcomes
from perdure.state.model.deltas import Shown
from perdure.state.model.leases import Fence, Lease
from perdure.state.model.records import Counters, ModelGates
from perdure.state.model.usage import to_counters
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Content, Inline, InSeconds


class Claimed(NamedTuple):
    registered: bool
    """False if the holder's lease has run out."""
    leases: list[Lease]
    ask_again_in: InSeconds | None = None
    backlog: bool = False
    """The script left work for `maintenance.catch_up`."""


@script("worker.claim")
def claim(
    *,
    holder: str,
    token: str,
    serial: int,
    limit: int,
    process: str = "",
    queues: Sequence[str] = (),
    lane: str | None = None,
    job: str | None = None,
) -> Call[Claimed]:
    """`serial` rises with each of the holder's claims, and `queues` are in priority order. A stock RQ worker gives the
    `job` that it has popped in their place."""


class Report(Fence):
    """What comes with every outcome."""

    attempt: int
    intent: str
    """The journal entry from which to look for an earlier copy of this report."""
    holder: str
    token: str
    usage: Counters | None
    chain: Sequence[str] | None
    """The holder's queues, if it may start a successor or a prechecked call."""
    folded: str | None
    """The last entry of the session that the holder has read."""


@dataclass(slots=True)
class Settled:
    late: bool
    """The attempt had lost its step, so its outcome is only kept as evidence."""
    successor: Lease | None = None
    backlog: bool = False
    """The script left work for `maintenance.catch_up`."""
    parked: bool = False
    asked: float = field(default=0.0, init=False)
    """When the worker sent the report, by its own clock."""

    def label_of(self, outcome: outcomes.Outcome) -> str:
        return "late" if self.late else outcomes.Park.label if self.parked else outcome.label


@script("worker.commit")
def _commit(*, report: Report, outcome: outcomes.Commit) -> Call[Settled]: ...
@script("worker.back_off")
def _back_off(*, report: Report, outcome: outcomes.BackOff) -> Call[Settled]: ...
@script("worker.park")
def _park(*, report: Report, outcome: outcomes.Park) -> Call[Settled]: ...
@script("worker.mark_uncertain")
def _mark_uncertain(*, report: Report, outcome: outcomes.MarkUncertain) -> Call[Settled]: ...
@script("worker.fail")
def _fail(*, report: Report, outcome: outcomes.Fail) -> Call[Settled]: ...
@script("worker.suspend")
def _suspend(*, report: Report, outcome: outcomes.Suspend) -> Call[Settled]: ...
@script("worker.precheck")
def _precheck(*, report: Report, outcome: outcomes.Prechecked) -> Call[Settled]: ...
@script("worker.not_done")
def _not_done(*, report: Report, outcome: outcomes.NoTrace) -> Call[Settled]: ...
@script("worker.compact")
def _compact(*, report: Report, outcome: outcomes.Compacted) -> Call[Settled]: ...
@script("worker.hold_back")
def _hold_back(*, report: Report, outcome: outcomes.HeldBack) -> Call[Settled]: ...


_STUB_OF: dict[type, Callable[..., Call[Settled]]] = {
    stub.__annotations__["outcome"]: stub
    for stub in (
        _commit,
        _back_off,
        _park,
        _mark_uncertain,
        _fail,
        _suspend,
        _precheck,
        _not_done,
        _compact,
        _hold_back,
    )
}


def settle(
    lease: Lease,
    outcome: outcomes.Outcome,
    *,
    token: str,
    chain: Sequence[str] | None = None,
    folded: str | None = None,
) -> Call[Settled]:
    record, usage = lease.record, getattr(outcome, "usage", None)
    report: Report = {
        "run": lease.run, "step": lease.step, "fence": record["fence"], "attempt": lease.attempt, "token": token,
        "intent": record["intent"], "holder": record.get("holder", ""), "usage": usage and to_counters(usage),
        "chain": chain, "folded": folded,
    }  # fmt: skip
    return _STUB_OF[type(outcome)](report=report, outcome=outcome)


@script("worker.output")
def still_held(lease: Lease, *, output: Content | None = None) -> Call[bool]: ...


@script("worker.progress")
def progress(lease: Lease, *, report: Inline, reached: int) -> Call[None]: ...


def _batches(batches: list[tuple[str, str]]) -> list[bytes]:
    return [codec.encode_inline([batch]) for batch in batches]


@script("worker.stream")
def stream(
    lease: Lease,
    *,
    output: Content | None = None,
    batches: Annotated[list[tuple[str, str]], _batches],
    offset: int,
    shown: Inline,
) -> Call[int]:
    """Each batch is a kind and its text, and `offset` is how many came before. Returns how many readers were told."""


@script("worker.show")
def _show(*, sessions: list[str], messages: list[bytes]) -> Call[None]: ...


def show(deltas: list[tuple[str, Shown]]) -> Call[None]:
    return _show(sessions=[session for session, _ in deltas], messages=[codec.encode_inline(d) for _, d in deltas])


@script("worker.may_count")
def may_count(lease: Lease) -> Call[bool]:
    """Whether a result of this attempt would still finish its step."""


@script("worker.note_remains")
def note_remains(lease: Lease, *, holder: str, remains: str | None, must_hold: bool = False) -> Call[bool]:
    """`remains` is one of `outcomes.Remains`. Returns whether the step still depends on this attempt."""


@script("worker.pass_model")
def pass_model(lease: Lease, model: ModelGates) -> Call[bool]:
    """Returns whether the step may make its request."""


@script("worker.held")
def held(holder: str) -> Call[set[str]]:
    """Each attempt is named as `attempt_name` does."""


@script("worker.revoked")
def revoked(holder: str) -> Call[set[str]]: ...
@script("worker.give_back_steps")
def give_back_steps(holder: str, attempts: set[str]) -> Call[None]: ...
