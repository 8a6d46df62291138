"""The traceback of an exception from a user's function, for the log and for the step's evidence."""

import asyncio
import logging
import os
import traceback
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, islice

from perdure.consumers.definitions.app import where
from perdure.consumers.definitions.hooks import hook_error
from perdure.consumers.errors import ToolError, Transient
from perdure.consumers.execution.containment.scope import Scope
from perdure.state.common import checks, codec, handlers
from perdure.state.common.redaction import error_text, redact
from perdure.state.model import evidence
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, BackOff, Commit, Outcome

log = logging.getLogger("perdure.step")

_ENGINE = tuple(
    folder + os.sep
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        os.path.dirname(os.path.dirname(checks.__file__)),
        os.path.dirname(asyncio.__file__),
    )
)
_MOST_EXCEPTIONS, _FIRST_FRAMES, _LAST_FRAMES = 5, 5, 15
_LINE_CHARS, _MESSAGE_CHARS, _MOST_CHARS = 200, 500, 12_000


def report(scope: Scope, outcome: Outcome) -> Outcome:
    """Log the exception that the app's code raised in this attempt, if it raised one, and add it to the outcome."""
    lease, error, scope.error = scope.lease, scope.error or scope.context.get(hook_error), None
    if error is None or isinstance(error, ToolError | Transient):
        return outcome
    # Only the error's own text has had the key of the model in use taken out.
    messages = not (isinstance(outcome, Abort) and outcome.usage)
    if not messages and isinstance(outcome, BackOff):  # a provider's passing failure is no fault of the app's
        return outcome
    text, said = describe(error, messages=messages), error_text(error) if messages else type(error).__name__
    name = handlers.parse(lease.handler).name
    log.warning("%s step %s: %s raised%s: %r\n%s", lease.run, lease.step, name, where(error), said, text)
    return _attach(outcome, lease, text)


def describe(error: BaseException, *, messages: bool = True) -> str:
    """As Python prints it, with causes first, but from the user's first frame, bounded, and without secrets."""
    parts = [_one(each, messages) + link for each, link in islice(_chain(error, "", set()), _MOST_EXCEPTIONS)]
    while len(parts) > 1 and sum(map(len, parts)) > _MOST_CHARS:
        del parts[max(len(parts) - 2, 1)]  # the first cause says most
    return codec.well_formed("".join(reversed(parts))[:_MOST_CHARS])


def _attach(outcome: Outcome, lease: Lease, text: str) -> Outcome:
    """Store the traceback where a person looks, and no model."""
    record = lease.record
    if isinstance(outcome, Abort):
        traced, kept = evidence.join(outcome.output, text), None
        if record.get("on_uncertain") == "report":
            kept = None if lease.mode == "reconcile" else outcome.output
        elif lease.mode == "reconcile":
            kept = evidence.with_reconcilers(lease.evidence()[1], text)
        return replace(outcome, output=traced, evidence=kept)
    is_for_a_model = lease.handler.startswith("tool:") and "caller" not in record and "parent" not in record
    if isinstance(outcome, Commit) and not outcome.ok and is_for_a_model:
        # A model is shown the excerpt of a result that has one. A harness is given the result itself.
        said = codec.as_text(codec.decode(outcome.result))
        return replace(outcome, result=codec.to_json(evidence.join(said, text)), excerpt=outcome.excerpt or said)
    return outcome


def _chain(error: BaseException, link: str, seen: set[int]) -> Iterator[tuple[BaseException, str]]:
    if id(error) in seen:
        return
    seen.add(id(error))
    yield error, link
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _chain(member, "\n\nThe above exception is a member of the group below:\n\n", seen)
    if error.__cause__ is not None:
        yield from _chain(error.__cause__, "\n\nThe above exception was the direct cause of the next:\n\n", seen)
    elif error.__context__ is not None and not error.__suppress_context__:
        yield from _chain(error.__context__, "\n\nDuring handling of the above exception, another occurred:\n\n", seen)


def _one(error: BaseException, messages: bool) -> str:
    walked = traceback.walk_tb(error.__traceback__)
    frames = list(dropwhile(lambda each: each[0].f_code.co_filename.startswith(_ENGINE), walked))
    left_out = max(len(frames) - _FIRST_FRAMES - _LAST_FRAMES, 0)
    del frames[_FIRST_FRAMES : _FIRST_FRAMES + left_out]
    lines = ["Traceback (most recent call last):"] * bool(frames)
    for number, frame in enumerate(traceback.StackSummary.extract(iter(frames))):
        lines += [f"  [{left_out:,} frames are left out]"] * (left_out > 0 and number == _FIRST_FRAMES)
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {redact(frame.line)[:_LINE_CHARS]}"] if frame.line else []
    message = error_text(error)[:_MESSAGE_CHARS] if messages else type(error).__name__
    return "\n".join([*lines, message.replace("\n", "\n    ")])  # so that no line of it can pass for one of the log's
