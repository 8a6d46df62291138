"""New code meets a call that the old code's model request has already asked for."""

import pytest

from perdure import Agent, Context, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger
from support.providers import check_conversation

MODEL = fake_model(lambda request: request.results[0] if request.results else Reply(calls=[("send", {"to": "ann"})]))


def send(to: str):
    ledger.write("old")
    return "old"


@pytest.fixture
def run(both):
    """A run whose call of `send` is queued, with the old worker gone."""
    with both.serve(agents=[Agent("a", MODEL, tools=[tool(send, queue="mail")])], queues=["default"]):
        run = both.client.submit("a", "go", session="s")
        eventually(lambda: both.events(run, "marker"))
    return run


def deploy(site, *tools, model=MODEL):
    return site.serve(agents=[Agent("a", model, tools=tools)], queues=["default", "mail"])


def test_a_call_of_a_removed_or_renamed_tool_parks_with_its_name_and_the_session_can_go_on(both, run):
    model = both.model()
    deploy(both, tool(send, name="send_mail"), model="openai-chat:scripted")
    both.skip(301)
    assert "knows the tool 'send' of agent 'a'" in both.reaches(run, "parked").waits_for
    both.admin.discard_parked([run.id])
    assert both.client.submit("a", "again", session="s").result(30) == "ok"
    check_conversation(model.requests[0].body)
    assert ledger.count() == 0


def test_an_old_worker_beside_a_new_one_takes_the_calls_that_only_it_knows(both, run):
    deploy(both)
    both.reaches(run, "waiting")
    deploy(both, send)
    assert run.result(30) == "old"


def test_a_new_optional_parameter_takes_its_default(both, run):
    deploy(both, tool(lambda to, urgent=False: [to, urgent], name="send"))
    assert run.result(30) == '["ann",false]'


def test_a_call_that_no_longer_fits_the_schema_goes_back_to_the_model_unmade(both, run):
    deploy(both, tool(lambda address: ledger.write("new"), name="send"))
    assert "address: Field required" in run.result(30)
    assert ledger.count() == 0


def test_a_new_need_for_approval_holds_for_calls_that_were_already_queued(both, run):
    deploy(both, tool(send, approval=True))
    assert eventually(both.client.approvals)[0].arguments == {"to": "ann"}


def test_an_uncertain_call_stays_so_when_its_tool_becomes_safe(both, run):
    with deploy(both, tool(lambda to: 1 / 0, name="send")):
        both.reaches(run, "uncertain")
    deploy(both, tool(send, replay="safe"))
    both.skip(600)
    assert (run.status(), ledger.count()) == ("uncertain", 0)


def test_a_sleeping_tool_that_becomes_never_is_not_entered_again(both, run):
    async def sleepy(ctx: Context, to: str):
        await ctx.sleep("nap", 60)

    with deploy(both, tool(sleepy, name="send", replay="safe")):
        both.reaches(run, "waiting")
    deploy(both, send)
    both.skip(61)
    assert 'now replay="never"' in both.reaches(run, "uncertain").waits_for
