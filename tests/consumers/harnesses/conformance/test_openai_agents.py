"""An unmodified agent of the OpenAI Agents SDK as a harness, with the real library against a loopback model."""

import asyncio
import copy
import dataclasses
import datetime
import json
import os
import re
import signal
import sys
from typing import Any

import pytest
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from openai.types.responses import Response as ProviderResponse
from openai.types.responses import ResponseOutputMessage
from openai.types.responses.response_output_item import McpApprovalRequest
from pydantic import BaseModel

from apps import triage
from perdure import Budget, Context, Document, File, InvalidInput, Limit, Retry, RunFailed, tool
from perdure.consumers.harnesses.openai_agents import history
from perdure.harnesses import OpenAIAgents
from perdure.testing import Fault, Reply, drill
from support import eventually, ledger, pictures
from support.harnesses import calling
from support.openai_agents import Agent, agents
from support.processes import running
from support.programs import ROOT

QUICK = Retry(delay=0.01)
both_apis = pytest.mark.parametrize("api", ["responses", "chat"])


class Seat(BaseModel):
    name: str = ""


@tool(replay="safe")
async def nap(ctx: Context):
    """The harness is entered again from its top after it."""
    await ctx.sleep("nap", 0.3)
    return "rested"


def model_of(api):
    return "scripted" if api == "responses" else agents.OpenAIChatCompletionsModel("scripted", AsyncOpenAI())


def noting(name, result="done", **options):
    def function() -> str:
        ledger.write(name)
        if isinstance(result, Exception):
            raise result
        return result

    return agents.function_tool(function, name_override=name, **options)


def serve(site, agent, *, model_limits=None, **options):
    site.serve(agents=[OpenAIAgents("a", agent, **{"retry": QUICK} | options)], model_limits=model_limits or {})
    return lambda prompt="Go.", **more: site.client.submit("a", prompt, **{"session": "s"} | more)


def sent(request):
    return json.dumps(request.body.get("input") or request.body["messages"])


def decide(site, run, verdict, **arguments):
    (asked,) = eventually(lambda: [each for each in site.client.approvals() if each.arguments == arguments])
    site.reaches(run, "waiting")
    verdict(asked.id, by="ann")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("agent", ["desk", *["triage"] * ("LONG_DRILL" in os.environ)])
def test_it_passes_the_drill(site, agent):
    """`triage` has a guardrail, a handoff and a subagent too, and takes over twice as long."""
    site.model(triage.script)
    effects = ["handed", "refund"] if agent == "triage" else ["refund"]

    def check(answer):
        return (answer, ledger.order()) == ("refunded 5", effects)

    def reset():
        (site.folder / "ledger").unlink(missing_ok=True)

    windows = drill("apps.triage:app", agent, "Refund me.", check=check, reset=reset).windows
    # How often the harness itself is entered depends on whether a wait ends before it suspends.
    assert {window.step for window in windows if "not reached" in window.killed} <= {"1 harness"}
    assert (sum(window.check != "passed" for window in windows) <= 4 * len(effects), len(windows) > 20) == (True, True)


def test_after_a_crash_a_safe_tool_runs_again_and_another_is_uncertain(site):
    model = site.model(calling([("lookup", {}), ("refund", {"cents": 5})]))
    site.start("worker", "apps.triage:app", GATE="go")
    run = site.client.submit("desk", "Go.")
    eventually(lambda: ledger.count() == 2, timeout=90)
    os.kill(ledger.entries()[0]["pid"], signal.SIGKILL)
    eventually(lambda: ledger.count("lookup") == 2)
    ledger.open_gate()
    (step,) = eventually(site.admin.uncertain)
    assert (step.kind, step.name, step.arguments) == ("tool", "refund", {"cents": 5})
    site.cli("uncertain", "resolve", step.id, "--done", '"paid, says Ann"')
    assert json.loads(run.result(30)) == ["found", "paid, says Ann"]
    assert (ledger.count("refund"), len(model.requests)) == (1, 2)


