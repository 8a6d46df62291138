"""An unmodified Pydantic AI agent as a harness. The library's own suite runs under `make test-harnesses`."""

import json
import os
import signal

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset

from perdure import Agent, Context, InvalidInput, Limit, Retry, RunFailed, tool
from perdure.harnesses import PydanticAI
from perdure.testing import Fault, Reply, fake_model
from support import eventually, ledger
from support.harnesses import calling


class Plan(BaseModel):
    city: str


@pytest.mark.parametrize("on_uncertain", ["hold", "report"])
def test_after_a_crash_a_safe_tool_runs_again_and_another_is_uncertain(site, on_uncertain):
    model = site.model(calling([("search", {}), ("book", {"seat": "7A"})]))
    site.start("worker", "apps.planners:app", ON_UNCERTAIN=on_uncertain)
    run = site.client.submit("planner", "Go.")
    eventually(lambda: ledger.count() == 2)
    os.kill(ledger.entries()[0]["pid"], signal.SIGKILL)
    eventually(lambda: ledger.count("search") == 2)
    ledger.open_gate()
    if on_uncertain == "hold":
        (step,) = eventually(site.admin.uncertain)
        assert (step.kind, step.name, step.arguments) == ("tool", "book", {"seat": "7A"})
        site.cli("uncertain", "resolve", step.id, "--done", '"booked, says Ann"')
    found, booked = json.loads(run.result(30))
    assert (found, {"hold": "booked, says Ann", "report": "is uncertain"}[on_uncertain] in booked) == ("found", True)
    assert (ledger.count("book"), len(model.requests)) == (1, 2)


def test_its_prompts_deps_retries_and_output_type_are_its_own(site):
    calls = [("guess", {"n": 1}), ("guess", {"n": 2}), ("final_result", {"city": "Sneek"})]
    model = site.model(lambda request: Reply("Hm.", [calls[request.turn]]))

    def guess(ctx: RunContext[str], n: int) -> str:
        if n == 1:
            raise ModelRetry("Higher.")
        return f"Right, {ctx.deps}."

    agent = pydantic_ai.Agent(
        "openai-chat:scripted", system_prompt="Be brief.", output_type=Plan, toolsets=[FunctionToolset([guess])]
    )
    site.serve(agents=[PydanticAI("p", agent, deps=lambda ctx: ctx.principal)])
    site.client.session("s").append("Welcome.")
    for prompt in ("First.", "Second."):
        run = site.client.submit("p", prompt, session="s", principal="ann")
        assert run.result(30) == {"city": "Sneek"}
    sent = json.dumps(model.requests[-1].body["messages"])
    assert [sent.count(words) for words in ("Be brief.", "Welcome.", "First.", "Higher.", "Right, ann.")] == [
        1,
        1,
        1,
        2,
        2,
    ]
    assert (run.info().usage.requests, run.info().usage.input_tokens) == (3, 30)
    assert [event.type for event in run.events()].count("model_replied") == 3
    assert "Right, ann." in [message.content for message in site.client.session("s").messages()]
    assert "1.r2c1" in site.cli("show", run.id).out


@pytest.mark.slow
def test_its_approvals_and_perdures_tools_wait_with_no_worker(site):
    agent = pydantic_ai.Agent(fake_model(calling([("wipe", {"disk": "a"}), ("wipe", {"disk": "b"})], [("nap", {})])))

    @agent.tool_plain(requires_approval=True)
    def wipe(disk: str) -> str:
        ledger.write("wipe", disk=disk)
        return "wiped"

    @tool(replay="safe")
    async def nap(ctx: Context):
        return await ctx.wait_for("wake")

    site.serve(agents=[PydanticAI("p", agent, tools=[nap])], concurrency=1)
    run = site.client.submit("p", "Go.")
    for decide, disk in ((site.client.approve, "a"), (site.client.deny, "b")):
        (asked,) = eventually(
            lambda disk=disk: [each for each in site.client.approvals() if each.arguments == {"disk": disk}]
        )
        site.reaches(run, "waiting")
        decide(asked.id, by="ann")
    run.signal("wake", "rested")
    wiped, denied, rested = json.loads(run.result(30))
    assert (wiped, "denied by ann" in denied, rested, ledger.count("wipe")) == ("wiped", True, "rested", 1)


