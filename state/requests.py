"""The transitions that producers and operators ask for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from perdure.state import codec, keys, prompts
from perdure.state.actions import Note
from perdure.state.checks import millis
from perdure.state.errors import InvalidInput
from perdure.state.outcomes import Commit
from perdure.state.scope import Scope
from perdure.state.scripts import Call, ignore
from perdure.state.wording import by_whom

T = TypeVar("T")

_NOBODY = Note()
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
            "session": keys.opaque(self.run if self.session is None else self.session),
            "handler": self.handler,
            # Only a key can bring another input to this run.
            "fingerprint": "" if self.key is None else self.fingerprint(),
            "key": None if self.key is None else keys.opaque(self.key),
            "owner": None if self.principal is None else keys.opaque(self.principal),
            "tenant": None if self.tenant is None else keys.opaque(self.tenant),
            "part_of": self.part_of,
            "scope": self.scope and self.scope.fields(),
            "queue": self.queue,
            "busy": self.busy,
            "batch": None if self.batch is None else keys.opaque(self.batch),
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


def tick(
    schedule: str, *, at: float | None = None, submission: Submission | None = None, alone: bool = False
) -> Call[tuple[float, str]]:
    """Returns the time of the schedule's latest tick, and what became of this one."""
    return Call(
        "tick",
        lambda reply: (reply[0] / 1000, reply[1].decode()),
        schedule=schedule,
        tick=None if at is None else millis(at),
        alone=alone,
        **(submission.fields() if submission else {}),
    )


def expect_tick(schedule: str, handler: str, at: float) -> Call[None]:
    return Call("expect_tick", ignore, schedule=schedule, handler=handler, at=millis(at))


def find_submission(submission: Submission) -> Call[tuple[str, ...]]:
    fields = submission.fields()
    return Call("find_submission", _submitted, **{name: fields[name] for name in ("run", "session", "key", "owner")})


def retry(
    *, run: str, note: Note = _NOBODY, parked_only: bool = False, budget: dict[str, Any] | None = None
) -> Call[str]:
    return _noted("retry", bytes.decode, note, run=run, parked_only=parked_only, budget=budget)


def discard(*, run: str, summary: str, note: Note = _NOBODY) -> Call[str]:
    return _noted("discard", bytes.decode, note, run=run, reason=codec.encode(summary))


def cancel(*, run: str, compensate: bool, note: Note = _NOBODY, unstarted: bool = False) -> Call[str]:
    reason = codec.encode("it was withdrawn" if unstarted else f"cancel() was called{note}")
    return _noted("cancel", bytes.decode, note, run=run, compensate=compensate, unstarted=unstarted, reason=reason)


def pause(*, queue: str, paused: bool, note: Note = _NOBODY) -> Call[str]:
    return _noted("pause", bytes.decode, note, queue=queue, paused=paused)


def signal(*, run: str | None, session: str | None, name: str, payload: Any, key: str | None) -> Call[str]:
    return Call(
        "signal",
        bytes.decode,
        run=run,
        session=None if session is None else keys.opaque(session),
        name=keys.opaque(name),
        label=codec.encode(name),
        payload=codec.encode(payload),
        key=None if key is None else keys.opaque(key),
        token=keys.new_token(),
    )


class Verdict(NamedTuple):
    """What became of a decision. If one was made before, `first` is that one, and `by` says who and why."""

    state: str
    first: str = ""
    by: str = ""


def resolve(
    *, run: str, step: str, attempt: int, decision: str, outcome: Commit | None, note: Note = _NOBODY
) -> Call[Verdict]:
    result = outcome.fields() if outcome else {}
    return _noted("resolve", _verdict, note, run=run, step=step, attempt=attempt, decision=decision, **result)


def decide(*, run: str, step: str, request: int, decision: str, note: Note = _NOBODY) -> Call[Verdict]:
    return _noted("decide", _verdict, note, run=run, step=step, request=request, decision=decision)


def skip_time(seconds: float) -> Call[float]:
    """Returns the timers' clock, in seconds since the epoch."""
    return Call("skip_time", lambda reply: reply / 1000, by=millis(seconds), token=keys.new_token())


def _submitted(reply: list[bytes]) -> tuple[str, ...]:
    return tuple(map(bytes.decode, reply))


def _verdict(reply: list[bytes]) -> Verdict:
    if len(reply) == 1:
        return Verdict(reply[0].decode())
    note = codec.decode(reply[2]) or {}
    return Verdict(reply[0].decode(), reply[1].decode(), by_whom(note.get("by"), note.get("reason")))


def _noted(script: str, parse: Callable[[Any], T], note: Note, **named: Any) -> Call[T]:
    return Call(script, parse, token=keys.new_token(), **note.fields(), **named)
