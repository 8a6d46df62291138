"""The transitions that operators ask for. Each is entered in the log of actions."""

from typing import Literal, NamedTuple

from perdure.state.common import codec
from perdure.state.model.actions import Note
from perdure.state.model.outcomes import Commit
from perdure.state.model.records import Budget
from perdure.state.model.status_text import by_whom
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Content, InSeconds, Seconds, Token

_NOBODY = Note()

Answer = Literal["ok", "missing", "nothing"]
"""'nothing' says that the request does not apply to the run or the queue as it is."""


@script("operator.retry")
def retry(
    *, run: str, note: Note = _NOBODY, parked_only: bool = False, budget: Budget | None = None, token: Token = ""
) -> Call[Literal[Answer, "undone", "child"]]:
    """'undone': it was compensated. 'child': it failed, and its parent has been told so."""


@script("operator.accept")
def accept(*, run: str, step: str, attempt: int, note: Note = _NOBODY, token: Token = "") -> Call[Answer]: ...
@script("operator.discard")
def discard(*, run: str, reason: Content, note: Note = _NOBODY, token: Token = "") -> Call[Answer]: ...
@script("operator.cancel")
def _cancel(
    *, run: str, compensate: bool, unstarted: bool, reason: Content, note: Note, token: Token = ""
) -> Call[Answer]: ...


def cancel(*, run: str, compensate: bool, note: Note = _NOBODY, unstarted: bool = False) -> Call[Answer]:
    """With `unstarted`, only if no step has started."""
    reason = "it was withdrawn" if unstarted else f"cancel() was called{note}"
    return _cancel(run=run, compensate=compensate, unstarted=unstarted, reason=reason, note=note)


@script("operator.pause")
def pause(*, queue: str, paused: bool, note: Note = _NOBODY, is_known: bool = False, token: Token = "") -> Call[Answer]:
    """With `is_known`, the queue need not have been used in this partition."""


@script("operator.pause_run")
def pause_run(*, run: str, paused: bool, note: Note = _NOBODY, token: Token = "") -> Call[Answer]: ...


class Verdict(NamedTuple):
    """What became of a decision."""

    state: Literal["ok", "missing", "decided", "settled", "withdrawn"]
    """'decided' by someone before, 'settled' by the attempt itself, or 'withdrawn' because its run stopped."""
    first: str = ""
    """The decision that was made before."""
    note: bytes = b""
    """Its note."""

    @property
    def by(self) -> str:
        note = codec.decode(self.note) or {}
        return by_whom(note.get("by"), note.get("reason"))


@script("operator.resolve")
def resolve(
    *, run: str, step: str, attempt: int, decision: str, outcome: Commit | None, note: Note = _NOBODY, token: Token = ""
) -> Call[Verdict]:
    """The decision is 'done' or 'fail', with an outcome, or 'not_done'."""


@script("operator.decide")
def decide(
    *,
    run: str,
    step: str,
    request: int,
    decision: str,
    is_edited: bool = False,
    note: Note = _NOBODY,
    token: Token = "",
) -> Call[Verdict]:
    """The decision is 'approved' or 'denied'."""


@script("operator.answer")
def answer(
    *, run: str, step: str, attempt: int, answer: Commit, note: Note = _NOBODY, token: Token = ""
) -> Call[Verdict]: ...


@script("operator.skip_time")
def skip_time(seconds: Seconds, *, token: Token = "") -> Call[InSeconds]:
    """Returns the timers' clock."""
