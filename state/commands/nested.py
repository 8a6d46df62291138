"""The transitions that a running tool makes for itself: its own steps, waits and child runs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

from perdure.state.commands.client import Submission
from perdure.state.common import codec, identifiers
from perdure.state.model import attachments
from perdure.state.model.leases import Fence, Lease
from perdure.state.model.outcomes import Commit
from perdure.state.model.recorded import Kind
from perdure.state.model.records import ModelGates
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Content, Hashed, Seconds, Token

_PAGE_ITEMS, _PAGE_BYTES = 200, 2 * 1024 * 1024


class OperationFields(Fence):
    id: str
    digest: str
    wait: Literal["sleep", "signal"] | None
    is_same: bool | None
    after: str | None


@dataclass(slots=True)
class Operation:
    """One named thing that a tool does. `digest` must be the same whenever the tool comes to it."""

    lease: Lease
    id: str
    kind: Kind
    digest: str
    input: Any
    is_same: bool = False
    """The worker has compared it with the stored one, and only their digests differ."""
    after: str | None = None
    """The step before it, whose marker was sent just ahead and may have been refused."""
    is_final: bool = False
    """Nothing would notice if a failover lost its outcome, so with `min_replicas` the tool waits for replicas."""

    @classmethod
    def named(cls, lease: Lease, name: str, kind: Kind, input: Any) -> "Operation":
        return cls(lease, f"{lease.step}.{identifiers.opaque(name)[:16]}", kind, codec.fingerprint(input)[:16], input)

    @property
    def wait(self) -> Literal["sleep", "signal"] | None:
        """A wait is matched by this and not by its digest, because its first duration stands."""
        return self.kind if self.kind == "sleep" or self.kind == "signal" else None

    def fields(self) -> OperationFields:
        lease = self.lease
        return {
            "run": lease.run,
            "step": lease.step,
            "fence": lease.record["fence"],
            "id": self.id,
            "digest": self.digest,
            "wait": self.wait,
            "is_same": self.is_same or None,
            "after": self.after,
        }


class Progress(NamedTuple):
    """How far an operation has come."""

    state: Literal["done", "failed", "due", "run", "more", "queued", "running", "wait", "held", "mismatch", "deep"]
    """`due`: its time is up. `run`: its step has started. `more`: ask again. `queued`, `running`: a harness's call is.
    `wait`: not in this attempt. `held`: by a model's limit. `mismatch`: its input differs. `deep`: too nested."""
    event: bytes = b""
    """When it is done: the marker, or the event of a signal that was received."""
    payload: bytes = b""
    """Its result, or its error."""
    lease: Lease | None = None
    offset: int = 0
    """How many of its children's inputs are stored."""
    at: int = 0
    """When it finished, by the timers' clock."""

    def result(self) -> Any:
        return attachments.decode(self.payload, json.loads(self.event))

    def ok(self) -> bool:
        return bool(json.loads(self.event).get("ok", True))

    def edits(self) -> list[str]:
        return list(filter(None, json.loads(self.event).get("edits", "").split(",")))

    def error(self) -> str:
        return str(codec.decode(self.payload))


@script("nested.step")
def step(
    operation: Operation,
    *,
    input: Content,
    replay: str,
    reconcile: bool,
    timeout: Seconds,
    handler: str | None = None,
    on_uncertain: str | None = None,
    model: ModelGates | None = None,
    token: Token = "",
) -> Call[Progress]:
    """A harness gives the `handler` to show the step under, `on_uncertain`, and for a request its `model`."""


@script("nested.call")
def call(operation: Operation, *, handler: str, queue: str, input: Content, timeout: Seconds) -> Call[Progress]:
    """The harness's deadline is put off by `timeout`."""


@script("nested.wait")
def wait(
    operation: Operation, *, delay: Seconds | None = None, at: Seconds | None = None, signal: Hashed | None = None
) -> Call[Progress]: ...


@script("nested.ask")
def ask(
    operation: Operation,
    *,
    input: Content,
    unanswered: Content,
    delay: Seconds | None = None,
    at: Seconds | None = None,
) -> Call[Progress]:
    """It fails with the error `unanswered` once its time is up."""


@script("nested.start")
def start(operation: Operation, *, input: Content, submission: Submission, result: Commit) -> Call[Progress]:
    """`input` and `result` are for the journal."""


class Withdrawal(TypedDict):
    operation: str
    signal: str
    """The hash of its name."""


@script("nested.observe")
def _observe(lease: Lease, *, number: int, record: str, withdrawn: list[Withdrawal]) -> Call[bool]: ...


def observe(lease: Lease, number: int, record: str, signals: Mapping[str, str]) -> Call[bool]:
    """Store a record of `Observations`, and withdraw the waits for these signals. False if the lease is lost."""
    withdrawn = [Withdrawal(operation=id, signal=identifiers.opaque(name)) for id, name in signals.items()]
    return _observe(lease, number=number, record=record, withdrawn=withdrawn)


@dataclass(frozen=True)
class Children:
    """The runs that one operation starts. `context` is what each inherits."""

    handler: str
    inputs: list[Any]
    limit: int
    context: dict[str, Any]


@script("nested.children")
def _children(
    operation: Operation,
    *,
    total: int,
    limit: int,
    handler: str,
    step_input: bool,
    context: Content,
    offset: int | None,
    items: list[bytes],
) -> Call[Progress]:
    """Each item is a run's id, its session and its input."""


def children(operation: Operation, wanted: Children, offset: int | None) -> Call[Progress]:
    """With an `offset`, it carries a page of inputs."""
    items, size = [], 0
    for index in range(offset, min(offset + _PAGE_ITEMS, len(wanted.inputs))) if offset is not None else ():
        run = identifiers.child_run_id(operation.lease.run, operation.id, index)
        items.append((run + identifiers.opaque(run)).encode() + codec.encode(wanted.inputs[index]))
        if (size := size + len(items[-1])) > _PAGE_BYTES:
            break
    return _children(
        operation, total=len(wanted.inputs), limit=wanted.limit, handler=wanted.handler,
        step_input=not wanted.handler.startswith("agent:"), context=wanted.context, offset=offset, items=items,
    )  # fmt: skip