def test_an_exception_is_text_only_where_the_call_cannot_have_acted(site):
    @agents.function_tool(timeout=0.05)
    async def slow(seconds: int) -> str:
        await asyncio.sleep(seconds)

    names = ("pay", "read", "gone")
    site.model(calling([*((name, {}) for name in names), ("slow", {"seconds": "many"}), ("slow", {"seconds": 60})]))
    read = noting("read", KeyError("k"), failure_error_function=lambda _, error: f"Failed: {error!r}")
    agent = Agent("a", model="scripted", tools=[noting("pay", KeyError("k")), read, slow])
    run = serve(site, agent, replay={"read": "safe"}, on_uncertain="report")()
    paid, read, gone, invalid, late = json.loads(run.result(30))
    assert ("is uncertain" in paid, "is uncertain" in late, read) == (True, True, "Failed: KeyError('k')")
    assert (invalid, "There is no tool named 'gone'" in gone) == ("An error occurred while running the tool.", True)
    assert [each.is_error for each in site.client.session("s").messages() if each.role == "tool"] == [True] * 5


def test_a_safe_tool_with_no_failure_function_fails_the_run_until_a_retry(site):
    model = site.model(calling([("flaky", {})]))
    flaky = agents.function_tool(
        lambda: {True: "mended"}[ledger.is_open()], name_override="flaky", failure_error_function=None
    )
    run = serve(site, Agent("a", model="scripted", tools=[flaky]), replay={"*": "safe"})()
    with pytest.raises(RunFailed, match="KeyError"):
        run.result(30)
    ledger.open_gate()
    run.retry()
    assert (run.result(30), len(model.requests)) == ('["mended"]', 2)


@both_apis
def test_its_context_types_usage_and_live_text_survive_a_replay(site, api):
    replies = [Reply("Hm.", [("pick", {})], thinking="Well."), Reply(calls=[("nap", {})]), '{"name": "7A"}']
    model = site.model(replies)

    @agents.function_tool
    def pick(context: agents.RunContextWrapper[str]) -> Seat:
        ledger.write("pick")
        return Seat(name=context.context)

    agent = Agent("a", instructions="Be brief.", model=model_of(api), tools=[pick], output_type=Seat)
    before = [copy.copy(vars(each)) for each in (agent, pick)]
    options = {"context": lambda ctx: ctx.principal, "tools": [nap], "prices": {"scripted": (1000, 2000)}}
    run = serve(site, agent, **options)(principal="ann")
    assert (run.result(30), ledger.count(), len(model.requests)) == ({"name": "7A"}, 1, 3)
    assert model.requests[2].results == ("name='ann'", "rested")
    assert sent(model.requests[2]).startswith(sent(model.requests[1])[:-1])
    usage, replied = run.usage(), [event for event in run.events() if event.type == "model_replied"]
    assert (usage.requests, usage.input_tokens, usage.cost, replied[0].text) == (3, 30, pytest.approx(0.06), "Hm.")
    assert before == [vars(agent), vars(pick)]


def test_the_model_gets_a_result_in_the_words_that_it_gets_without_perdure(site):
    class Row:
        def __str__(self):
            return "Order 7: shipped"

    @dataclasses.dataclass(frozen=True)
    class Trip:
        when: Any

    class Ticket(BaseModel):
        when: Any

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            heard[tool.name] = result

    def returning(name, value, declared=None):
        def function():
            return value

        function.__annotations__ = {"return": declared} if declared else {}
        return agents.function_tool(function, name_override=name)

    day, lookalike = datetime.date(2027, 1, 1), {"openai_agents": {"value": 1, "text": "one"}}
    values = {"row": Row(), "trip": Trip(1), "seat": Seat(), "dict": {1: day}, "list": [Seat(), (1,)], "none": None}
    values |= {"plain": {"a": [1.5, True]}, "lookalike": lookalike}
    typed = {"typed_trip": Trip(day), "typed_ticket": Ticket(when=day)}
    tools = [returning(*each) for each in values.items()] + [returning(n, v, type(v)) for n, v in typed.items()]
    model, heard = site.model(calling([(each.name, {}) for each in tools], [("ask", {})])), {}
    agent = Agent("a", model="scripted", tools=[*tools, noting("ask", needs_approval=True)])
    run = serve(site, agent, run_options={"hooks": Hooks()})()
    decide(site, run, site.client.approve)
    words = [str(each) for each in (values | typed).values()]
    assert (json.loads(run.result(30)), list(model.requests[1].results)) == ([*words, "done"], words)
    assert (heard["seat"], heard["typed_trip"].when, heard["typed_ticket"].when) == ({"name": ""}, str(day), str(day))
    assert [each.content for each in site.client.session("s").messages() if each.role == "tool"][:5] == words[:5]