def test_a_call_is_asked_about_once_though_both_the_agent_and_the_harness_want_approval(site):
    agent = pydantic_ai.Agent(fake_model(calling([("wipe", {})], [("format", {})])))

    @agent.tool
    def wipe(ctx: RunContext) -> str:
        if not ctx.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        ledger.write("wipe")
        return "wiped"

    agent.tool_plain(name="format", requires_approval=True)(lambda: "formatted")
    site.serve(agents=[PydanticAI("p", agent, approve=["wipe", "format"])])
    run = site.client.submit("p", "Go.")
    for _ in range(2):
        site.client.approve(eventually(site.client.approvals)[0].id, by="ann")
    assert (run.result(30), ledger.count(), len(site.events(run, "asked"))) == ('["wiped", "formatted"]', 1, 2)


def test_a_cut_stream_is_asked_for_again_and_a_tools_error_fails_the_run_until_a_retry(site):
    model = site.model(calling([("flaky", {})]))
    model.inject(Fault.truncate(), Fault.status(503))
    agent = pydantic_ai.Agent("openai-chat:scripted")

    @agent.tool_plain
    def flaky() -> str:
        return {True: "mended"}[ledger.is_open()]

    site.serve(agents=[PydanticAI("p", agent, replay={"*": "safe"}, retry=Retry(delay=0.01))])
    run = site.client.submit("p", "Go.")
    with pytest.raises(RunFailed, match="KeyError"):
        run.result(30)
    ledger.open_gate()
    run.retry()
    assert (run.result(30), len(model.requests)) == ('["mended"]', 4)


def test_its_own_fallback_takes_over_and_is_taken_again_on_a_replay(site):
    script = calling([("nap", {})])
    model = site.model(lambda request: Fault.status(503) if request.body["model"] == "down" else script(request))

    @tool(replay="safe")
    async def nap(ctx: Context):
        await ctx.sleep("nap", 0.5)
        return "rested"

    agent = pydantic_ai.Agent("openai-chat:down", capabilities=[ModelFallback("openai-chat:up")])
    site.serve(agents=[PydanticAI("p", agent, tools=[nap])])
    assert site.client.submit("p", "Go.").result(30) == '["rested"]'
    assert [request.body["model"] for request in model.requests] == ["down", "up"] * 2


def test_it_can_be_another_agents_tool_with_a_model_that_does_not_stream(memory):
    helper = PydanticAI("helper", pydantic_ai.Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Helped.")]))))
    memory.serve(agents=[Agent("a", fake_model(calling([("helper", {"prompt": "Help."})])), tools=[helper])])
    assert memory.client.submit("a", "Go.").result(30) == '["Helped."]'


def test_a_bad_declaration_names_its_fix():
    class Own(ExternalToolset):
        pass

    for agent, options, said in (
        ("agent", {}, "pass a pydantic_ai.Agent"),
        (pydantic_ai.Agent("test"), {"replay": {"serch": "safe"}}, "no tool 'serch'"),
        (pydantic_ai.Agent("test"), {"replay": {"*": "always"}}, "'safe' or 'never'"),
        (pydantic_ai.Agent("test"), {"model": "x"}, "has no option 'model'"),
        (pydantic_ai.Agent("test", toolsets=[Own([])]), {}, "would be repeated"),
    ):
        with pytest.raises(InvalidInput, match=said):
            PydanticAI("p", agent, **options)


def test_a_models_rate_holds_its_requests_back_with_no_worker(site):
    model = site.model(calling([("note", {})]))
    agent = pydantic_ai.Agent("openai-chat:scripted", tools=[pydantic_ai.Tool(lambda: "noted", name="note")])
    site.serve(agents=[PydanticAI("p", agent)], model_limits={"scripted": Limit(rate=1, per=3600, concurrency=1)})
    run = site.client.submit("p", "Go.")
    assert ("the model scripted" in site.reaches(run, "waiting").waits_for, len(model.requests)) == (True, 1)
    site.skip_time(3601)
    assert run.result(30) == '["noted"]'


@pytest.mark.parametrize("capabilities", [[], [ModelFallback("openai-chat:spare")]], ids=["alone", "with a fallback"])
def test_a_refused_key_parks_it_with_nothing_undone(site, capabilities):
    script = calling([("pay", {})])
    site.model(lambda request: Fault.status(401) if request.turn and not ledger.is_open() else script(request))
    pay = tool(lambda: ledger.write("pay"), name="pay", compensate=lambda: ledger.write("undone"))
    agent = pydantic_ai.Agent("openai-chat:scripted", capabilities=capabilities)
    site.serve(agents=[PydanticAI("p", agent, tools=[pay])])
    run = site.client.submit("p", "Go.")
    assert "401" in site.reaches(run, "parked").waits_for
    ledger.open_gate()
    run.retry()
    run.result(30)
    assert ledger.order() == ["pay"]
