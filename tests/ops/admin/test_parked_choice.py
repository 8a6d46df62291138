"""An action on parked steps covers exactly those that were confirmed."""

import asyncio
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from perdure import Agent, Conflict, Context, InvalidInput, Retry, Transient, tool
from perdure.ops.admin import parked
from perdure.producers.background import wait
from perdure.state import commands
from perdure.state.model.actions import Note
from perdure.testing import Reply, fake_model
from support import eventually, ledger


def attempt(what):
    ledger.write(what)
    if not ledger.is_open("fixed"):
        raise Transient("away")


@tool(replay="safe", retry=Retry(1))
def bank(n: int = 0):
    attempt("bank")


@tool(replay="safe", retry=Retry(1))
def mail():
    attempt("mail")


@tool(replay="safe")
async def siblings(ctx: Context):
    await asyncio.gather(*(ctx.step(name, attempt, name, replay="safe", retry=Retry(1)) for name in ("left", "right")))


@tool(replay="safe")
async def family(ctx: Context):
    await asyncio.gather(ctx.map("banks", "bank", [{"n": n} for n in range(24)], concurrency=24), ctx.call("m", "mail"))


def serve(site, calls=0):
    model = fake_model([Reply(calls=[("mail", {}), *[("bank", {"n": n}) for n in range(calls)]]), "ok"])
    return site.serve(agents=[Agent("a", model, tools=[bank, mail])], tasks=[bank, mail, siblings, family])


def until_parked(site, count):
    return eventually(lambda: len(steps := site.admin.parked()) == count and steps)


def group_of(site, name):
    return next(group for group in site.admin.parked_groups() if group.name == name)


def test_steps_that_park_after_the_question_are_left_alone(site):
    serve(site)
    shown = {site.client.enqueue("bank").id for _ in range(2)}
    until_parked(site, 2)
    group = group_of(site, "bank")
    for _ in range(5):
        site.client.enqueue("bank")
    until_parked(site, 7)

    with pytest.raises(Conflict, match=r"match is 7, and you expected 2\. Nothing was changed\. List"):
        site.admin.discard_parked(group=group.id, expect=2)
    assert (len(site.admin.parked()), site.admin.actions()) == (7, [])
    assert len(site.admin.parked(until=group.until - timedelta(microseconds=1))) < 2
    assert set(site.admin.discard_parked(group=group.id, until=group.until, expect=group.count)) == shown
    with pytest.raises(Conflict, match="match is 0"):
        site.admin.discard_parked(all=True, until=group.until, expect=2)
    assert len(site.admin.parked()) == 5


def test_one_group_of_a_run_is_requeued_and_journaled_once(site):
    serve(site, calls=60)
    run = site.client.submit("a", "go")
    until_parked(site, 61)
    ledger.open_gate("fixed")
    assert site.admin.retry_parked(group=group_of(site, "bank").id, expect=60) == [run.id]
    eventually(lambda: [step.name for step in run.info().steps] == ["mail"])
    assert (ledger.count("bank"), ledger.count("mail"), len(site.events(run, "retried"))) == (120, 1, 1)
    (action,) = site.admin.actions()
    assert (action.count, action.runs, action.tool, action.call) == (1, (run.id,), "bank", None)
    assert site.admin.retry_parked(run.id) == [run.id] and run.result(30) == "ok"


def test_a_nested_step_is_requeued_without_its_sibling(site):
    serve(site)
    run = site.client.enqueue("siblings")
    steps = {step.arguments["name"]: step for step in until_parked(site, 2)}
    ledger.open_gate("fixed")
    site.admin.retry_parked(steps=[steps["left"].id])
    eventually(lambda: ledger.count("left") == 2 and [s.status for s in run.info().steps] == ["waiting", "parked"])
    assert ledger.count("right") == 1
    assert [(action.tool, action.call) for action in site.admin.actions()] == [("left", ["left"])]

    with pytest.raises(Conflict, match=f"{steps['left'].id} is no longer parked"):
        site.admin.retry_parked(steps=[steps["right"].id, steps["left"].id])
    assert site.admin.parked() == [steps["right"]]
    run.retry()
    run.result(30)
    assert site.admin.actions()[0].tool == "right"


