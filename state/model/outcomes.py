"""How an attempt can end. Each outcome is one transition, with the script of the same name."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.model.usage import Usage

EXCERPT_CHARS = 20_000
OUTPUT_CHARS = 4_000
# The causes with which an attempt itself says that it had no effect.
DEFINITE_CAUSES = ("transient", "exhausted", "failed", "unstarted", "corrupt")
_ERASED = codec.to_json("A call with this business key was made before, and is not repeated. Its record was erased.")


@dataclass(slots=True)
class NewStep:
    id: str
    handler: str
    queue: str
    input: Any = None

    def fields(self) -> dict[str, Any]:
        payload = None if self.input is None else codec.encode(self.input)
        return {"id": self.id, "handler": self.handler, "queue": self.queue, "input": payload}


@dataclass(slots=True)
class Commit:
    """The step is complete. `spawn` starts now, and `next` when all of `spawn` is complete."""

    script: ClassVar[str] = "commit"

    result: bytes
    ok: bool = True
    excerpt: str | None = None
    spawn: tuple[NewStep, ...] = ()
    next: NewStep | None = None
    edits: list[dict[str, Any]] | None = None
    usage: Usage | None = None
    files: list[dict[str, Any]] | None = None

    @property
    def label(self) -> str:
        return "done" if self.ok else "error"

    @classmethod
    def of(cls, value: Any, *, ok: bool = True) -> "Commit":
        """Commit any value, with an excerpt if it is too long for a model."""
        plain, data = codec.plain_result(value)
        text = codec.as_text(plain) if len(data) > EXCERPT_CHARS else ""
        if len(text) <= EXCERPT_CHARS:
            return cls(data, ok)
        head, tail = EXCERPT_CHARS * 3 // 4, EXCERPT_CHARS // 4
        gap = f"\n[... {len(text) - EXCERPT_CHARS:,} of this result's {len(text):,} characters are left out ...]\n"
        return cls(data, ok, text[:head] + gap + text[-tail:])

    def fields(self) -> dict[str, Any]:
        return {
            "result": codec.seal(self.result),
            "hash": codec.marker_hash(self.result),
            "ok": self.ok,
            "excerpt": self.excerpt and codec.encode(self.excerpt),
            "spawn": [step.fields() for step in self.spawn] or None,
            "next": self.next and self.next.fields(),
            "edits": self.edits,
            "files": self.files,
        }


@dataclass(slots=True)
class Abort:
    """An attempt with no result. `cut` says that it may have had an effect."""

    script: ClassVar[str]
    label: ClassVar[str]

    cause: str
    error: str
    output: str = ""
    cut: bool = False
    usage: Usage | None = field(default=None, kw_only=True)
    cool: tuple[str, float] | None = field(default=None, kw_only=True)
    """The key of a model that gave a 429, and for how long nobody is to use it."""

    def fields(self) -> dict[str, Any]:
        output = codec.encode(self.output) if self.output else None
        cool = {"cool": self.cool[0], "cool_for": millis(self.cool[1])} if self.cool else {}
        return {"cause": self.cause, "error": codec.encode(self.error), "output": output, "cut": self.cut, **cool}


@dataclass(slots=True)
class BackOff(Abort):
    script = "back_off"
    label = "delayed"

    delay: float = 0.0
    counted: int = 1
    """As how many failures."""

    def fields(self) -> dict[str, Any]:
        return Abort.fields(self) | {"delay": millis(self.delay), "counted": self.counted}


class Park(Abort):
    script = "park"
    label = "parked"


class MarkUncertain(Abort):
    script = "doubt"
    label = "uncertain"


@dataclass(slots=True)
class Fail(Abort):
    """`culprits` are the nested steps and child runs whose failure this is."""

    script = "fail"
    label = "failed"

    culprits: tuple[str, ...] = ()

    def fields(self) -> dict[str, Any]:
        return Abort.fields(self) | {"culprits": self.culprits}


@dataclass(slots=True)
class Suspend:
    """Every branch of the tool waits for one of its `operations`."""

    script: ClassVar[str] = "suspend"
    label: ClassVar[str] = "waiting"

    operations: tuple[str, ...]
    waits: str

    def fields(self) -> dict[str, Any]:
        return {"operations": self.operations, "waits": codec.encode(self.waits)}


@dataclass(slots=True)
class Prechecked:
    """A call's business key, if it has one, and its final arguments, if it needs approval."""

    script: ClassVar[str] = "screen"
    label: ClassVar[str] = "screened"

    effect: str | None
    arguments: Any
    expires_in: float | None
    input: Any = None
    """The arguments, if a hook has had its say on them."""

    def fields(self) -> dict[str, Any]:
        asks = self.arguments is not None
        return {
            "effect": None if self.effect is None else identifiers.opaque(self.effect),
            "erased": None if self.effect is None else codec.seal(_ERASED),
            "erased_hash": None if self.effect is None else codec.marker_hash(_ERASED),
            "input": None if self.input is None else codec.encode(self.input),
            "arguments": codec.encode(self.arguments) if asks else None,
            "digest": codec.fingerprint(self.arguments) if asks else None,
            "expires_in": None if self.expires_in is None else millis(self.expires_in),
        }


@dataclass(slots=True)
class NoTrace:
    """A reconciler said `NotDone`. The call is made again after `delay`, or parked if that is None."""

    script: ClassVar[str] = "not_done"
    label: ClassVar[str] = "not_done"

    settle: float
    gone: bool
    delay: float | None

    def fields(self) -> dict[str, Any]:
        delay = millis(self.delay or 0)
        return {"settle": millis(self.settle), "gone": self.gone, "delay": delay, "spent": self.delay is None}


@dataclass(slots=True)
class Compacted:
    """The step has summarised its session's context, and has yet to make its own request."""

    script: ClassVar[str] = "compact"
    label: ClassVar[str] = "compacted"

    checkpoint: dict[str, Any]
    usage: Usage | None = None

    def fields(self) -> dict[str, Any]:
        return {"checkpoint": codec.encode(self.checkpoint)}


@dataclass(slots=True)
class HeldBack:
    """The model that the step turned out to use is at a limit."""

    script: ClassVar[str] = "hold_back"
    label: ClassVar[str] = "waiting"

    model: dict[str, Any]

    def fields(self) -> dict[str, Any]:
        return {"model": self.model}


Outcome = Commit | Abort | Compacted | HeldBack | Suspend | Prechecked | NoTrace
