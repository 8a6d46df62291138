"""Check one order's page of the books, and its journals, against the guarantees."""

from collections import Counter
from typing import NamedTuple

_INTERRUPTIONS_TO_PARK = 5


class Violation(NamedTuple):
    kind: str
    text: str

    def __str__(self):
        return f"{self.kind}: {self.text}"


class Entry(NamedTuple):
    run: str
    event: dict
    data: object


class Expected(NamedTuple):
    once: tuple[str, ...] = ()
    """Effects that must each happen once, in this order."""
    maybe: tuple[str, ...] = ()
    """Effects that may happen once."""
    undone: bool = False
    """The app or a person chose an ending that undoes them all."""


def check_page(lines, expected):
    effects = [line for line in lines if line.verb in ("do", "undo")]
    counts = Counter((line.verb, line.what) for line in effects)
    done, undone = ([line.what for line in effects if line.verb == verb] for verb in ("do", "undo"))
    if doubled := [f"{verb} {what}" for (verb, what), count in counts.items() if count > 1]:
        yield Violation("doubled", ", ".join(doubled))
    elif lost := [what for what in expected.once if what not in done]:
        yield Violation("lost", ", ".join(lost))
    elif unexpected := [what for what in done if what not in expected.once + expected.maybe]:
        yield Violation("unexpected", ", ".join(unexpected))
    elif tuple(what for what in done if what in expected.once) != expected.once:
        yield Violation("out of order", ", ".join(done))
    elif undone and not expected.undone:
        yield Violation("wrongly undone", ", ".join(undone))
    elif expected.undone:
        yield from _check_undoing(effects)


def _check_undoing(effects):
    standing, story = [], ", ".join(f"{line.verb} {line.what}" for line in effects)
    for line in effects:
        if line.verb == "do":
            standing.append(line.what)
        elif standing[-1:] == [line.what]:
            standing.pop()
        elif any(("undo", what) not in (each[:2] for each in effects) for what in standing):
            break
        else:
            yield Violation("undone out of order", story)
            return
    if standing:
        yield Violation("not undone", story)


def check_closed(lines):
    """A page is closed once it has been checked, so an effect after that is one too many."""
    verbs = [line.verb for line in lines]
    if "closed" not in verbs:
        yield Violation("lost", "the order never ended")
    elif {"do", "undo"} & set(verbs[verbs.index("closed") :]):
        yield Violation("doubled", "an effect came after the order had ended")


def check_journal(entries):
    tokens, aborted, unstarted = set(), Counter(), set()
    for run, event, data in entries:
        kind, step, attempt = event["type"], f"{run}:{event.get('step')}", event.get("attempt")
        if kind == "marker" and isinstance(data, dict) and data.get("attempt", attempt) != attempt:
            yield Violation("stale", f"attempt {data['attempt']} of {step} committed in the place of {attempt}")
        if kind == "late" and event["token"] in tokens:
            yield Violation("resent", f"one report of {step} was stored twice")
        if kind == "uncertain" and (step, attempt) in unstarted:
            yield Violation("uncertain", f"{step} got no thread, so it cannot have acted")
        is_blamed = kind == "parked" and event["cause"] in ("crash", "hang", "lost")
        if is_blamed and aborted[step] < _INTERRUPTIONS_TO_PARK:
            yield Violation("parked", f"{step} was blamed after {aborted[step]} interruptions")
        tokens.add(event.get("token"))
        aborted[step] += kind == "aborted"
        if kind == "aborted" and "mode" not in event and "raised RuntimeError: can't start new thread" in str(data):
            unstarted.add((step, attempt))
