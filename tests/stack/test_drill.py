"""The drill, on the examples and on tools with known faults."""

import os
import sys
from pathlib import Path

import pytest

from perdure import InvalidInput, PerdureError
from perdure.testing import drill
from support.processes import Command
from support.site import TESTS

ROOT = str(Path(TESTS).parent)
REFUND = ("support", "Please refund order 7")


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    os.environ["PYTHONPATH"] = ROOT
    yield
    sys.modules.pop("faulty", None)


def command(tmp_path, *arguments):
    started = Command(["drill", *arguments], dict(os.environ), tmp_path)
    try:
        return started.wait()
    finally:
        started.kill()


def test_the_refund_desk_passes_in_every_window(tmp_path):
    done = command(tmp_path, "examples.refund_desk:app", *REFUND, "--json")
    assert done.code == 0, done.out + done.err
    assert "really runs your tools" in done.err and "[1/31]" in done.err
    windows = done.json()
    assert {(window["status"], window["check"]) for window in windows} == {("done", "passed")}
    assert not any("not reached" in window["killed"] for window in windows)
    refund = {window["killed"]: window for window in windows if window["step"] == "2.1 refund"}
    assert set(refund) == {
        "before the call", "during the call", "while waiting", "before the marker", "with Redis away",
        "after the marker",
    }  # fmt: skip
    assert (refund["before the call"]["reconciled"], refund["before the call"]["calls"]["refund"]) == (["not done"], 1)
    for killed in ("before the marker", "with Redis away"):
        assert (refund[killed]["reconciled"], refund[killed]["calls"]["refund"]) == (["done"], 1)
    assert sum(window["killed"] == "mid stream" for window in windows) == 3
    assert not (tmp_path / ".perdure").exists()


def test_the_home_assistant_passes_in_every_window():
    report = drill("examples.home_assistant:app", "home", "File my post")
    assert {window.check for window in report.windows} == {"passed"}
    assert {"2.1 file_documents: gas bill.txt", "2.2 add_event"} <= {window.step for window in report.windows}
    assert "not tested" not in report.summary()


def test_a_payment_that_is_wrongly_marked_safe_fails(tmp_path):
    done = command(tmp_path, "examples.refund_desk:careless", *REFUND, "--only", "refund")
    assert done.code == 1 and "Traceback" not in done.err
    (row,) = [line for line in done.out.splitlines() if "before the marker" in line]
    assert "refund=2" in row and "the bank made 2 payments" in row


FAULTY = """
from perdure import App, Context, NotDone, tool

@tool(reconcile=lambda: NotDone())
def blind(): pass

def plain(): pass

@tool(replay="safe")
async def waits(ctx: Context):
    await ctx.sleep("trial", 3 * 86400)
    return await ctx.wait_for("paid")

@tool(replay="safe")
def broken():
    raise ValueError("always")

app = App(tasks=[blind, plain, waits, broken])
"""


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)


def test_a_reconciler_that_misses_its_effect_fails_with_no_check(faulty):
    with pytest.raises(AssertionError, match=r"before the marker.*reconciler missed the effect"):
        drill("faulty:app", "blind", {})


def test_a_held_call_is_no_violation(faulty):
    report = drill("faulty:app", "plain", "{}", check=lambda: True)
    assert [(w.status, w.check) for w in report.windows if w.killed == "before the marker"] == [("held", "skipped")]
    assert "Give its tool a reconciler" in report.summary()


def test_sleeps_are_skipped_and_signals_sent(faulty):
    report = drill("faulty:app", "waits", {}, signals={"paid": 5}, check=lambda result: result == 5)
    assert "while waiting" in [window.killed for window in report.windows if window.check == "passed"]


@pytest.mark.parametrize(("task", "problem"), [("broken", "ValueError: always"), ("waits", "the signal 'paid'")])
def test_a_run_that_fails_with_no_crash_is_explained(faulty, task, problem):
    with pytest.raises(PerdureError, match=problem):
        drill("faulty:app", task, {})


def test_an_unknown_agent_is_explained(faulty):
    with pytest.raises(InvalidInput, match="It has: blind"):
        drill("faulty:app", "support", "hi")


def test_the_command_takes_a_check_a_reset_and_signals(faulty, tmp_path):
    (tmp_path / "world.py").write_text("def reset(): print('was reset')\ndef check(result): return result == 5")
    done = command(
        tmp_path, "faulty:app", "waits", "{}", "--check", "world:check", "--reset", "world:reset", "--signal", "paid=5"
    )
    assert done.code == 0, done.out + done.err
    assert done.out.count("was reset") == done.out.count("passed") > 1


def test_a_harness_is_drilled_in_its_own_calls_too(tmp_path):
    os.environ["PYTHONPATH"] = TESTS
    done = command(tmp_path, "apps.wrapped:app", "wrapped", "Go.", "--signal", 'go="gone"', "--only", "stamp", "--json")
    assert done.code == 0, done.out + done.err
    windows = done.json()
    assert ({window["status"] for window in windows}, {window["step"] for window in windows[1:]}) == (
        {"done", "held"},
        {"1.r1c1 stamp"},
    )
