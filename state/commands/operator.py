"""The transitions that operators ask for. Each is entered in the log of actions."""

from typing import Literal, NamedTuple, TypedDict

from perdure.state.common import codec
from perdure.state.model.actions import Note
from perdure.state.model.events import to_millis
from perdure.state.model.outcomes import Commit
from perdure.state.model.records import Budget
from perdure.state.model.status_text import by_whom
from perdure.state.model.views import StepInfo
from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Content, Hashed, InSeconds, Seconds, Token

_NOBODY = Note()
REQUEUED_AT_ONCE = 25
"""As many steps as fit in a script's budget."""

Answer = Literal["ok", "missing", "nothing"]
"""'nothing' says that the request does not apply to the run or the queue as it is."""


@script("operator.retry")
def retry(
    *, run: str, note: Note = _NOBODY, parked_only: bool = False, budget: Budget | None = None, token: Token = ""
) -> Call[Literal[Answer, "undone", "child"]]:
    """'undone': it was compensated. 'child': it failed, and its parent has been told so."""


class Chosen(TypedDict):
    """A parked step, as an operator saw it."""

    step: str
    attempt: int
    since: int


def chosen(step: StepInfo) -> Chosen:
    return {"step": step.step, "attempt": step.attempts, "since": to_millis(step.since)}


@script("operator.requeue")
def requeue(
    *, run: str, steps: list[Chosen], is_noted: bool = False, note: Note = _NOBODY, token: Token = ""
) -> Call[Answer]:
    """With `is_noted`, an earlier call of the same action has written to the run's journal and to the log."""


@script("operator.accept")
def accept(*, run: str, step: str, attempt: int, note: Note = _NOBODY, token: Token = "") -> Call[Answer]: ...
@script("operator.discard")
def discard(*, run: str, step: Chosen, reason: Content, note: Note = _NOBODY, token: Token = "") -> Call[Answer]: ...
@script("operator.cancel")
def _cancel(
    *, run: str, compensate: bool, unstarted: bool, reason: Content, note: Note, token: Token = ""
) -> Call[Answer]: ...


def cancel(*, run: str, compensate: bool, note: Note = _NOBODY, unstarted: bool = False) -> Call[Answer]:
    """With `unstarted`, only if no step has started."""
    reason = "it was withdrawn" if unstarted else f"cancel() was called{note}"
    return _cancel(
        run=run, compensate=compensate, unstarted=unstarted, reason=reason, note=note.about(compensate=compensate)
    )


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


@script("actions.record")
def record(*, action: str, note: Note, run: str | None, about: list[str], token: Token = "") -> Call[None]:
    """`about` has the ids of other runs, and the hashes of sessions, whose erasure takes the entry too."""


@script("actions.mark")
def mark(*, run: str | None = None, session: Hashed | None = None) -> Call[None]: ...


@script("operator.skip_time")
def skip_time(seconds: Seconds, *, token: Token = "") -> Call[InSeconds]:
    """Returns the timers' clock."""