@both_apis
def test_text_is_live_and_perdure_alone_retries(site, api):
    model = site.model([Reply("Hello there.", delay=0.1)])
    model.inject(Fault.status(503), Fault.status(429, retry_after=0.01), Fault.truncate(), Fault.cut(), Fault.stall())
    settings = agents.ModelSettings(timeout=0.01, retry={"max_retries": 5})
    run = serve(site, Agent("a", model=model_of(api), model_settings=settings), retry=Retry(9, delay=0.01))()
    eventually(lambda: len(model.requests) == 5)
    eventually(lambda: [each.text for each in run.events(follow=False) if each.type == "text"][-1:] == ["Hello "])
    assert ([each.type for each in run.events(follow=False)].count("reset"), len(model.requests)) == (4, 5)
    run.cancel()
    assert site.client.submit("a", "Go.").result(30) == "Hello there."


@both_apis
def test_responses_are_judged(site, api):
    def script(request):
        cut = Reply("Half", [("act", {})], stop="max_tokens")
        return {
            "call": [cut, json.dumps(request.results)][min(request.turn, 1)],
            "cut": Reply("Half", stop="max_tokens"),
            "refuse": Reply("No", stop="refusal"),
            "mute": Reply(calls=[("act", {})] * (request.turn == 0)),
            "key": Fault.status(401),
        }[request.prompt]

    model = site.model(script)
    submit = serve(site, Agent("a", model=model_of(api), tools=[noting("act")]))
    assert ("was not run" in submit("call").result(30), ledger.count()) == (True, 0)
    assert ((run := submit("cut")).result(30), run.info().incomplete) == ("Half", "cut")
    assert ((run := submit("mute")).result(30), run.info().incomplete, ledger.count()) == ("", "empty", 1)
    with pytest.raises(RunFailed, match="content filter"):
        submit("refuse").result(30)
    assert "[No answer.]" in sent(model.requests[-1])
    with pytest.raises(RunFailed, match="401"):
        submit("key").result(30)


def test_a_conversation_that_is_too_long_fails_each_run_until_a_reset(site):
    too_long = Fault.status(400, "prompt is too long: 300000 tokens > 200000 maximum")
    site.model(lambda request: too_long if "Huge" in sent(request) else "Huge.")
    submit = serve(site, Agent("a", model="scripted"))
    for prompt in ("Huge.", "Go."):
        with pytest.raises(RunFailed, match="the conversation is too long for the model"):
            submit(prompt).result(30)
        if prompt == "Go.":
            site.client.session("s").reset()
        assert submit().result(30) == "Huge."


def test_half_of_a_typed_answer_is_not_taken(site):
    half = Reply('{"name": "7"}', stop="max_tokens")
    site.model(lambda request: '{"name": "7A"}' if "shorter" in request.prompt else half)
    assert serve(site, Agent("a", model="scripted", output_type=Seat))().result(30) == {"name": "7A"}


def test_a_response_that_the_library_would_reject_is_asked_for_again(site):
    model = site.model([Reply(calls=[("act", {})]), "not json"])
    run = serve(site, Agent("a", model="scripted", tools=[noting("act")], output_type=Seat))()
    with pytest.raises(RunFailed, match="no usable response came in 3 tries, the last: Invalid JSON"):
        run.result(30)
    model.script = [Reply(calls=[("act", {})]), '{"name": "7A"}']
    run.retry()
    assert (run.result(30), ledger.count(), run.usage().requests) == ({"name": "7A"}, 1, 5)


