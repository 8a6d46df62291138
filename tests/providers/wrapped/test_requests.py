"""A harness's responses that are cut, paused or broken, and what they cost."""

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai.models.fallback import FallbackModel

from perdure import Budget, Retry, RunFailed, Usage
from perdure.harnesses import Harness, PydanticAI, Response
from support.pictures import SMALL
from support.wires import Answer, HttpError, Stream, Tokens, WireServer, formats


class Plan(BaseModel):
    steps: list[str] = []


def server(site, wire, *script):
    return site.stack.enter_context(WireServer(wire, list(script)))


def serve(site, model, output_type=str, **options):
    agent = pydantic_ai.Agent(model, output_type=output_type)
    site.serve(agents=[PydanticAI("a", agent, retry=Retry(4, delay=0), **options)])


def test_a_session_goes_on_after_a_run_that_ended_at_a_paused_response(site):
    provider = server(site, "anthropic", Answer("Searching.", finish="pause_turn"), "Fresh.")
    serve(site, provider.model(), max_turns=1)
    with pytest.raises(RunFailed, match="max_turns"):
        site.client.submit("a", "First.", session="s").result(30)
    assert site.client.submit("a", "Second.", session="s").result(30) == "Fresh."
    assert [message["role"] for message in provider.requests[-1].body["messages"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("kind", ["tool", "function", "prompted", "text function"])
def test_a_typed_answer_that_was_cut_is_asked_for_again(site, kind):
    ran = []

    def send(steps: list[str]) -> Plan:
        ran.append(steps)
        return Plan(steps=steps)

    def read(text: str) -> Plan:
        return send(Plan.model_validate_json(text).steps)

    def answer(*steps, **ending):
        if kind in ("tool", "function"):
            return Answer(calls=[("final_result", {"steps": list(steps)})], **ending)
        return Answer(Plan(steps=steps).model_dump_json(), **ending)

    provider = server(site, "anthropic", answer("one", stop="max_tokens"), answer("one", "two"))
    types = {"tool": Plan, "function": send, "prompted": pydantic_ai.PromptedOutput(Plan)}
    serve(site, provider.model(), types.get(kind) or pydantic_ai.TextOutput(read))
    run = site.client.submit("a", "Go.")
    assert (run.result(30), run.info().incomplete, ["one"] in ran) == ({"steps": ["one", "two"]}, None, False)


@pytest.mark.parametrize("output_type", [str, [str, Plan]])
def test_a_text_that_was_cut_is_the_answer(site, output_type):
    serve(site, server(site, "anthropic", Answer("Half of", stop="max_tokens")).model(), output_type)
    run = site.client.submit("a", "Go.")
    assert (run.result(30), run.info().incomplete) == ("Half of", "cut")


@pytest.mark.parametrize("ending", [{"ending": "break"}, {"error": HttpError(529)}], ids=["break", "error"])
def test_the_tokens_of_a_broken_stream_are_counted(site, ending):
    broken = Answer("Half", cut=-2, tokens=Tokens(100_000, 50), **ending)
    serve(site, server(site, "anthropic", broken, Answer("Whole.", tokens=Tokens(10, 1))).model())
    run = site.client.submit("a", "Go.")
    assert (run.result(30), run.info().usage.input_tokens, run.info().usage.requests) == ("Whole.", 100_010, 2)


def test_a_price_goes_by_the_name_that_was_asked_for(site):
    events = formats.events("openai-chat", Answer("Ok.", tokens=Tokens(1_000_000, 0)), {"model": "gpt-4o-mini"}, 1)
    serve(site, server(site, "openai-chat", Stream(events)).model("my-deploy"), prices={"my-deploy": (100, 100)})
    run = site.client.submit("a", "Go.")
    assert (run.result(30), run.info().usage.cost) == ("Ok.", 100)


@pytest.mark.parametrize(("wire", "cut"), [("google", 1), ("bedrock", -2)])
def test_a_file_that_is_refused_inside_a_stream_is_left_out(site, wire, cut):
    provider = server(site, wire, Answer("Half ", cut=cut, error=HttpError(400, "could not read image")), "Whole.")
    serve(site, provider.model())
    for prompt in (["Look.", SMALL], "And now?"):
        run = site.client.submit("a", prompt, session="s")
        assert run.result(30) == "Whole."
    assert [b"the provider refused" in request.raw for request in provider.requests] == [False, True, True]


@pytest.mark.parametrize("bad", [Answer("Half", cut=-2), ""], ids=["cut", "empty"])
def test_a_fallback_model_goes_on_to_its_next_model(site, bad):
    first, second = server(site, "anthropic", bad), server(site, "openai-chat", "Fine.")
    serve(site, FallbackModel(first.model(), second.model()))
    assert (site.client.submit("a", "Go.").result(30), len(first.requests)) == ("Fine.", 1)


class Counting(Harness):
    async def run(self, turn):
        async def ask():
            usage = Usage(1_000_000, 0, cost=0.5 * (turn.prompt == "own"))
            return Response("Ok.", usage=usage, model=turn.prompt if turn.prompt == "b" else None)

        for _ in range(2):
            await turn.request(ask)


@pytest.mark.parametrize(
    ("prices", "prompt", "spent"),
    [
        ({"a": (3, 15)}, "any", (3, 0)),
        ({"a": (3, 15)}, "own", (0.5, 0)),
        ({"a": (3, 15), "b": (7, 7)}, "b", (7, 0)),
        ({}, "any", (0, 1)),
    ],
)
def test_a_custom_harnesss_tokens_count_against_a_limit_on_cost(site, prices, prompt, spent):
    site.serve(agents=[Counting("h", prices=prices, budget=Budget(cost=0.01))])
    run = site.client.submit("h", prompt)
    with pytest.raises(RunFailed):
        run.result(30)
    assert (run.info().usage.cost, run.info().usage.unpriced) == spent
