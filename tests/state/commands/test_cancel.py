"""Cancelling, deadlines and compensation."""

import asyncio
import json
import time

import pytest

from apps import effects, tasks
from perdure import Agent, Conflict, Context, Done, Retry, RunCancelled, RunFailed, ToolError, Transient, tool
from perdure.testing import Fault, Reply, fake_model
from support import eventually, ledger


@tool(retry=Retry(1))
def closed():
    raise Transient


@tool(replay="safe")
async def listen(ctx: Context):
    await ctx.wait_for("never")


@tool(replay="safe")
async def spin():
    ledger.write("entered")
    try:
        await asyncio.sleep(600)
    finally:
        ledger.write("interrupted")


@tool(replay="safe")
def spin_thread(ctx: Context):
    ledger.write("entered")
    eventually(lambda: ctx.cancelled)
    ledger.write("interrupted")


PLACES = {
    "queued": ("note", {}, {"queue": "unserved"}, "queued"),
    "delayed": ("note", {}, {"delay": 600}, "waiting"),
    "sleeping": ("nap", {"seconds": 600}, {}, "waiting"),
    "listening": ("listen", {}, {}, "waiting"),
    "asking": ("wire", {"cents": 1}, {}, "waiting"),
    "parked": ("closed", {}, {}, "parked"),
    "running": ("spin", {}, {}, "running"),
    "on a thread": ("spin_thread", {}, {}, "running"),
}


@pytest.mark.parametrize("how", ["cancel", "deadline"])
@pytest.mark.parametrize("place", PLACES)
def test_a_step_is_reached_wherever_it_is_and_the_session_goes_on(both, place, how):
    task, arguments, options, status = PLACES[place]
    both.serve(tasks=[tasks.note, effects.nap, effects.wire, listen, closed, spin, spin_thread])
    run = both.client.enqueue(task, arguments, session="s", deadline=300, **options)
    both.reaches(run, status)
    if status == "running":  # a call that has no thread yet would be dropped, and not interrupted
        eventually(lambda: ledger.count("entered"))
    if how == "cancel":
        assert run.cancel(by="ann", reason="changed her mind")
    else:
        both.skip_time(301)
    with pytest.raises(RunCancelled, match=r"by ann \(changed her mind\)" if how == "cancel" else "deadline passed"):
        run.result(0)
    assert not run.cancel()
    if status == "running":
        eventually(lambda: ledger.count("interrupted"))
    assert both.client.enqueue("note", {"what": "next"}, session="s").result(30) == "next 1"
    both.skip(601)
    assert not {"note", "after", "wire"} & set(ledger.order())
    assert (both.client.pending(), both.client.approvals(), both.admin.parked()) == ([], [], [])


def test_a_deadline_passes_by_itself(site):
    site.worker()
    assert "deadline" in site.cli("enqueue", "note", '{"gate": "go"}', "--deadline", 0.3, "--wait", code=1).err


def test_nothing_starts_after_a_deadline(both):
    run = both.client.enqueue("pay", deadline=0.01)
    time.sleep(0.02)
    both.serve(tasks=[tasks.pay])
    both.reaches(run, "cancelled")
    assert ledger.count() == 0


def test_a_run_that_waits_for_its_turn_is_cancelled_alone(both):
    first, second, third = (both.client.enqueue("note", {"what": name}, session="s") for name in "abc")
    second.cancel()
    both.serve(tasks=[tasks.note])
    assert (third.result(30), first.status(), ledger.order()) == ("c 1", "done", ["a", "c"])


def test_a_model_request_is_cut_off(site):
    model = site.model()
    model.inject(Fault.stall())
    site.serve(agents=[Agent("a", "openai-chat:scripted")])
    run = site.client.submit("a", "hi", session="s")
    eventually(lambda: model.open_requests)
    assert site.cli("cancel", run.id).out == f"Cancelled {run.id}\n"
    eventually(lambda: not model.open_requests)
    answered = site.client.submit("a", "again", session="s")
    assert answered.result(30) == "ok"
    assert "has ended as done" in site.cli("cancel", answered.id, code=1).err


