"""The transitions that a worker's process makes: claim a step, and report how its attempt ended."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.state import codec
from perdure.state.documents import Stored
from perdure.state.keys import opaque
from perdure.state.outcomes import Outcome
from perdure.state.scripts import Call, ignore
from perdure.state.usage import to_counters
from perdure.state.views import idempotency_key


class Lease:
    """One attempt at one step. Its payloads are decoded on use, so that a corrupt one harms only itself."""

    __slots__ = (
        "_payloads",
        "attempt",
        "failures",
        "handler",
        "mode",
        "parent",
        "queue",
        "record",
        "revoked",
        "run",
        "session",
        "step",
    )

    def __init__(self, reply: list[Any]) -> None:
        record = self.record = json.loads(reply[0].decode())
        self._payloads = reply
        self.run: str = record["run"]
        self.session: str = record["session"]
        self.step: str = record["id"]
        self.handler: str = record["handler"]
        self.queue: str = record["queue"]
        self.attempt: int = record["attempt"]
        self.mode: str | None = record.get("mode")
        self.failures: int = record.get("checks" if self.mode == "reconcile" else "failures", 0)
        self.revoked = False
        """Set by the worker once the step has been taken from this attempt."""
        self.parent: Lease | None = None
        """Set by the worker for a nested step."""

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.record)

    def context(self) -> dict[str, Any]:
        """What the run was submitted with: session, principal, metadata and queue."""
        return codec.decode(self._payloads[1]) or {}

    def input(self) -> Any:
        return codec.decode(self._payloads[2])

    def evidence(self) -> tuple[str | None, str | None]:
        """The error and the partial output of the attempt that a step in a special mode follows up."""
        return codec.decode(self._payloads[5]), codec.decode(self._payloads[6])

    def given(self) -> Any:
        """A refusal's note, the result that a compensation takes back, or a notice's reason."""
        return codec.decode(self._payloads[7])

    def document(self, name: str) -> Stored:
        """As it was when the attempt started."""
        fields, field = dict(zip(self._payloads[3][::2], self._payloads[3][1::2], strict=True)), opaque(name).encode()
        return Stored.read(fields.get(field), fields.get(field + b":revision"))

    def checkpoint(self) -> str | None:
        """For a model request: the entry at which the session's context starts."""
        return (self._payloads[4][0] and self._payloads[4][0].decode()) or None

    def tail(self) -> list[list[bytes]] | None:
        """For a model request that a commit handed over: the journal, from the entry that the commit named."""
        return self._payloads[4][2] if len(self._payloads[4]) > 2 else None

    def model(self) -> str | None:
        """For a model request: the model that the session was given."""
        return (self._payloads[4] and codec.decode(self._payloads[4][1])) or None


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


def disown(holder: str, attempts: set[str]) -> Call[None]:
    return Call("disown", ignore, holder=holder, attempts=list(attempts))


def revoked(holder: str) -> Call[set[str]]:
    """The attempts that a cancellation has lately taken from the holder, each as `attempt_name` gives it."""
    return Call("read_revoked", lambda reply: {name.decode() for name in reply}, holder=holder)


def attempt_name(lease: Lease) -> str:
    return f"{lease.run}:{lease.step}@{lease.record['fence']}"


def _claimed(reply: list[Any]) -> Claimed:
    if reply[0] == b"unregistered":
        return Claimed([], None, registered=False)
    return Claimed([Lease(lease) for lease in reply[2]], None if reply[1] is None else reply[1] / 1000)


def _settled(reply: bytes | list[Any]) -> Settled:
    if isinstance(reply, bytes):
        return Settled(reply == b"late")
    return Settled(reply[0] == b"late", Lease(reply[1][0]) if reply[1] else None)
