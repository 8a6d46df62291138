"""Take one defence out of the Lua scripts that this process sends, to show that the trial then fails."""

from contextlib import ExitStack
from typing import NamedTuple

from perdure.state.redis import bundler, scripts


class Defence(NamedTuple):
    prevents: tuple[str, ...]
    """The kinds of violation that count as catching its removal."""
    edits: tuple[tuple[str, str, str], ...]
    """A module, a text that it has exactly once, and the text to put in its place."""


_LATE_INTENT = """if intent.replay == 'never' then step.late_intent = intent end
  step.intent = step.late_intent and journal.head(run.session) or journal.record(run, intent, data)"""
_REPORTED = """if step.late_intent then
    journal.record(run, step.late_intent, step.parent and steps.payload(step, 'input'))
    step.late_intent = nil
  end
  return nil, step, run"""
_NO_TRACE = """function interruptions.record(step, run, cause, detail)
  if step.late_intent then
    step.late_intent, step.replay = nil, 'safe'
    return
  end"""
# An effect that nobody knows of is made again, or is left standing if its run is cancelled first.
_OF_A_MISSED_EFFECT = ("doubled", "not undone")

DEFENCES = {
    # Any attempt's report counts for a running step.
    "fence": Defence(
        ("stale", "doubled"), (("lib.steps.attempts", "step.fence == report.fence and step.place", "step.place"),)
    ),
    # A report or a signal that is sent again is taken for a new one.
    "resend-token": Defence(
        ("resent", "doubled"),
        (
            ("lib.steps.attempts", "return event.token == report.token", "return false"),
            ("client.signal", "redis.call('GET', keys.sent(args.token))", "false"),
        ),
    ),
    # A reconciler is believed as soon as the attempt is dead or past its deadline.
    "settle-time": Defence(
        _OF_A_MISSED_EFFECT, (("worker.not_done", "step.dead_at + outcome.settle", "step.dead_at"),)
    ),
    # A `never` call's intent is stored with its report, so an attempt that dies leaves no trace.
    "intent-before-start": Defence(
        _OF_A_MISSED_EFFECT,
        (
            ("lib.steps.leases", "step.intent = journal.record(run, intent, data)", _LATE_INTENT),
            ("lib.steps.attempts", "return nil, step, run", _REPORTED),
            ("lib.steps.interruptions", _NO_TRACE.partition("\n")[0], _NO_TRACE),
        ),
    ),
}


def remove(name):
    """Closing the returned stack puts the defence back. With no name, nothing is removed."""
    read, edited, stack = bundler.source, {}, ExitStack()
    for module, old, new in DEFENCES[name].edits if name else ():
        text = edited.get(module, read(module))
        if text.count(old) != 1:
            raise LookupError(f"To remove {name}, {module} must have {old!r} exactly once. Update {__file__}.")
        edited[module] = text.replace(old, new)
    if edited:
        _read_with(lambda module: edited.get(module) or read(module))
        stack.callback(_read_with, read)
    return stack


def _read_with(source):
    bundler.source = source
    for cached in (bundler._module, bundler.bundle, scripts.loaded):
        cached.cache_clear()
