"""The transitions that producers and operators ask for."""

from dataclasses import dataclass
from typing import Any

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.common.errors import InvalidInput
from perdure.state.common.scope import Scope
from perdure.state.model import prompts
from perdure.state.redis.scripts import Call

_CONTEXT = ("session", "queue", "principal", "tenant", "metadata", "batch", "batch_index", "trace")


@dataclass(frozen=True)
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
    batch: str | None = None
    batch_index: int | None = None
    budget: dict[str, Any] | None = None
    trace: dict[str, str] | None = None
    scope: Scope | None = None
    tenant: str | None = None
    part_of: str | None = None
    """The opaque session whose data it holds, and with which it is erased."""

    def fingerprint(self) -> str:
        """What a second use of the key must agree on."""
        return codec.fingerprint([self.handler, self.session, self.principal, self.input])[:32]

    def fields(self) -> dict[str, Any]:
        context = {name: getattr(self, name) for name in _CONTEXT}
        times = {"delay": self.delay, "at": self.at, "deadline_in": self.deadline_in, "deadline_at": self.deadline_at}
        return {name: millis(time) for name, time in times.items() if time is not None} | {
            "run": self.run,
            "session": identifiers.opaque(self.run if self.session is None else self.session),
            "handler": self.handler,
            # Only a key can bring another input to this run.
            "fingerprint": "" if self.key is None else self.fingerprint(),
            "key": None if self.key is None else identifiers.opaque(self.key),
            "owner": None if self.principal is None else identifiers.opaque(self.principal),
            "tenant": None if self.tenant is None else identifiers.opaque(self.tenant),
            "part_of": self.part_of,
            "scope": self.scope and self.scope.fields(),
            "queue": self.queue,
            "busy": self.busy,
            "batch": None if self.batch is None else identifiers.opaque(self.batch),
            "budget": self.budget,
            "input": codec.encode(self.input),
            "step_input": not self.handler.startswith("agent:"),
            "context": codec.encode({name: value for name, value in context.items() if value is not None}),
        }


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


def submit(submission: Submission) -> Call[tuple[str, ...]]:
    """Returns the id and the fingerprint of the run that stands for the input, or else only why there is none."""
    return Call("submit", _submitted, **submission.fields())


def find_submission(submission: Submission) -> Call[tuple[str, ...]]:
    fields = submission.fields()
    return Call("find_submission", _submitted, **{name: fields[name] for name in ("run", "session", "key", "owner")})


def signal(*, run: str | None, session: str | None, name: str, payload: Any, key: str | None) -> Call[str]:
    return Call(
        "signal",
        bytes.decode,
        run=run,
        session=None if session is None else identifiers.opaque(session),
        name=identifiers.opaque(name),
        label=codec.encode(name),
        payload=codec.encode(payload),
        key=None if key is None else identifiers.opaque(key),
        token=identifiers.new_token(),
    )


def _submitted(reply: list[bytes]) -> tuple[str, ...]:
    return tuple(map(bytes.decode, reply))


def entry(type: str, data: Any, reason: str | None = None) -> dict[str, Any]:
    return {"type": type, "reason": reason, "data": codec.encode(data)}


def amend(
    session: str,
    *,
    new: bool = False,
    idle: bool = False,
    source: str | None = None,
    entries: list[dict[str, Any]] | None = None,
    model: str | None = None,
    edits: list[dict[str, Any]] | None = None,
    files: list[dict[str, Any]] | None = None,
) -> Call[str]:
    """A `model` of '' stands for the agent's own."""
    if model is not None:
        entries = [*(entries or ()), entry("model", model or None)]
    return Call(
        "amend",
        bytes.decode,
        session=session,
        token=identifiers.new_token(),
        new=new,
        idle=idle,
        source=source,
        entries=entries,
        model=None if model is None else codec.encode_inline(model),
        edits=edits,
        files=files,
    )
