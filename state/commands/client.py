"""The transitions that producers ask for."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypedDict

from perdure.state.common import codec
from perdure.state.common.checks import millis
from perdure.state.common.errors import InvalidInput
from perdure.state.common.identifiers import opaque
from perdure.state.common.scope import Scope, ScopeFields
from perdure.state.model import prompts
from perdure.state.model.documents import DocumentEdit
from perdure.state.model.records import Budget, Permit
from perdure.state.model.trees import FilesEdit
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Content, Hashed, Inline, Token

_CONTEXT = ("session", "queue", "principal", "tenant", "metadata", "labels", "batch", "batch_index", "trace")


class SubmissionFields(TypedDict):
    """`Run` says what most of these mean."""

    run: str
    session: str
    handler: str
    fingerprint: str
    key: str | None
    owner: str | None
    tenant: str | None
    batch: str | None
    labels: list[str] | None
    priority: int | None
    debounce: int | None
    budget: Budget | None
    part_of: str | None
    scope: ScopeFields | None
    queue: str | None
    busy: str | None
    delay: int | None
    at: int | None
    deadline_in: int | None
    deadline_at: int | None
    input: bytes
    step_input: bool
    """Its first step takes the input, as a task's does."""
    context: bytes
    kept: bytes | None


@dataclass(slots=True)
class Submission:
    """One input, already checked. `at` is in seconds since the epoch."""

    run: str
    handler: str
    input: Any
    session: str | None = None
    key: str | None = None
    queue: str | None = None
    delay: float | None = None
    at: float | None = None
    principal: str | None = None
    metadata: dict[str, Any] | None = None
    deadline_in: float | None = None
    deadline_at: float | None = None
    busy: str | None = None
    """'steer' or 'reject', for when the session has an active run."""
    batch: str | None = None
    batch_index: int | None = None
    budget: Budget | None = None
    trace: dict[str, str] | None = None
    scope: Scope | None = None
    tenant: str | None = None
    part_of: str | None = None
    """The opaque session whose data it holds, and with which it is erased."""
    labels: dict[str, str] | None = None
    priority: int | None = None
    debounce: float | None = None
    kept: dict[str, Any] | None = None
    """What a rerun keeps of the run before it. state/model/reruns.py has its form."""
    rerun_of: str | None = None
    """That run, and the step from which this one goes on."""

    @property
    def session_hash(self) -> str:
        return opaque(self.run if self.session is None else self.session)

    def fingerprint(self) -> str:
        """What a second use of the key must agree on."""
        work = [self.handler, self.session, self.principal, self.input]
        return codec.fingerprint(work if self.rerun_of is None else [*work, self.rerun_of])[:32]

    def repeats(self, fingerprint: str, input: Any) -> bool:
        """Whether it is the same work as a stored run's, though its own fingerprint may be another."""
        return replace(self, input=input).fingerprint() == fingerprint and codec.matches(input, self.input)

    def fields(self) -> SubmissionFields:
        key, owner, tenant, batch = map(_hashed, (self.key, self.principal, self.tenant, self.batch))
        delay, at, deadline_in, deadline_at = map(_millis, (self.delay, self.at, self.deadline_in, self.deadline_at))
        return {
            "run": self.run, "session": self.session_hash, "key": key,
            "handler": self.handler, "owner": owner, "tenant": tenant, "batch": batch, "budget": self.budget,
            "delay": delay, "at": at, "deadline_in": deadline_in, "deadline_at": deadline_at, "queue": self.queue,
            "busy": self.busy, "part_of": self.part_of, "scope": self.scope.fields() if self.scope else None,
            "labels": hashed_labels(self.labels) if self.labels else None, "priority": self.priority,
            "debounce": _millis(self.debounce), "kept": codec.encode(self.kept) if self.kept else None,
            "fingerprint": "" if key is None else self.fingerprint(),  # only a key can bring another input to this run
            "input": codec.encode(self.input), "step_input": not self.handler.startswith("agent:"),
            "context": codec.encode({name: value for name in _CONTEXT if (value := getattr(self, name)) is not None}),
        }  # fmt: skip


def hashed_labels(labels: dict[str, str]) -> list[str]:
    return [opaque(f"{name}={value}") for name, value in labels.items()]


def _hashed(text: str | None) -> str | None:
    return None if text is None else opaque(text)


def _millis(seconds: float | None) -> int | None:
    return None if seconds is None else millis(seconds)


def plain_input_for(handler: str, input: object) -> Any:
    """An agent's prompt or a task's arguments, checked."""
    if handler.startswith("agent:"):
        return prompts.to_plain(input)
    plain = codec.plain_input({} if input is None else input, "The task's input")
    if not isinstance(plain, dict):
        raise InvalidInput(
            f"A task's input is {type(input).__name__}: pass a mapping from its parameters' names to values. "
            "A prompt is for an agent."
        )
    return plain


class Accepted(NamedTuple):
    run: str = ""
    """The run that stands for the input. It is an earlier one if the key, or this very call, was seen before."""
    fingerprint: str = ""
    refusal: Literal["busy", "foreign", "unreserved"] | None = None
    """Why there is no such run: the session has an active one or is another principal's, or the key must first be
    reserved for this partition."""
    permit: str = ""
    """The id to reserve it with."""


@script("client.submit")
def submit(submission: Submission, permit: Permit | None = None) -> Call[Accepted]: ...
@script("client.find_submission")
def find_submission(submission: Submission) -> Call[Accepted | None]: ...


@script("client.compensated")
def compensated(handlers: list[str]) -> Call[list[str]]: ...


Signalled = Literal["ok", "duplicate", "missing", "ended", "full"]


@script("client.signal")
def _signal(
    *,
    name: Hashed,
    label: Content,
    payload: Content,
    run: str | None,
    session: Hashed | None = None,
    key: Hashed | None = None,
    token: Token = "",
) -> Call[Signalled]: ...


def signal(*, run: str | None, session: str | None, name: str, payload: Any, key: str | None) -> Call[Signalled]:
    return _signal(run=run, session=session, name=name, label=name, payload=payload, key=key)


class NewEntry(TypedDict):
    """A journal entry that belongs to no run. One of the type 'context' is where the next fold starts."""

    type: str
    reason: str | None
    data: bytes


def entry(type: str, data: Any, reason: str | None = None) -> NewEntry:
    return {"type": type, "reason": reason, "data": codec.encode(data)}


@script("client.amend")
def amend(
    session: str,
    *,
    new: bool = False,
    idle: bool = False,
    source: str | None = None,
    inherited: list[str] | None = None,
    permit: str | None = None,
    entries: list[NewEntry] | None = None,
    model: Inline | None = None,
    handed: str | None = None,
    seed: str | None = None,
    edits: list[DocumentEdit] | None = None,
    files: list[FilesEdit] | None = None,
    token: Token = "",
) -> Call[Literal["ok", "exists", "busy", "stale", "held", "full", "erased"]]:
    """A `new` session must not exist yet, and an `idle` one must have no active run. It shares the principal of its
    `source`, which may be 'erased', or what it has `inherited` from one in another partition, by a `permit`. A
    `model` of '' stands for the agent's own, and `handed` is as in a `Commit`. A document or a volume is 'stale' if
    it has changed, and 'held' while a tool is writing it."""