def test_a_never_tool_in_flight_finishes_and_is_recorded(site):
    model = site.model(lambda r: Reply(calls=[("pay", {"gate": "go"})]) if r.prompt == "pay" else "ok")
    site.serve(agents=[Agent("a", "openai-chat:scripted", tools=[tasks.pay])])
    run = site.client.submit("a", "pay", session="s")
    eventually(ledger.entries)
    assert run.info().stopping is None
    said = site.cli("cancel", run.id).out
    assert "is stopping, and will end as cancelled. It waits for the call of pay to finish" in said
    assert "Stopping:  it will end as cancelled\nAgent:" in site.cli("show", run.id).out
    following = site.client.submit("a", "and now?", session="s")
    assert (run.status(), following.status()) == ("running", "queued")
    ledger.open_gate()
    assert (following.result(30), run.status(), run.info().stopping) == ("ok", "cancelled", None)
    assert len(model.requests) == 2 and "receipt" in json.dumps(model.requests[1].body)


def test_a_failing_run_says_that_it_is_stopping_while_its_effects_are_undone(site):
    @tool(compensate=lambda ctx, result: ledger.pass_gate())
    def book():
        return "booked"

    site.serve(
        agents=[
            Agent("a", fake_model([Reply(calls=[("book", {})]), Reply(calls=[("closed", {})])]), tools=[book, closed])
        ]
    )
    run = site.client.submit("a", "go")
    site.reaches(run, "parked")
    site.admin.discard_parked(run.id)
    info = site.reaches(run, "running")
    assert info.stopping == "failed" and info.waits_for.startswith("the compensation of book to finish")
    ledger.open_gate()
    assert site.reaches(run, "failed").stopping is None


def test_a_never_step_inside_a_tool_finishes_and_the_next_does_not_start(both):
    @tool(replay="safe")
    async def t(ctx: Context):
        await ctx.step("first", tasks.pay, "go")
        await ctx.step("second", tasks.pay)

    both.serve(tasks=[t])
    run = both.client.enqueue("t")
    eventually(ledger.entries)
    run.cancel()
    ledger.open_gate()
    both.reaches(run, "cancelled")
    assert ledger.order() == ["pay", "paid"]
    assert [entry.data for entry in both.events(run, "marker")] == ["receipt"]


def test_cancelling_a_parent_starts_no_other_step_in_any_descendant(site):
    site.worker("--processes", 2, app="effects")
    run = site.client.enqueue("spread", {"depth": 2})
    eventually(lambda: ledger.count("pay") == 4)
    tree = [site.client.run(info.id) for info in site.client.pending()]
    eventually(lambda: site.admin.status().queues[0].running == 4)
    intents = [len(site.events(each, "intent")) for each in tree]
    run.cancel()
    ledger.open_gate()
    site.reaches(run, "cancelled")
    assert [each.status() for each in tree] == ["cancelled"] * 11
    assert [len(site.events(each, "intent")) for each in tree] == intents
    assert sorted(ledger.order()) == ["paid"] * 4 + ["pay"] * 4


@pytest.mark.parametrize("task", ["broken", "parent"])
def test_an_uncertain_call_outlasts_its_cancelled_run_without_holding_up_the_session(both, task):
    def broken():
        raise OSError

    @tool(replay="safe")
    async def parent(ctx: Context):
        await ctx.call("child", broken)

    both.serve(tasks=[broken, parent, tasks.note])
    run = both.client.enqueue(task, session="s")
    both.reaches(run, "uncertain")
    run.cancel()
    assert both.client.enqueue("note", session="s").result(30) == "note 1"
    (step,) = both.admin.uncertain()
    both.admin.resolve(step.id, "not_done")
    assert run.status() == "cancelled"


def unbook(what: str, result: str):
    ledger.write(f"undo {what}", result=result)
    if what == "stubborn" and not ledger.is_open("fixed"):
        raise ToolError("cannot be undone")
    if what == "doubtful":
        raise OSError


