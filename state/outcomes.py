"""How an attempt can end. Each outcome is one transition, with the script of the same name."""

from dataclasses import dataclass
from typing import Any, ClassVar

from perdure.state import codec
from perdure.state.checks import millis

EXCERPT_CHARS = 20_000
OUTPUT_CHARS = 4_000
# The causes with which an attempt itself says that it had no effect.
DEFINITE_CAUSES = ("transient", "exhausted", "failed", "unstarted", "corrupt")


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
            "hash": codec.digest(self.result),
            "ok": self.ok,
            "excerpt": self.excerpt and codec.encode(self.excerpt),
            "spawn": [step.fields() for step in self.spawn] or None,
            "next": self.next and self.next.fields(),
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

    def fields(self) -> dict[str, Any]:
        output = codec.encode(self.output) if self.output else None
        return {"cause": self.cause, "error": codec.encode(self.error), "output": output, "cut": self.cut}


@dataclass(slots=True)
class BackOff(Abort):
    script = "back_off"
    label = "delayed"

    delay: float = 0.0
    counted: bool = True

    def fields(self) -> dict[str, Any]:
        return Abort.fields(self) | {"delay": millis(self.delay), "counted": self.counted}


class Park(Abort):
    script = "park"
    label = "parked"


class Doubt(Abort):
    script = "doubt"
    label = "uncertain"


class Fail(Abort):
    script = "fail"
    label = "failed"


Outcome = Commit | Abort
