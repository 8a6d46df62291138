"""handoffs= and debounce=."""

import pytest

from perdure import Agent, App, Budget, InvalidInput, RunFailed, tool
from perdure.events import ModelReplied
from perdure.harnesses import Harness
from perdure.testing import Reply, fake_model
from support import ledger


def obedient(name):
    """A prompt lists the tools to call, one in each response."""

    def reply(request):
        words = request.prompt.split()
        return Reply(calls=[(words[request.turn], {})]) if request.turn < len(words) and words != ["hi"] else name

    return fake_model(reply)


@tool(replay="safe")
def invoice():
    ledger.write("invoice")


def team(site, **options):
    refunds = Agent("refunds", obedient("refunds"), queue="money")
    billing = Agent("billing", obedient("billing"), tools=[invoice], handoffs=[refunds])
    site.serve(agents=[Agent("front", obedient("front"), handoffs=[billing], **options)])
    return lambda prompt, session="s", agent="front": site.client.submit(agent, prompt, session=session).result(30)


def test_the_session_stays_with_the_new_agent_until_it_hands_back(both):
    say = team(both)
    assert (say("transfer_to_billing invoice"), say("hi"), say("hi", "other")) == ("billing", "billing", "front")
    assert (say("transfer_to_refunds"), say("transfer_to_front"), say("hi")) == ("refunds",) * 3
    assert (say("transfer_to_billing transfer_to_front"), say("hi")) == ("front", "front")
    events = both.client.session("s").events(follow=False)
    handoffs = [event.handoff for event in events if isinstance(event, ModelReplied) and event.handoff]
    assert (handoffs, ledger.count()) == (["billing", "refunds", "billing", "front"], 1)
    assert both.client.session("s").messages()[2].content == "billing has the conversation now."


def test_a_fork_keeps_the_agent_and_a_reset_or_another_address_does_not(memory):
    say, session = team(memory), memory.client.session("s")
    before = memory.client.submit("front", "hi", session="s")
    assert say("transfer_to_billing") == "billing"
    session.fork("early", at=before.id), session.fork("late").fork("later")
    assert [say("hi", name) for name in ("early", "late", "later")] == ["front", "billing", "billing"]
    assert say("transfer_to_front", agent="billing") == "billing"
    session.reset()
    assert say("hi") == "front"


def test_a_session_goes_back_when_its_agent_has_left_the_app(site):
    billing = Agent("billing", obedient("billing"))
    with site.serve(agents=[Agent("front", obedient("front"), handoffs=[billing])]):
        assert site.client.submit("front", "transfer_to_billing", session="s").result(30) == "billing"
    site.serve(agents=[Agent("front", obedient("front"))])
    assert site.client.submit("front", "hi", session="s").result(30) == "front"


def test_a_loop_of_handoffs_is_bounded(memory):
    def stubborn(other):
        return fake_model(lambda r: Reply(calls=[(f"transfer_to_{other}", {})]))

    agents = [Agent(one, stubborn(other), handoffs=[other], max_turns=12) for one, other in ("ab", "ba")]
    memory.serve(agents=agents)
    with pytest.raises(RunFailed, match="passed on 8 times"):
        (run := memory.client.submit("a", "go")).result(30)
    assert sum(bool(getattr(event, "handoff", None)) for event in run.events()) == 8


def test_the_calls_beside_a_handoff_run_first_and_a_provider_accepts_the_history(site):
    calls = [("transfer_to_billing", {"reason": "money"}), ("invoice", {}), ("transfer_to_billing", {})]
    model = site.model([Reply(calls=calls), "paid"])
    billing = Agent("billing", "openai-chat:scripted", instructions="Bill.", description="Knows invoices.")
    site.serve(agents=[Agent("front", "openai-chat:scripted", tools=[invoice], handoffs=[billing])])
    assert (site.client.submit("front", "help").result(30), ledger.count()) == ("paid", 1)
    first, second = (request.body for request in model.requests)
    assert first["tools"][1]["function"]["description"].endswith("Knows invoices.")
    assert [each["function"]["name"] for each in second["tools"]] == ["transfer_to_front"]
    assert (second["messages"][0]["content"], "has gone to billing" in model.requests[1].results[2]) == ("Bill.", True)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"handoffs": ["nobody"]}, "not another perdure.Agent of this App"),
        ({"handoffs": ["a"]}, "not another"),
        ({"handoffs": [invoice]}, "pass perdure.Agent objects"),
        ({"handoffs": [Agent("b", "test", tools=[tool(invoice.function, name="transfer_to_a")])]}, "name is taken"),
    ],
)
def test_a_handoff_that_cannot_work_is_refused(options, why):
    with pytest.raises(InvalidInput, match=why):
        App([Agent("a", "test", **options)])


