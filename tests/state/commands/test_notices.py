import pytest

from apps import effects, tasks
from perdure import Agent, App, Context, InvalidInput, Notice, Retry, Transient, tool
from perdure.testing import fake_model
from support import eventually, ledger

EVENTS = ("approval", "parked", "uncertain", "finished")


@pytest.fixture
def told(both):
    notices = []

    @tool(retry=Retry(1))
    def closed(n: int):
        raise Transient("the bank is closed")

    def broken():
        raise OSError("502")

    @tool(replay="safe")
    async def parent(ctx: Context):
        return await ctx.call("child", effects.wire, {"cents": 5})

    def tell(notice: Notice):
        notices.append(notice)

    agent = Agent("a", fake_model(["the answer"]))
    both.serve(agents=[agent], tasks=[effects.wire, closed, broken, parent, tasks.fail], on=dict.fromkeys(EVENTS, tell))

    def at_rest():
        both.skip(0)
        return notices

    return at_rest


def test_a_request_and_the_end_of_the_top_run_are_each_told_once(both, told):
    run = both.client.enqueue("parent", session="s", principal="ann", metadata={"channel": "#desk"})
    (asked,) = told()
    assert (asked.event, asked.tool, asked.arguments, asked.status) == ("approval", "wire", {"cents": 5}, "waiting")
    assert (asked.session_id, asked.principal, asked.metadata) == ("s", "ann", {"channel": "#desk"})
    both.client.approve(asked.id)
    _, finished = told()
    assert (finished.event, finished.id, finished.name, finished.status) == ("finished", run.id, "parent", "done")
    assert finished.result == "sent 5"


def test_parks_uncertainty_and_failures_are_told_with_their_reasons(both, told):
    parked = both.client.enqueue("closed", {"n": 1})
    assert (told()[-1].event, told()[-1].run_id, told()[-1].arguments) == ("parked", parked.id, {"n": 1})
    assert "the bank is closed" in told()[-1].reason
    parked.cancel(reason="stale")
    assert (told()[-1].status, told()[-1].reason) == ("cancelled", "cancel() was called (stale)")
    both.client.enqueue("broken")
    assert told()[-1].event == "uncertain" and "502" in told()[-1].reason
    both.admin.resolve(told()[-1].id, "fail")
    assert told()[-1].status == "failed"
    both.client.submit("a", "hi")
    assert (len(told()), told()[-1].result) == (5, "the answer")
    both.client.enqueue("typo")
    both.skip(301)
    assert "knows the task 'typo'" in told()[-1].reason


def test_a_notice_is_stored_with_its_event_and_waits_for_a_worker(site):
    def tell(event, run_id):
        ledger.write(event, run=run_id)

    site.serve(tasks=[tasks.note], on={"finished": tell}).close()
    run = site.client.enqueue("note")
    run.cancel()
    site.server.restart()
    site.serve(on={"finished": tell})
    eventually(lambda: site.client.pending() == [])
    assert [(entry["what"], entry["run"]) for entry in ledger.entries()] == [("finished", run.id)]


def test_a_notice_that_parks_makes_no_more_and_a_deploy_can_end_them(both):
    @tool(retry=Retry(1))
    def tell():
        raise Transient

    with both.serve(tasks=[tasks.note], on=dict.fromkeys(EVENTS, tell)):
        both.client.enqueue("note").result(30)
        both.skip(0)
    both.serve(tasks=[tasks.note])
    both.client.enqueue("note").result(30)
    assert [(run.kind, run.status) for run in both.client.pending()] == [("notice", "parked")]


@pytest.mark.parametrize(
    ("on", "fix"),
    [
        ({"done": print}, "'finished'"),
        ({"parked": tool(lambda text: 0, name="t")}, "ctx, notice, event"),
        ([print], "mapping"),
    ],
)
def test_a_bad_subscription_names_its_fix(on, fix):
    with pytest.raises(InvalidInput, match=fix):
        App(on=on)
