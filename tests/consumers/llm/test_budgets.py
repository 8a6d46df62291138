"""Usage, budgets and fallback models."""

import asyncio

import pytest

from apps import tasks
from perdure import Agent, Budget, Context, InvalidInput, Retry, RunFailed, Usage, tool
from perdure.testing import Fault, Reply
from support import eventually, ledger

MODEL, CLAUDE = "openai-chat:scripted", "anthropic:claude-sonnet-5-5"
PRICES = {"scripted": (1000, 2000)}  # so that a scripted request, of 10 and 5 tokens, costs 2 cents


def looping(request):
    return Reply(calls=[("note", {})])


def test_usage_counts_failed_attempts_and_children_for_each_step_run_and_session(both):
    helper = Agent("helper", MODEL, prices=PRICES)
    model = both.model(
        lambda r: Reply(calls=[("helper", {"prompt": "help"})]) if (r.prompt, r.turn) == ("go", 0) else "ok"
    )
    model.inject(Fault.cut())
    both.serve(
        agents=[Agent("a", CLAUDE, tools=[helper], retry=Retry(delay=0), prices={"claude-sonnet-5-5": (1000, 2000)})]
    )
    first, second = (both.client.submit("a", prompt, session="s") for prompt in ("go", "again"))
    second.result(30)
    assert first.usage() == Usage(input_tokens=40, output_tokens=15, cost=0.07, requests=4)
    assert [event.usage for event in second.events() if event.type == "model_replied"] == [Usage(10, 5, 0.02, 1)]
    assert both.client.session("s").usage() == Usage(50, 20, 0.09, 5)


def test_a_known_model_is_priced_with_no_help(memory):
    memory.model()
    memory.serve(agents=[Agent("known", CLAUDE), Agent("unknown", MODEL)])
    known, unknown = (memory.client.submit(name, "hi") for name in ("known", "unknown"))
    known.result(30), unknown.result(30)
    assert (known.usage().cost > 0, known.usage().unpriced, unknown.usage().unpriced) == (True, 0, 1)


@pytest.mark.parametrize(
    ("budget", "prices", "reason", "requests"),
    [
        (Budget(tokens=40), None, "45 of 40 tokens", 3),
        (Budget(cost=0.05), PRICES, r"\$0.0600 of \$0.0500", 3),
        (Budget(steps=5), None, "5 of 5 steps", 3),
        (Budget(cost=1), None, "no known price", 1),
    ],
)
def test_a_spent_budget_ends_the_run_with_its_reason_and_can_be_raised(both, budget, prices, reason, requests):
    model = both.model(looping)
    both.serve(agents=[Agent("a", MODEL, tools=[tasks.note], budget=budget, prices=prices)])
    run = both.client.submit("a", "loop")
    with pytest.raises(RunFailed, match=f"budget is spent.*{reason}"):
        run.result(30)
    assert (len(model.requests), ledger.count()) == (requests, requests - 1)
    model.script = lambda request: "ok"
    run.retry(budget=Budget(tokens=1000))
    assert run.result(30) == "ok"


def test_a_child_on_another_worker_that_overspends_stops_the_whole_tree(site):
    model = site.model(looping)
    site.worker(app="agents")

    @tool(replay="safe", queue="parents")
    async def parent(ctx: Context):
        await asyncio.gather(
            ctx.call("idle", "note", {"what": "idle", "gate": "never"}), ctx.call("spender", "chat", "loop")
        )

    site.serve(tasks=[parent], queues=["parents"])
    with pytest.raises(RunFailed, match="105 of 100 tokens"):
        site.client.enqueue("parent", budget=Budget(tokens=100)).result(30)
    assert (len(model.requests), site.client.pending()) == (7, [])
    assert {run.status for run in site.client.runs().runs} == {"failed"}


@pytest.mark.parametrize(("fault", "tries"), [(Fault.status(503), 3), (Fault.status(402), 1)])
def test_fallbacks_take_over_in_turn_and_then_the_step_parks(site, fault, tries):
    working = {"third"}
    model = site.model(lambda request: "ok" if request.body["model"] in working else fault)
    site.serve(
        agents=[Agent("a", MODEL, fallbacks=["openai-chat:second", "openai-chat:third"], retry=Retry(3, delay=0))]
    )
    assert site.client.submit("a", "hi").result(30) == "ok"
    assert [request.body["model"] for request in model.requests] == ["scripted"] * tries + ["second"] * tries + [
        "third"
    ]
    working.clear()
    run = site.client.submit("a", "hi")
    assert eventually(lambda: site.admin.parked([run.id]))[0].attempts == 3 * tries


@pytest.mark.parametrize("bad", [{"tokens": 0}, {"cost": "5"}, {"cost": float("nan")}, {"steps": 1.5}])
def test_a_bad_budget_is_refused(bad):
    with pytest.raises(InvalidInput, match="Budget's"):
        Budget(**bad)
