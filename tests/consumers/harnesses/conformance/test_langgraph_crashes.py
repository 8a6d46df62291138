"""A graph goes on after its process is killed, with each effect counted outside."""

import json
import os
import signal

import pytest

from perdure.testing import drill
from support import eventually, ledger
from support.graphs import payees
from support.harnesses import calling


def echo(request):
    return request.prompt.upper()


def test_what_has_finished_is_not_repeated_even_inside_a_node_that_was_cut(site):
    model = site.model(echo)
    site.worker("--processes", 1, app="graphs")
    notes = site.client.submit("cut", "Go.").result(60)
    assert notes == ["first", "SYNC", {"paid": "sync"}, "ASYNC", {"paid": "async"}]
    assert ledger.order() == ["first", "pay", "died sync", "pay", "died async"]

    # Each branch is given its own response, though they now ask in the opposite order.
    notes = site.client.submit("fan", "Go.").result(60)
    assert notes == ["a", "A", "first", "b", "B", "first", "c", "C", "first"]
    assert (payees()[2:], ledger.count("died branch")) == (["a", "b", "c"], 1)
    assert [request.prompt for request in model.requests] == ["sync", "async", "a", "b", "c"]

    # A message that was removed by its id still has that id.
    assert (site.client.submit("trimmer", "Go.").result(60), ledger.count("died last")) == ("Hello.", 1)


def test_a_cut_tool_is_uncertain_whatever_the_graph_does_about_errors(site):
    model = site.model(calling([("search", {}), ("book", {"seat": "7A"})]))
    site.worker("--processes", 1, app="graphs")
    held, reported = (site.client.submit(name, "Go.") for name in ("held", "reported"))
    eventually(lambda: ledger.count() == 4)
    os.kill(ledger.entries()[0]["pid"], signal.SIGKILL)
    ledger.open_gate()
    found, booked = json.loads(reported.result(60))
    assert (found, "is uncertain" in booked) == ("found", True)
    site.reaches(held, "uncertain")
    (step,) = site.admin.uncertain()
    assert (step.kind, step.name, step.arguments) == ("tool", "book", {"seat": "7A"})
    site.admin.resolve(step.id, "done", "booked, says Ann")
    assert json.loads(held.result(60)) == ["found", "booked, says Ann"]
    assert (ledger.count("search"), ledger.count("book"), len(model.requests)) == (4, 2, 4)


def test_a_never_node_is_held_and_a_call_whose_arguments_changed_is_not_made(site):
    model = site.model(echo)
    site.worker("--processes", 1, app="graphs")
    run = site.client.submit("shipper", "Go.")
    (step,) = eventually(site.admin.uncertain)
    assert step.name == "ship"
    site.admin.resolve(step.id, "done", {"notes": ["shipped, says Ann"]})
    assert (run.result(60), ledger.count("ship"), len(model.requests)) == (["shipped, says Ann", "first"], 1, 1)

    run = site.client.submit("restless", "Go.")
    assert "other arguments than before" in site.reaches(run, "parked").waits_for
    assert site.client.submit("steady", "Go.").result(60) == [{"paid": payees()[1]}]
    assert (len(payees()), ledger.count("died steady")) == (2, 1)


def test_a_node_that_ends_during_a_drain_is_kept_and_the_next_is_left_to_another_worker(site):
    site.model()
    worker = site.worker("--processes", 1, app="graphs")
    run = site.client.submit("slow", "Go.")
    eventually(ledger.count)
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert ledger.order() == ["slow"]
    site.worker("--processes", 1, app="graphs")
    assert (run.result(60), ledger.order()) == (["slow", "first"], ["slow", "first"])


@pytest.mark.timeout(600)
def test_the_drill_finds_no_violation_in_any_window(site):
    site.model(calling([("pay", {"to": "ann"})]))
    before = []

    def check(notes):
        return (notes, payees()[before[-1] :]) == (["yes"], ["ann"])

    report = drill("apps.graphs:app", "drilled", "Go.", check=check, reset=lambda: before.append(len(payees())))
    assert {window.status for window in report.windows} == {"done", "held"}
    # How often the harness itself is entered depends on whether a wait ends before it suspends.
    assert {each.step for each in report.windows if "not reached" in each.killed} <= {"1 harness"}
    assert max(window.calls.get("pay", 0) for window in report.windows) == 1