def test_a_reused_id_a_call_of_no_known_kind_and_a_refusal_are_not_stored(site):
    def call(id, name):
        return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}"}

    def message(**part):
        return {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}

    class Erring(agents.Model):
        async def get_response(self, *args, **kwargs):
            output = ProviderResponse.model_construct(output=[outputs.pop(0)]).output
            return agents.ModelResponse(output, agents.Usage(), None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    shell = {"type": "shell_call", "id": "s", "call_id": "2", "action": {"commands": []}, "status": "completed"}
    outputs = [call("1", "act"), call("1", "other"), shell, message(type="refusal", refusal="No.")]
    outputs.append(message(type="output_text", text="Fine.", annotations=[]))
    run = serve(site, Agent("a", model=Erring(), tools=[noting("act"), noting("other")]))()
    for why in ("without a shell tool", "the model refused: No"):
        with pytest.raises(RunFailed, match=why):
            run.result(30)
        run.retry()
    assert (run.result(30), ledger.order()) == ("Fine.", ["act"])


def test_an_invalid_answer_still_goes_to_the_agents_own_handlers(site):
    model = site.model(lambda request: calling([("ask", {"input": "b"})] if request.prompt == "Go." else [])(request))
    ask = Agent("b", model="b", output_type=Seat).as_tool("ask", "Ask.", failure_error_function=lambda *_: "Bad.")
    options = {"error_handlers": {"invalid_final_output": lambda _: Seat(name="any")}}
    run = serve(site, Agent("a", model="a", tools=[ask], output_type=Seat), run_options=options)()
    assert (run.result(30), [each.results for each in model.requests]) == ({"name": "any"}, [(), (), ("Bad.",)])


def test_approvals_wait_with_no_worker_and_are_asked_for_once(site):
    async def is_large(context, arguments, id):
        return arguments["cents"] > 10

    @agents.function_tool(needs_approval=is_large)
    def pay(cents: int) -> str:
        ledger.write("pay", cents=cents)
        return "paid"

    site.model(calling([("pay", {"cents": cents}) for cents in (1, 20, 30)], [("wipe", {})]))
    run = serve(site, Agent("a", model="scripted", tools=[pay, noting("wipe")]), approve=["wipe"])()
    decide(site, run, site.client.approve, cents=20)
    decide(site, run, site.client.deny, cents=30)
    decide(site, run, site.client.approve)
    small, large, denied, wiped = json.loads(run.result(30))
    assert (small, large, "denied by ann" in denied, wiped) == ("paid", "paid", True, "done")
    assert ([each["cents"] for each in ledger.entries("pay")], len(site.events(run, "asked"))) == ([1, 20], 3)


def test_handoffs_go_round_keep_their_callbacks_and_filters_and_last_into_the_next_turn(site):
    def script(request):
        there, back = ("transfer_to_billing", {"name": "7A"}), ("transfer_to_front", {})
        steps = [("transfer_to_billing", {"name": 7}), there, back, there, ("nap", {})]
        return Reply(calls=[steps[len(model.requests) - 1]]) if len(model.requests) <= 5 else request.body["model"]

    def forget(data):
        return data.clone(input_history="Filtered.")

    @agents.input_guardrail
    def polite(context, agent, input):
        return agents.GuardrailFunctionOutput(None, "Oi" in json.dumps(input))

    model, billing = site.model(script), Agent("billing", model="billing")
    options = {"input_type": Seat, "input_filter": forget, "failure_error_function": lambda *_: "Bad seat."}
    to_billing = agents.handoff(billing, on_handoff=lambda _, seat: ledger.write(seat.name), **options)
    billing.handoffs = [front := Agent("front", model="front", handoffs=[to_billing], input_guardrails=[polite])]
    submit, session = serve(site, front, tools=[nap]), site.client.session("s")
    assert (submit("Secret.").result(30), ledger.order()) == ("billing", ["7A", "7A"])
    assert [each.body["model"][0] for each in model.requests] == [*"ffbfbb"]
    assert (model.requests[1].results, submit().result(30)) == (("Bad seat.",), "billing")
    assert ("Secret." in sent(model.requests[-1]), "Filtered." in sent(model.requests[-1])) == (False, True)
    with pytest.raises(RunFailed, match="input guardrail 'polite' stopped the run"):
        submit("Oi").result(30)
    session.reset()
    assert submit().result(30) == "front"


def test_an_uncertain_call_of_a_subagent_is_held_and_not_told_to_any_model(site):
    model = site.model(
        lambda request: calling([({"boss": "ask"}.get(request.body["model"], "pay"), {"input": "a"})])(request)
    )
    pay = agents.FunctionTool("pay", "", {"type": "object"}, lambda *_: {}[0], strict_json_schema=False)
    ask = Agent("clerk", model="clerk", tools=[pay]).as_tool("ask", "Ask.")
    run = serve(site, Agent("boss", model="boss", tools=[ask]))()
    (step,) = eventually(site.admin.uncertain)
    assert (step.kind, step.name, step.arguments, len(model.requests)) == ("tool", "pay", {"input": "a"}, 2)
    site.admin.resolve(step.id, "done", "paid")
    assert (json.loads(run.result(30)), len(model.requests)) == (['["paid"]'], 4)


def test_a_subagent_has_steps_of_its_own_and_may_wait(site):
    def script(request):
        if request.body["model"] == "boss":
            return calling([("ask", {"input": "a"}), ("ask", {"input": "b"})], [("nap", {})])(request)
        return Reply(calls=[("pay", {"to": request.prompt})]) if not request.turn else request.results[0]

    @agents.function_tool(needs_approval=True)
    def pay(to: str) -> str:
        ledger.write(to)
        return f"paid {to}"

    model, heard = site.model(script), []
    ask = Agent("clerk", model="clerk", tools=[pay]).as_tool("ask", "Ask.", on_stream=heard.append)
    run = serve(site, Agent("boss", model="boss", tools=[ask]), tools=[nap])()
    decide(site, run, site.client.approve, to="b")
    decide(site, run, site.client.approve, to="a")
    assert (json.loads(run.result(30)), sorted(ledger.order())) == (["paid a", "paid b", "rested"], ["a", "b"])
    assert (len(model.requests), run.usage().requests, bool(heard)) == (7, 7, True)


def test_no_call_begins_before_a_parallel_guardrail_has_passed_and_its_verdict_is_kept(site):
    def script(request):
        if request.body["model"] == "judge":
            return "bad" if "Steal" in sent(request) else "fine"
        return calling([("act", {})], [("nap", {})])(request)

    @agents.input_guardrail
    async def lawful(context, agent, input):
        verdict = await agents.Runner.run(Agent("judge", model="judge"), input)
        await ledger.await_gate()
        ledger.write("judged")
        return agents.GuardrailFunctionOutput({"is": verdict.final_output}, verdict.final_output == "bad")

    model = site.model(script)
    submit = serve(site, Agent("a", model="scripted", tools=[noting("act")], input_guardrails=[lawful]), tools=[nap])
    run = submit("Steal.")
    eventually(lambda: run.usage().requests == 2)
    ledger.open_gate()
    with pytest.raises(RunFailed, match=r"input guardrail 'lawful' stopped the run: .*bad"):
        run.result(30)
    assert json.loads(submit().result(30)) == ["done", "rested"]
    assert (ledger.order(), len(model.requests)) == (["judged", "judged", "act"], 6)


def test_what_a_tool_or_output_guardrail_stops_reaches_no_later_request(site):
    @agents.tool_input_guardrail
    def closed(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Closed.")

    @agents.tool_output_guardrail
    def leak(data):
        return agents.ToolGuardrailFunctionOutput.raise_exception("a key")

    @agents.output_guardrail
    def rude(context, agent, output):
        return agents.GuardrailFunctionOutput(None, output == "Rude words.")

    @agents.function_tool
    async def slow() -> str:
        await ledger.await_gate()
        return "slow result"

    calls = [("shut", {}), ("read", {}), ("slow", {})]
    model = site.model(lambda request: {"1": Reply(calls=calls), "2": "Rude words.", "3": "Fine."}[request.prompt])
    tools = [noting("shut", tool_input_guardrails=[closed]), noting("read", "sk-key", tool_output_guardrails=[leak])]
    submit = serve(site, Agent("a", model="scripted", tools=[*tools, slow], output_guardrails=[rude]))
    run = submit("1")
    eventually(lambda: len(site.events(run, "marker")) == 5)
    ledger.open_gate()
    with pytest.raises(RunFailed, match="tool output guardrail 'leak' stopped the run: a key"):
        run.result(30)
    with pytest.raises(RunFailed, match="output guardrail 'rude' stopped the run"):
        submit("2").result(30)
    assert (submit("3").result(30), ledger.order()) == ("Fine.", ["read"])
    words = ("Closed.", "slow result", "withheld", "sk-key", "Rude")
    assert [each in sent(model.requests[-1]) for each in words] == [True, True, True, False, False]


@both_apis
def test_a_session_has_its_turns_appended_messages_forks_and_resets(site, api):
    model = site.model(calling([("act", {})]))
    submit, session = serve(site, Agent("a", model=model_of(api), tools=[noting("act")])), site.client.session("s")

    def words_sent(prompt, session):
        submit(prompt, session=session).result(30)
        return re.findall(r"\w+!", sent(model.requests[-1]))

    session.append("Welcome!")
    assert words_sent("One!", "s") == ["Welcome!", "One!"]
    session.fork("f")
    session.append("Aside!", role="user")
    assert words_sent("Two!", "s") == ["Welcome!", "One!", "Aside!", "Two!"]
    assert words_sent("Other!", "f") == ["Welcome!", "One!", "Other!"]
    session.reset()
    assert words_sent("Three!", "s") == ["Three!"]


def test_files_go_in_prompts_and_results(site):
    url, paper = f"data:image/png;base64,{pictures.encoded(pictures.LARGE)}", File(b"%PDF", "application/pdf", "a.pdf")
    link = agents.ToolOutputImage(image_url="http://127.0.0.1/chart.png")
    tools = [noting("draw", agents.ToolOutputImage(image_url=url)), noting("print", ["Here.", paper])]
    model = site.model(calling([("draw", {}), ("print", {}), ("link", {}), ("snap", {})], [("nap", {})]))
    snap = tool(lambda: pictures.SMALL, name="snap")
    submit = serve(site, Agent("a", model="scripted", tools=[*tools, noting("link", link)]), tools=[nap, snap])
    submit(["Look.", pictures.SMALL, File(b"a,b", "text/csv", "t.csv")]).result(30)
    last = sent(model.requests[-1])
    parts = (url, pictures.encoded(pictures.SMALL), "application/pdf;base64,JVBERg==", link.image_url, "a,b")
    assert [last.count(part) for part in parts] == [1, 2, 1, 1, 1]
    results = [each.files for each in site.client.session("s").messages() if each.role == "tool"]
    assert (results[0][0].data, results[1]) == (pictures.LARGE.data, (paper,))


def test_the_oldest_files_give_way_once_the_history_is_too_large(site, monkeypatch):
    monkeypatch.setattr(history, "MOST_FILE_BYTES", 2 * len(pictures.LARGE.data))
    monkeypatch.setattr(history, "KEPT_FILE_BYTES", 2 * len(pictures.LARGE.data))
    model, submit = site.model(), serve(site, Agent("a", model="scripted"))
    for prompt in (["One.", pictures.LARGE], ["Two.", pictures.LARGE], "Three."):
        submit(prompt).result(30)
    last = sent(model.requests[-1])
    assert last.index("A file is not shown") < last.index("Two.") < last.index(pictures.encoded(pictures.LARGE))


def test_its_run_options_and_its_way_to_stop_at_a_tool_are_its_own(site):
    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ledger.write(f"{agent.name} {tool.name} {result}")

    model = site.model(calling([("act", {})]))
    agent = Agent("a", model="unused", tools=[noting("act")], tool_use_behavior="stop_on_first_tool")
    config = agents.RunConfig(model="chosen")
    before = dict(vars(config))
    assert serve(site, agent, run_options={"run_config": config, "hooks": Hooks()})().result(30) == "done"
    assert (ledger.order(), [each.body["model"] for each in model.requests]) == (["act", "a act done"], ["chosen"])
    assert vars(config) == before


def test_its_mcp_server_is_connected_for_it_and_its_calls_are_steps(site):
    command = [sys.executable, "-m", "apps.mcp_tools"]
    parameters = {"command": command[0], "args": command[1:], "env": dict(os.environ)}
    server = MCPServerStdio(parameters, require_approval={"add": "always"}, client_session_timeout_seconds=90)
    site.model(calling([("add", {"a": 1, "b": 2})], [("die_once", {})]))
    run = serve(site, Agent("a", model="scripted", mcp_servers=[server]))()
    eventually(site.client.approvals, timeout=90)
    decide(site, run, site.client.approve, tool="add", arguments={"a": 1, "b": 2})
    (step,) = eventually(site.admin.uncertain, timeout=90)
    site.cli("uncertain", "resolve", step.id, "--done", '"it acted"')
    assert (json.loads(run.result(90)), ledger.count("called")) == (["3", "it acted"], 1)
    eventually(lambda: server.session is None and not running(command))


def test_a_server_that_cannot_be_reached_is_tried_again_and_named(site):
    site.model()
    server = MCPServerStdio({"command": str(site.folder / "missing")}, name="shop")
    run = serve(site, Agent("a", model="scripted", mcp_servers=[server]), retry=Retry(2, delay=0.01))()
    assert "the MCP server 'shop' could not be reached" in site.reaches(run, "parked").waits_for


def test_a_hosted_servers_request_for_approval_goes_to_a_person_with_a_model_that_does_not_stream(site):
    class Hosting(agents.Model):
        async def get_response(self, system_instructions, input, *args, **kwargs):
            ledger.write("request")
            asking = {"id": "r1", "name": "push", "server_label": "git", "arguments": "{}"}
            content = [{"type": "output_text", "text": str(input[-1].get("approve")), "annotations": []}]
            said = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=content)
            output = [McpApprovalRequest(type="mcp_approval_request", **asking) if len(input) == 1 else said]
            return agents.ModelResponse(output, agents.Usage(1, 3), None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    hosted = agents.HostedMCPTool({"type": "mcp", "server_label": "git", "server_url": "http://127.0.0.1"})
    run = serve(site, Agent("a", model=Hosting(), tools=[hosted, agents.WebSearchTool()]))()
    decide(site, run, site.client.deny, tool="push", arguments={})
    assert (run.result(30), ledger.count(), run.usage().input_tokens) == ("False", 2, 6)


def test_a_document_as_its_context_keeps_what_its_tools_change(site):
    @agents.function_tool
    def move(context: agents.RunContextWrapper[Seat]) -> None:
        context.context.name += "7A"

    model, seat = site.model(calling([("move", {})], [("nap", {})])), Document("seat", Seat)
    agent = Agent("a", instructions=lambda context, _: f"In {context.context.name}.", model="scripted", tools=[move])
    serve(site, agent, docs=[seat], context=lambda ctx: ctx.doc(seat), tools=[nap])().result(30)
    assert [each.body["instructions"] for each in model.requests] == ["In .", "In 7A.", "In 7A."]
    assert site.client.session("s").doc("seat") == {"name": "7A"}


@pytest.mark.parametrize("is_subagent", [False, True])
def test_a_response_is_replayed_with_what_was_enabled_when_it_was_made(site, is_subagent):
    def before(*_):
        return not ledger.is_open()

    def script(request):
        if request.body["model"] == "boss":
            return request.results[0] if request.turn else Reply(calls=[("ask", {"input": "Go."})])
        return calling([("transfer_to_billing", {})], [("refund", {})])(request)

    model = site.model(script)
    refunds = [
        noting("refund", "new", is_enabled=lambda *_: ledger.is_open()),
        noting("refund", "old", is_enabled=before, needs_approval=True),
    ]
    billing = Agent("billing", model="billing", tools=[*refunds, noting("early", is_enabled=before)])
    front = Agent("front", model="front", handoffs=[agents.handoff(billing, is_enabled=before)])
    boss = Agent("boss", model="boss", tools=[front.as_tool("ask", "Ask.", on_stream=lambda _: None)])
    run = serve(site, boss if is_subagent else front)()
    eventually(site.client.approvals)
    site.reaches(run, "waiting")
    ledger.open_gate()
    decide(site, run, site.client.approve)
    assert (json.loads(run.result(30))[-1], ledger.order()) == ("old", ["refund"])
    last = model.requests[-1 - is_subagent].body
    assert (last["model"], [each["name"] for each in last["tools"]]) == ("billing", ["refund"])


def test_a_call_keeps_its_result_when_a_deploy_takes_its_tool_away(site):
    site.model(calling([("old", {})], [("ask", {})]))
    ask = noting("ask", needs_approval=True)
    with site.serve(agents=[OpenAIAgents("a", Agent("a", model="scripted", tools=[noting("old", "kept"), ask]))]):
        run = site.client.submit("a", "Go.")
        eventually(site.client.approvals)
        site.reaches(run, "waiting")
    serve(site, Agent("a", model="scripted", tools=[ask]))
    decide(site, run, site.client.approve)
    assert (json.loads(run.result(30)), ledger.order()) == (["kept", "done"], ["old", "ask"])


def test_budgets_model_limits_and_max_turns_hold(site):
    model = site.model(lambda _: Reply(calls=[("act", {})]))
    limits = {"openai:scripted": Limit(rate=2, per=3600)}
    submit = serve(site, Agent("a", model="scripted", tools=[noting("act")]), max_turns=2, model_limits=limits)
    with pytest.raises(RunFailed, match="budget"):
        submit(budget=Budget(tokens=5)).result(30)
    run = submit()
    assert ("the model openai:scripted" in site.reaches(run, "waiting").waits_for, len(model.requests)) == (True, 2)
    site.skip_time(3601)
    with pytest.raises(RunFailed, match="max_turns=2"):
        run.result(30)


def test_the_library_is_as_it_was_outside_a_harness_and_inside_an_own_call(site):
    class Plain(agents.Model):
        async def get_response(self, *args, **kwargs):
            content = [{"type": "output_text", "text": "plain", "annotations": []}]
            said = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=content)
            return agents.ModelResponse([said], agents.Usage(), None)

        stream_response = None

    @agents.function_tool
    async def consult() -> str:
        return (await agents.Runner.run(Agent("b", model=Plain()), "Hi.")).final_output

    site.model(calling([("consult", {})]))
    run = serve(site, Agent("a", model="scripted", tools=[consult]))()
    assert (run.result(30), run.usage().requests) == ('["plain"]', 2)
    assert asyncio.run(agents.Runner.run(Agent("b", model=Plain()), "Hi.")).final_output == "plain"


def test_a_bad_declaration_names_its_fix():
    plain = Agent("a", tools=[noting("nap")])
    for agent, options, said in (
        ("agent", {}, "pass an agents.Agent"),
        (plain, {"approve": ["serch"]}, "no tool 'serch'. It has: nap"),
        (plain, {"tools": [nap]}, "two tools named nap"),
        (plain, {"context": {}}, "pass a function"),
        (plain, {"run_options": {"session": None}}, "perdure keeps the conversation"),
        (Agent("a", handoffs=[Agent("b", tools=[agents.LocalShellTool(print)])]), {}, "Use a function tool"),
    ):
        with pytest.raises(InvalidInput, match=said):
            OpenAIAgents("a", agent, **options)


def test_without_the_library_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents", None)
    monkeypatch.delitem(sys.modules, "perdure.consumers.harnesses.openai_agents.graph")
    with pytest.raises(InvalidInput, match="'openai-agents' extra"):
        OpenAIAgents("a", None)


def test_the_example_in_the_docs_answers(site):
    site.model(calling([("lookup", {"order": "7"})]))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/openai-agents.md").read_text(), re.DOTALL)
    exec(example, scope := {})
    site.serve(agents=[scope["harness"]])
    assert "shipped" in site.client.submit("triage", "Where is order 7?").result(30)
