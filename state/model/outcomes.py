"""How an attempt can end. Each outcome is one transition, whose stub is in state/commands/worker.py."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypedDict

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.model import attachments
from perdure.state.model.documents import DocumentEdit
from perdure.state.model.records import Acceptable, ModelGates, Permit, StepSpec
from perdure.state.model.trees import FilesEdit
from perdure.state.model.usage import Usage

OUTPUT_CHARS = 4_000
# The causes with which an attempt itself says that it had no effect.
DEFINITE_CAUSES = ("transient", "exhausted", "failed", "unstarted", "corrupt")
_ERASED = codec.to_json("A call with this business key was made before, and is not repeated. Its record was erased.")

Remains = Literal["process", "thread", "stray"]
"""What an attempt has started that can still act. lib/steps/remains.lua says what each means."""


@dataclass(slots=True)
class NewStep:
    id: str
    handler: str
    queue: str
    input: Any = None

    def fields(self) -> StepSpec:
        payload = None if self.input is None else codec.encode(self.input)
        return {"id": self.id, "handler": self.handler, "queue": self.queue, "input": payload}


class CommitFields(TypedDict):
    result: bytes
    hash: str | None
    """Of the result, unless that is encrypted."""
    ok: bool
    excerpt: bytes | None
    spawn: list[StepSpec] | None
    next: StepSpec | None
    edits: list[DocumentEdit] | None
    files: list[FilesEdit] | None
    observed: str | None
    attachments: str | None
    incomplete: str | None
    handed: str | None
    restarts: bool | None


@dataclass(slots=True)
class Commit:
    """The step is complete. `spawn` starts now, and `next` when all of `spawn` is complete."""

    result: bytes
    ok: bool = True
    excerpt: str | None = None
    spawn: tuple[NewStep, ...] = ()
    next: NewStep | None = None
    edits: list[DocumentEdit] | None = None
    usage: Usage | None = None
    files: list[FilesEdit] | None = None
    observed: str | None = None
    """A workflow's observations with commas between them, so that its finished history can be replayed."""
    attached: str | None = None
    """Which parts of the result are files, as attachments.py numbers them."""
    incomplete: Literal["cut", "empty"] | None = None
    """Of a run's answer."""
    handed: str | None = None
    """After a handoff: the names of the agents, from the one that was addressed to the one that now has the session."""
    restarts: bool | None = None
    """The result is the input of `next`, with which a task begins anew."""

    @property
    def label(self) -> str:
        return "done" if self.ok else "error"

    @classmethod
    def of(cls, value: Any, *, ok: bool = True, tool: str | None = None) -> "Commit":
        """Commit any value, with an excerpt if it is too long for a model, or holds files."""
        plain, data, attached = attachments.store(value, tool)
        if attached:
            shown = attachments.show(attachments.restore(plain, attached))
            return cls(data, ok, shown.text + shown.legend, attached=attached)
        text = codec.as_text(plain) if len(data) > attachments.EXCERPT_CHARS else ""
        return cls(data, ok, attachments.excerpt(text) if len(text) > attachments.EXCERPT_CHARS else None)

    def value(self) -> Any:
        """The result, as whoever reads it from the journal gets it."""
        return attachments.restore(codec.decode(self.result), self.attached)

    def fields(self) -> CommitFields:
        return {
            "result": codec.seal(self.result),
            "hash": codec.marker_hash(self.result),
            "ok": self.ok,
            "excerpt": codec.encode(self.excerpt) if self.excerpt else None,
            "spawn": [step.fields() for step in self.spawn] or None,
            "next": self.next.fields() if self.next else None,
            "edits": self.edits,
            "files": self.files,
            "observed": self.observed,
            "attachments": self.attached,
            "incomplete": self.incomplete,
            "handed": self.handed,
            "restarts": self.restarts,
        }


class AbortFields(TypedDict):
    cause: str
    error: bytes
    output: bytes | None
    evidence: bytes | None
    cut: bool
    cool: str | None
    cool_for: int


class BackOffFields(AbortFields):
    delay: int
    counted: int
    unusable: int | None


class ParkFields(AbortFields):
    acceptable: Acceptable | None


class FailFields(AbortFields):
    culprits: tuple[str, ...]
    park_as: str | None


@dataclass(slots=True)
class Abort:
    """An attempt with no result. `cut` says that it may have had an effect."""

    label: ClassVar[str]

    cause: str
    error: str
    output: str = ""
    cut: bool = False
    usage: Usage | None = field(default=None, kw_only=True)
    cool: tuple[str, float] | None = field(default=None, kw_only=True)
    """The key of a model that gave a 429, and for how long nobody is to use it."""
    evidence: str | None = field(default=None, kw_only=True)
    """What the step keeps as its output, if that is not what the journal gets."""

    def fields(self) -> AbortFields:
        error, output = codec.encode(self.error), codec.encode(self.output) if self.output else None
        cool, seconds = self.cool or (None, 0)
        evidence = None if self.evidence is None else codec.encode(self.evidence)
        return AbortFields(
            cause=self.cause, error=error, output=output, evidence=evidence, cut=self.cut, cool=cool,
            cool_for=millis(seconds),
        )  # fmt: skip