def test_a_run_id_covers_all_its_descendants_and_a_filter_narrows_them(site):
    serve(site)
    run = site.client.enqueue("family")
    until_parked(site, 25)
    assert len(site.admin.parked(run.id)) == 25
    assert len(site.admin.retry_parked(run.id, name="mail", expect=1)) == 1
    eventually(lambda: ledger.count("mail") == 2)
    until_parked(site, 25)
    assert ledger.count("bank") == 24
    ledger.open_gate("fixed")
    assert len(site.admin.retry_parked(run.id, expect=25)) == 25
    run.result(30)


@pytest.mark.parametrize("act", [parked.requeue, parked.discard])
def test_a_script_leaves_a_step_that_has_parked_again_since_it_was_chosen(site, act):
    serve(site)
    run, service = site.client.enqueue("bank"), site.client.__perdure__
    stale = until_parked(site, 1)
    run.retry()
    again = eventually(lambda: (steps := site.admin.parked()) and steps[0].attempts == 2 and steps)
    assert wait(act(service, parked.Choice(stale, False), Note())) == []
    with pytest.raises(Conflict, match="no longer parked"):
        wait(act(service, parked.Choice(stale, True), Note()))
    assert (site.admin.parked(), len(site.admin.actions())) == (again, 1)


def test_a_requeue_that_is_sent_again_does_not_touch_the_next_attempt(site):
    serve(site)
    run, service = site.client.enqueue("bank"), site.client.__perdure__
    call = commands.operator.requeue(run=run.id, steps=[commands.operator.chosen(*until_parked(site, 1))])
    assert wait(service.about(run.id, call)) == "ok"
    again = until_parked(site, 1)
    assert wait(service.about(run.id, call)) == "ok"
    assert (site.admin.parked(), len(site.admin.actions()), ledger.count("bank")) == (again, 1, 2)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"expect": 1}, "in one way"),
        ({"all": True, "steps": ["x"]}, "in one way"),
        ({"steps": ["x"], "until": datetime.now(UTC)}, "in one way"),
        ({"steps": ["x"]}, "not a step's id"),
        ({"all": True, "expect": True}, "expect="),
        ({"all": True, "until": "today"}, "until="),
        ({"error": ""}, "would choose every step"),
    ],
    ids=range(7),
)
def test_a_bad_choice_is_refused(memory, choice, message):
    with pytest.raises(InvalidInput, match=message):
        memory.admin.retry_parked(**choice)


def test_the_list_says_how_to_pin_it_and_the_api_has_the_same_guard(site):
    serve(site)
    first = site.client.enqueue("bank")
    until_parked(site, 1)
    pin = shlex.split(site.cli("parked", "list").err.partition("pass ")[2])
    later = site.client.enqueue("bank"), site.client.enqueue("bank")
    steps = until_parked(site, 3)
    assert site.cli("parked", "discard", *pin).out == f"Discarded {first.id}\n"

    assert "no longer parked" in site.cli("parked", "retry", "--step", steps[0].id, code=1).err

    api = site.api()
    (group,) = api.every("/v1/parked/groups")
    assert api.every("/v1/parked", until=steps[0].since.isoformat()) == []
    api.ask("POST", "/v1/parked/discard", {"group": group["id"], "expect": 3}, status=409)
    api.ask("POST", "/v1/parked/requeue", {"steps": [step.id for step in steps]}, status=409)
    choice = {"group": group["id"], "until": group["until"], "expect": group["count"]}
    assert set(api.ask("POST", "/v1/parked/discard", choice)["runs"]) == {run.id for run in later}