@tool(compensate=tool(unbook, reconcile=lambda: Done()), key=lambda what: what)
def book(what: str, gate: str | None = None):
    ledger.write(what)
    ledger.pass_gate(gate)
    if what == "full":
        raise ToolError("no room")
    return f"{what} ticket"


def trip(site, *bookings, end):
    script = [
        Reply(calls=[("book", booking if isinstance(booking, dict) else {"what": booking})]) for booking in bookings
    ]
    model = site.model(lambda r: [*script, end][r.turn] if r.prompt == "book" else "ok")
    site.serve(agents=[Agent("a", "openai-chat:scripted", tools=[book, listen])], tasks=[book])
    return model, site.client.submit("a", "book", session="s")


def give_up(site, run):
    """A rejected request is no ending that anyone chose, until a person discards it."""
    site.reaches(run, "parked")
    assert not [entry for entry in ledger.order() if entry.startswith("undo")]
    site.admin.discard_parked([run.id])


def test_a_failed_run_undoes_its_effects_in_reverse(both):
    model, run = trip(both, "flight", "full", "doubtful", "hotel", end=Fault.status(400, "bad"))
    give_up(both, run)
    with pytest.raises(RunFailed, match="bad"):
        run.result(30)
    assert ledger.order() == ["flight", "full", "doubtful", "hotel", "undo hotel", "undo doubtful", "undo flight"]
    assert ledger.entries("undo hotel")[0]["result"] == "hotel ticket"
    with pytest.raises(Conflict, match="was compensated"):
        run.retry()
    assert {check.verdict for check in both.admin.verify(run.id)} == {"undone"}

    both.client.submit("a", "what now?", session="s").result(30)
    assert json.dumps(model.requests[-1].body).count("was undone") == 3
    both.client.enqueue("book", {"what": "hotel"}).result(30)
    assert ledger.count("hotel") == 2


@pytest.mark.parametrize("compensate", [True, False])
def test_a_cancelled_run_is_undone_only_if_asked_and_then_with_the_effect_in_flight(site, compensate):
    _, run = trip(site, "flight", {"what": "hotel", "gate": "go"}, end="booked")
    eventually(lambda: ledger.count("hotel"))
    run.cancel(compensate=compensate)
    ledger.open_gate()
    site.reaches(run, "cancelled")
    assert ledger.order() == ["flight", "hotel"] + ["undo hotel", "undo flight"] * compensate


@pytest.mark.parametrize("action", ["retry", "discard"])
def test_a_compensation_that_fails_parks(both, action):
    _, run = trip(both, "flight", "stubborn", end=Fault.status(400))
    give_up(both, run)
    both.reaches(run, "parked")
    (step,) = both.admin.parked()
    assert (step.kind, step.name, step.error) == ("compensation", "book", "cannot be undone")
    ledger.open_gate("fixed")
    getattr(both.admin, f"{action}_parked")([run.id])
    both.reaches(run, "failed")
    assert ledger.order()[2:] == ["undo stubborn"] * (2 if action == "retry" else 1) + ["undo flight"]


def test_a_result_that_was_only_reused_is_not_undone(memory):
    _, first = trip(memory, "flight", end="booked")
    first.result(30)
    memory.stack.close()
    _, second = trip(memory, "flight", end=Fault.status(400))
    memory.reaches(second, "failed")
    assert ledger.order() == ["flight"]


def test_the_effects_of_finished_children_are_undone_too(both):
    helper = Agent("helper", fake_model([Reply(calls=[("book", {"what": "car"})]), "ok"]), tools=[book])

    @tool(replay="safe")
    async def saga(ctx: Context):
        await ctx.call("flight", book, {"what": "x" * 40_000})
        await ctx.call("car", helper, "book a car")
        await ctx.call("hotel", book, {"what": "full"})

    both.serve(agents=[helper], tasks=[saga, book])
    with pytest.raises(RunFailed, match="no room"):
        both.client.enqueue("saga").result(30)
    assert ledger.order()[3:] == ["undo car", "undo " + "x" * 40_000]
    assert ledger.entries()[-1]["result"] == "x" * 40_000 + " ticket"
