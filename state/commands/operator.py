"""The transitions that operators ask for."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import millis
from perdure.state.model.actions import Note
from perdure.state.model.outcomes import Commit
from perdure.state.model.status_text import by_whom
from perdure.state.redis.scripts import Call

T = TypeVar("T")


_NOBODY = Note()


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
    return Call("skip_time", lambda reply: reply / 1000, by=millis(seconds), token=identifiers.new_token())


def _verdict(reply: list[bytes]) -> Verdict:
    if len(reply) == 1:
        return Verdict(reply[0].decode())
    note = codec.decode(reply[2]) or {}
    return Verdict(reply[0].decode(), reply[1].decode(), by_whom(note.get("by"), note.get("reason")))


def _noted(script: str, parse: Callable[[Any], T], note: Note, **named: Any) -> Call[T]:
    return Call(script, parse, token=identifiers.new_token(), **note.fields(), **named)
