"""The trial's own checks can fail, and it can still take each defence out."""

import pytest

from chaos import audit, defences
from chaos.audit import Entry, Expected
from chaos.books import Line
from perdure.state.redis import bundler

PAID, UNDONE = Expected(("a", "b")), Expected(("a", "b"), undone=True)


def page(text):
    return [Line(*line.split()) for line in text.split(", ")]


def kinds(violations):
    return ", ".join(violation.kind for violation in violations)


@pytest.mark.parametrize(
    ("text", "expected", "found"),
    [
        ("do a, expired b, void -, do b", PAID, ""),
        ("do a, do a, do b", PAID, "doubled"),
        ("do a", PAID, "lost"),
        ("do a, do b, do c", PAID, "unexpected"),
        ("do a, do c, do b", PAID._replace(maybe=("c", "d")), ""),
        ("do b, do a", PAID, "out of order"),
        ("do a, do b, undo b", PAID, "wrongly undone"),
        ("do a, do b, undo b, undo a", UNDONE, ""),
        ("do a, undo a, do b, undo b", UNDONE, ""),
        ("do a, do b, undo b, undo a, undo a", UNDONE, "doubled"),
        ("do a, do b, undo b", UNDONE, "not undone"),
        ("do a, do b, undo a", UNDONE, "not undone"),
        ("do a, do b, undo a, undo b", UNDONE, "undone out of order"),
        ("do a, undo b, undo a", Expected(maybe=("a", "b"), undone=True), "undone out of order"),
    ],
)
def test_a_page_is_judged(text, expected, found):
    assert kinds(audit.check_page(page(text), expected)) == found


@pytest.mark.parametrize(
    ("text", "found"), [("do a, closed, expired a", ""), ("do a", "lost"), ("do a, closed, undo a", "doubled")]
)
def test_nothing_may_happen_to_an_order_after_its_audit(text, found):
    assert kinds(audit.check_closed(page(text))) == found


def entry(kind, data=None, **fields):
    return Entry("run", {"type": kind, "step": "1", "attempt": 2, **fields}, data)


@pytest.mark.parametrize(
    ("entries", "found"),
    [
        ([entry("late", token="a"), entry("marker", {"attempt": 2}, token="b")], ""),
        ([entry("marker", {"attempt": 1})], "stale"),
        ([entry("marker", token="a"), entry("late", token="a")], "resent"),
        ([entry("aborted", "it raised RuntimeError: can't start new thread"), entry("uncertain")], "uncertain"),
        ([entry("aborted")] * 4 + [entry("parked", cause="crash")], "parked"),
        ([entry("aborted")] * 5 + [entry("parked", cause="crash")], ""),
    ],
)
def test_a_journal_is_judged(entries, found):
    assert kinds(audit.check_journal(entries)) == found


@pytest.mark.parametrize("name", defences.DEFENCES)
def test_a_defence_is_taken_out_and_put_back(name):
    def sources():
        return [bundler.source(module) for module, _, _ in defences.DEFENCES[name].edits]

    whole = sources()
    with defences.remove(name):
        assert all(edited != source for edited, source in zip(sources(), whole, strict=True))
    assert sources() == whole