@dataclass(slots=True)
class BackOff(Abort):
    label = "delayed"

    delay: float = 0.0
    counted: int = 1
    """As how many failures."""
    unusable: int | None = None
    """The step's new count of responses of no use. Those are counted apart."""

    def fields(self) -> BackOffFields:
        return {**Abort.fields(self), "delay": millis(self.delay), "counted": self.counted, "unusable": self.unusable}


@dataclass(slots=True)
class Park(Abort):
    label = "parked"

    acceptable: Acceptable | None = None

    def fields(self) -> ParkFields:
        return {**Abort.fields(self), "acceptable": self.acceptable}


class MarkUncertain(Abort):
    label = "uncertain"


@dataclass(slots=True)
class Fail(Abort):
    """`culprits` are the nested steps and child runs whose failure this is."""

    label = "failed"

    culprits: tuple[str, ...] = ()
    park_as: Literal["environment", "code"] | None = None
    """Set if the app did not choose this failure. If its tree has anything to lose, the step parks with this cause."""

    def fields(self) -> FailFields:
        return {**Abort.fields(self), "culprits": self.culprits, "park_as": self.park_as}


class SuspendFields(TypedDict):
    operations: bytes
    """Their ids, with spaces between them. There may be too many to decode in one script."""
    waits: bytes


@dataclass(slots=True)
class Suspend:
    """Every branch of the tool waits for one of its `operations`."""

    label: ClassVar[str] = "waiting"

    operations: tuple[str, ...]
    waits: str

    def fields(self) -> SuspendFields:
        return {"operations": " ".join(self.operations).encode(), "waits": codec.encode(self.waits)}


class Elsewhere(TypedDict):
    """How another partition uses a business key."""

    partition: int
    state: str
    """'owned', 'done', 'erased', or 'missing' if its result is."""
    by: str
    """The step that owns it, or the run that did it."""
    marker: str
    result: bytes
    excerpt: bytes


class PrecheckFields(TypedDict):
    effect: str | None
    erased: bytes | None
    """The result to give if that of the first call with this business key is gone."""
    erased_hash: str | None
    input: bytes | None
    edited: bytes | None
    problem: bytes | None
    arguments: bytes | None
    digest: str | None
    expires_in: int | None
    permit: Permit | None
    elsewhere: Elsewhere | None


@dataclass(slots=True)
class Prechecked:
    """A call's business key, if it has one, and its final arguments, if it needs approval."""

    label: ClassVar[str] = "screened"

    effect: str | None
    arguments: Any
    expires_in: float | None
    input: Any = None
    """The arguments, if a hook has had its say on them."""
    approved_as: str | None = None
    """The digest under which these same arguments were approved, if that is not theirs today."""
    edited: Any = None
    """The arguments with an approver's edit, before any hook."""
    problem: str | None = None
    """Why an edit leads to another request."""
    permit: Permit | None = None
    elsewhere: Elsewhere | None = None
    """On a cluster, one of these says what became of the business key's reservation."""

    def fields(self) -> PrecheckFields:
        asks = self.arguments is not None
        return {
            "effect": None if self.effect is None else identifiers.opaque(self.effect),
            "erased": None if self.effect is None else codec.seal(_ERASED),
            "erased_hash": None if self.effect is None else codec.marker_hash(_ERASED),
            "input": None if self.input is None else codec.encode(self.input),
            "edited": None if self.edited is None else codec.encode(self.edited),
            "problem": None if self.problem is None else codec.encode(self.problem),
            "arguments": codec.encode(self.arguments) if asks else None,
            "digest": (self.approved_as or codec.fingerprint(self.arguments)) if asks else None,
            "expires_in": None if self.expires_in is None else millis(self.expires_in),
            "permit": self.permit,
            "elsewhere": self.elsewhere,
        }


class NoTraceFields(TypedDict):
    settle: int
    gone: bool
    """The call's process had ended before this check began."""
    ended: bool
    """So had the processes that it started."""
    delay: int | None


@dataclass(slots=True)
class NoTrace:
    """A reconciler said `NotDone`. The call is made again after `delay`, or parked if that is None."""

    label: ClassVar[str] = "not_done"

    settle: float
    gone: bool
    delay: float | None
    ended: bool = False

    def fields(self) -> NoTraceFields:
        delay = None if self.delay is None else millis(self.delay)
        return {"settle": millis(self.settle), "gone": self.gone, "ended": self.ended, "delay": delay}


class CompactedFields(TypedDict):
    checkpoint: bytes


@dataclass(slots=True)
class Compacted:
    """The step has summarised its session's context, and has yet to make its own request."""

    label: ClassVar[str] = "compacted"

    checkpoint: dict[str, Any]
    usage: Usage | None = None

    def fields(self) -> CompactedFields:
        return {"checkpoint": codec.encode(self.checkpoint)}


class HeldBackFields(TypedDict):
    model: ModelGates


@dataclass(slots=True)
class HeldBack:
    """The model that the step turned out to use is at a limit."""

    label: ClassVar[str] = "waiting"

    model: ModelGates

    def fields(self) -> HeldBackFields:
        return {"model": self.model}


Outcome = Commit | Abort | Compacted | HeldBack | Suspend | Prechecked | NoTrace
