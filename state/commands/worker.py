"""The transitions that a worker's process makes: claim a step, and report how its attempt ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.state.common import codec
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Outcome
from perdure.state.model.usage import to_counters
from perdure.state.redis.scripts import Call, ignore


@dataclass(slots=True)
class Claimed:
    leases: list[Lease]
    ask_again_in: float | None
    registered: bool = True


@dataclass(slots=True)
class Settled:
    late: bool
    successor: Lease | None = None
    asked: float = 0.0
    """When the worker sent the report, by its own clock."""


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
    return Call(
        "claim",
        _claimed,
        holder=holder,
        process=process,
        token=token,
        serial=serial,
        limit=limit,
        queues=queues,
        lane=lane,
        job=job,
    )


def settle(
    lease: Lease, outcome: Outcome, *, token: str, chain: Sequence[str] | None = None, folded: str | None = None
) -> Call[Settled]:
    """Report an outcome. With `chain`, a commit claims a successor from those queues, and a screened call starts."""
    usage = getattr(outcome, "usage", None)
    return Call(
        outcome.script,
        _settled,
        run=lease.run,
        step=lease.step,
        attempt=lease.attempt,
        fence=lease.record["fence"],
        intent=lease.record["intent"],
        holder=lease.record.get("holder") if chain or outcome.script != "commit" else None,
        token=token,
        chain=chain,
        folded=folded,
        usage=usage and to_counters(usage),
        **outcome.fields(),
    )


def still_held(
    lease: Lease, *, output: str | None = None, deltas: list[list[str]] | None = None, offset: int = 0
) -> Call[bool]:
    """Ask whether the attempt still holds its step, and store its output so far, or a batch of deltas."""
    payload = None if output is None else codec.encode(output)
    return Call(
        "output",
        bool,
        run=lease.run,
        step=lease.step,
        fence=lease.record["fence"],
        output=payload,
        offset=offset,
        deltas=codec.encode_inline(deltas) if deltas else None,
    )


def pass_model(lease: Lease, gate: dict[str, Any]) -> Call[bool]:
    return Call("pass_model", bool, run=lease.run, step=lease.step, fence=lease.record["fence"], model=gate)


def held(holder: str) -> Call[set[str]]:
    """The holder's attempts as far as the store knows, each as `attempt_name` gives it."""
    return Call("read_held", lambda reply: set(map(bytes.decode, reply)), holder=holder)


def give_back_steps(holder: str, attempts: set[str]) -> Call[None]:
    return Call("disown", ignore, holder=holder, attempts=list(attempts))


def revoked(holder: str) -> Call[set[str]]:
    """The attempts that a cancellation has lately taken from the holder, each as `attempt_name` gives it."""
    return Call("read_revoked", lambda reply: {name.decode() for name in reply}, holder=holder)


def _claimed(reply: list[Any]) -> Claimed:
    if reply[0] == b"unregistered":
        return Claimed([], None, registered=False)
    return Claimed([Lease(lease) for lease in reply[2]], None if reply[1] is None else reply[1] / 1000)


def _settled(reply: bytes | list[Any]) -> Settled:
    if isinstance(reply, bytes):
        return Settled(reply == b"late")
    return Settled(reply[0] == b"late", Lease(reply[1][0]) if reply[1] else None)