def listening(site):
    model = site.model(lambda request: f"answer {len(model.requests)}")
    site.serve(agents=[Agent("a", "openai-chat:scripted")])
    return model, lambda text, **options: site.client.submit("a", text, session="s", **{"debounce": 100} | options)


def test_a_burst_becomes_one_turn_once_it_is_quiet(both):
    model, say = listening(both)
    runs = []
    for text in ("one", "two", "three"):
        runs.append(say(text))
        both.skip(70)
    assert not model.requests
    both.skip(31)
    assert [run.result(30) for run in runs] == ["answer 1"] * 3
    assert [message.content for message in both.client.session("s").messages()] == ["one", "two", "three", "answer 1"]
    assert "".join(event.text for event in runs[2].events(children=True) if event.type == "text") == "answer 1"


def test_a_steady_stream_is_answered_within_five_times_its_debounce(memory):
    _, say = listening(memory)
    runs = []
    for number in range(7):
        runs.append(say(str(number)))
        memory.skip(90)
        if number == 5:
            assert [run.result(30) for run in runs] == ["answer 1"] * 6
    memory.skip(11)
    assert runs[-1].result(30) == "answer 2"


def test_a_burst_keeps_its_order_and_outlives_its_first_message(memory):
    _, say = listening(memory)
    first, second, third, plain, last = say("1"), say("2"), say("3"), say("4", debounce=None), say("5")
    assert first.withdraw()
    memory.skip(101)
    assert [run.result(30) for run in (second, third, plain, last)] == ["answer 1", "answer 1", "answer 2", "answer 3"]


def test_a_harness_gets_a_burst_as_one_prompt(memory):
    class Echo(Harness):
        async def run(self, turn):
            await turn.ctx.sleep("a while", 10)
            return turn.prompt

    memory.serve(agents=[Echo("echo")])
    runs = [memory.client.submit("echo", text, session="s", debounce=100) for text in "ab"]
    memory.skip(101)
    steering = memory.client.submit("echo", "c", session="s", busy="steer")
    memory.skip(11), memory.skip(11)
    assert [run.result(30) for run in (*runs, steering)] == ["a\nb", "a\nb", "c"]


@pytest.mark.parametrize("options", [{"session": None}, {"busy": "steer"}, {"delay": 0}, {"debounce": -1}])
def test_a_debounce_that_cannot_work_is_refused(memory, options):
    with pytest.raises(InvalidInput, match="debounce="):
        memory.client.submit("a", "hi", **{"session": "s", "debounce": 1} | options)


def test_the_budget_is_that_of_the_agent_that_was_addressed(memory):
    billing = Agent("billing", obedient("billing"), tools=[invoice], budget=Budget(steps=1))
    fronts = {"free": None, "front": Budget(steps=3)}
    memory.serve(agents=[Agent(name, obedient(name), handoffs=[billing], budget=fronts[name]) for name in fronts])
    free, run = (memory.client.submit(name, "transfer_to_billing" + " invoice" * 4) for name in fronts)
    assert free.result(30) == "billing"
    memory.reaches(run, "failed")
    run.retry()
    with pytest.raises(RunFailed, match="budget is spent"):
        run.result(30)


def test_a_paused_prompt_does_not_join_its_burst(memory):
    _, say = listening(memory)
    first, second = say("1"), say("2")
    second.pause()
    memory.skip(101)
    assert (first.result(30), second.status()) == ("answer 1", "waiting")
    second.resume()
    assert second.result(30) == "answer 2"
