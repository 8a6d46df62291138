"""The transitions that producers and operators ask for."""

from dataclasses import dataclass
from typing import Any

from perdure.state import codec, keys
from perdure.state.checks import millis
from perdure.state.outcomes import Commit
from perdure.state.scripts import Call, ignore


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

    def fingerprint(self) -> str:
        """What a second use of the key must agree on."""
        return codec.digest(codec.to_json([self.handler, self.session, _sorted(self.input)]))[:32]


def submit(submission: Submission) -> Call[tuple[str, str] | None]:
    """Returns the id and the fingerprint of the run that stands for the input."""
    context = {name: getattr(submission, name) for name in ("session", "queue", "principal", "metadata")}
    return Call(
        "submit",
        _submitted,
        run=submission.run,
        session=keys.opaque(submission.run if submission.session is None else submission.session),
        handler=submission.handler,
        fingerprint=submission.fingerprint(),
        key=None if submission.key is None else keys.opaque(submission.key),
        queue=submission.queue,
        delay=None if submission.delay is None else millis(submission.delay),
        at=None if submission.at is None else millis(submission.at),
        input=codec.encode(submission.input),
        step_input=submission.handler.startswith("task:"),
        context=codec.encode({name: value for name, value in context.items() if value is not None}),
    )


def find_submission(submission: Submission) -> Call[tuple[str, str] | None]:
    key = None if submission.key is None else keys.opaque(submission.key)
    return Call("find_submission", _submitted, run=submission.run, key=key)


def retry(*, run: str, by: str | None = None, reason: str | None = None, parked_only: bool = False) -> Call[str]:
    return Call("retry", bytes.decode, run=run, token=keys.new_token(), note=_note(by, reason), parked_only=parked_only)


def discard(*, run: str, summary: str, by: str | None, reason: str | None) -> Call[str]:
    return Call(
        "discard", bytes.decode, run=run, token=keys.new_token(), note=_note(by, reason), reason=codec.encode(summary)
    )


def resolve(
    *, run: str, step: str, attempt: int, decision: str, outcome: Commit | None, by: str | None, reason: str | None
) -> Call[tuple[str, str | None, dict[str, str]]]:
    """Returns the verdict and, if the attempt was decided before, that decision and its note."""

    def parse(reply: list[bytes]) -> tuple[str, str | None, dict[str, str]]:
        if len(reply) == 1:
            return reply[0].decode(), None, {}
        return reply[0].decode(), reply[1].decode(), codec.decode(reply[2])

    return Call(
        "resolve",
        parse,
        run=run,
        step=step,
        attempt=attempt,
        decision=decision,
        token=keys.new_token(),
        note=_note(by, reason),
        **(outcome.fields() if outcome else {}),
    )


def skip_time(seconds: float) -> Call[None]:
    return Call("skip_time", ignore, by=millis(seconds), token=keys.new_token())


def _submitted(reply: list[bytes]) -> tuple[str, str] | None:
    return (reply[0].decode(), reply[1].decode()) if reply else None


def _note(by: str | None, reason: str | None) -> bytes:
    return codec.encode({"by": by, "reason": reason})


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
