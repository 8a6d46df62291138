"""One judgement of a response, whichever kind of agent asked for it."""

import re
import urllib.error
from pathlib import Path

import botocore.exceptions
import httpx2
import openai
import pydantic_ai
import pytest
from pydantic import BaseModel

from apps import tasks
from perdure import Agent, Hooks, Retry, RunFailed, ToolCall, tool
from perdure.consumers.llm import judgement, model_errors
from perdure.harnesses import ContextExceeded, Harness, PydanticAI, Response
from perdure.state.model.exchanges import parse_arguments
from support import ledger
from support.wires import Answer, HttpError, WireServer

PAY = ("pay", {})
QUICK = Retry(delay=0.001)
LLAMA_CPP = HttpError(400, "the request exceeds the available context size", "exceed_context_size_error")


class Own(Harness):
    """A loop on OpenAI's own client, as a user would write it."""

    url = None

    async def run(self, turn):
        async def ask():
            text, calls, reason = "", {}, None
            async with openai.AsyncOpenAI(base_url=self.url, api_key="dummy", max_retries=0) as client:
                async for chunk in await client.chat.completions.create(model="m", messages=[], stream=True):
                    for choice in chunk.choices:
                        text, reason = text + (choice.delta.content or ""), choice.finish_reason
                        for call in choice.delta.tool_calls or ():
                            calls.setdefault(call.index, [call.id, call.function.name, ""])[2] += (
                                call.function.arguments
                            )
            made = [ToolCall(id, name, parse_arguments(arguments)) for id, name, arguments in calls.values()]
            return Response(text, made, finish_reason=reason)

        while True:
            try:
                response = await turn.request(ask)
            except ContextExceeded:
                if turn.prompt != "you may shorten":
                    raise
                continue
            if not response.calls:
                return response.text.strip()
            for call in response.calls:
                await turn.call(call)


@pytest.fixture
def provider(site):
    return site.stack.enter_context(WireServer("openai-chat"))


@pytest.fixture(params=["Agent", "PydanticAI", "Harness"])
def start(request, site, provider):
    def start(*script, prompt="go", pay=tasks.pay, retry=QUICK):
        provider.play(script)
        options = {"tools": [pay], "retry": retry}
        if request.param == "Agent":
            agent = Agent("a", provider.model(), **options)
        elif request.param == "PydanticAI":
            agent = PydanticAI("a", pydantic_ai.Agent(provider.model()), **options)
        else:
            agent = Own("a", **options)
            agent.url = provider.url
        site.serve(agents=[agent])
        return site.client.submit("a", prompt, session="s")

    return start


def replies(run):
    return [(event.text, event.incomplete) for event in run.events() if event.type == "model_replied"]


def test_what_may_pass_is_retried_and_runs_no_tool(start, provider):
    broken = [Answer("Half", [PAY], finish=reason) for reason in ("", "error", "abort", "insufficient_system_resource")]
    errors = map(HttpError, (424, 498, 500, 503, 529))
    run = start(*broken, *errors, Answer("Half", [PAY], finish="novel"), "Whole.", retry=Retry(10, delay=0))
    assert (run.result(30), run.info().incomplete) == ("Whole.", None)
    assert (ledger.count(), len(provider.requests), replies(run)) == (0, 11, [("Whole.", None)])


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        (Answer("Half", [PAY], finish="novel"), "3 tries.*unknown reason, 'novel'.*require_finish_reason", 3),
        (Answer(" \n", thinking="Hm."), "3 tries.*was empty", 3),
        (Answer(thinking="Hm.", finish="length"), "3 tries.*token limit.*max_tokens", 3),
        (Answer("Half", [PAY, PAY], finish="length"), "3 responses in a row.*token limit.*max_tokens", 3),
        (Answer("Half", [PAY], finish="content_filter"), "refused.*content_filter", 1),
    ],
    ids=["unknown", "empty", "only thinking", "cut calls", "refused"],
)
def test_tries_that_cannot_help_are_few_and_the_session_goes_on(site, start, provider, answer, cause, requests):
    run = start(answer)
    with pytest.raises(RunFailed, match=cause):
        run.result(30)
    assert (ledger.count(), len(provider.requests), run.info().usage.requests) == (0, requests, requests)
    provider.play(["Better."])
    run.retry()
    assert run.result(30) == site.client.submit("a", "again", session="s").result(30) == "Better."


def test_a_model_that_stays_empty_after_its_tools_have_run_ends_well(site, start, provider):
    run = start(Answer(calls=[PAY]), "", " ", Answer(thinking="Hm."), "Next.")
    assert (run.result(30), run.info().incomplete, replies(run)[-1]) == ("", "empty", ("", "empty"))
    assert (ledger.count("pay"), len(provider.requests)) == (1, 4)
    assert site.client.submit("a", "again", session="s").result(30) == "Next."


def test_a_text_that_stops_at_the_token_limit_is_marked_as_cut(site, start):
    run = start(Answer("One, two", finish="length"))
    assert (run.result(30), run.info().incomplete, replies(run)) == ("One, two", "cut", [("One, two", "cut")])


@pytest.mark.parametrize(
    "answer", [Answer("No.", finish="content_filter"), HttpError(413)], ids=["refused", "too long"]
)
def test_a_model_that_fails_the_run_undoes_nothing(site, start, provider, answer):
    @tool(compensate=lambda: ledger.write("refund"))
    def pay():
        ledger.write("pay")

    run = start(Answer(calls=[PAY]), answer, pay=pay)
    site.reaches(run, "parked")
    provider.play(["Done."])
    run.retry()
    assert (run.result(30), ledger.count("pay"), ledger.count("refund")) == ("Done.", 1, 0)


@pytest.mark.parametrize(
    "refusal", [LLAMA_CPP, HttpError(413), Answer("Half", finish="model_length")], ids=["llama.cpp", "413", "window"]
)
def test_a_full_context_is_compacted(site, provider, refusal):
    provider.play(["A long answer. " * 50, refusal, "The summary.", "Short."])
    site.serve(agents=[Agent("a", provider.model())])
    site.client.submit("a", "first", session="s").result(30)
    run, shown = site.client.submit("a", "second", session="s"), ""
    for event in run.events():
        shown = "" if event.type == "reset" else shown + event.text if event.type == "text" else shown
    assert run.result(30) == shown == "Short."
    assert b"The summary." in provider.requests[-1].raw and b"A long answer." not in provider.requests[-1].raw


def test_a_harness_is_told_of_a_full_context(site, provider):
    provider.play([LLAMA_CPP, "Short."])
    agent = Own("a")
    agent.url = provider.url
    site.serve(agents=[agent])
    assert site.client.submit("a", "you may shorten").result(30) == "Short."


class Count(BaseModel):
    number: int


@pytest.mark.parametrize(
    "answer", [Answer('{"number": 1}', finish="length"), Answer(calls=[("final_result", '{"numb')], finish="length")]
)
def test_an_output_type_that_is_always_cut_fails_with_the_limit(site, provider, answer):
    provider.play([answer])
    site.serve(agents=[Agent("a", provider.model(), output_type=Count)])
    with pytest.raises(RunFailed, match="token limit"):
        site.client.submit("a", "count").result(30)
    assert len(provider.requests) == 3


def test_each_fallback_gets_its_own_tries(site, provider):
    provider.play([HttpError(503), "", "", "", Answer("Half", finish="novel"), "", "Whole."])
    site.serve(agents=[Agent("a", provider.model("first"), fallbacks=[provider.model("second")], retry=QUICK)])
    assert site.client.submit("a", "go").result(30) == "Whole."
    assert [request.body["model"] for request in provider.requests] == ["first"] * 4 + ["second"] * 3


def test_a_server_with_words_of_its_own_can_be_allowed(site, provider):
    provider.play([Answer("Half", finish="abort"), Answer("Whole.", finish="novel")])
    site.serve(agents=[Agent("a", provider.model(), require_finish_reason=False, retry=QUICK)])
    assert site.client.submit("a", "go").result(30) == "Whole."


def test_a_hook_may_take_an_answers_text_out(site, provider):
    site.serve(agents=[Agent("a", provider.model(), hooks=Hooks(after_model=lambda ctx, got: type(got)([])))])
    assert (site.client.submit("a", "go").result(30), len(provider.requests)) == ("", 1)


def test_an_agent_is_told_that_another_agents_answer_was_cut(site, provider):
    provider.play([Answer(calls=[("inner", {"prompt": "count"})]), Answer("One, two", finish="length"), "Done."])
    site.serve(agents=[Agent("a", provider.model(), tools=[Agent("inner", provider.model())])])
    run = site.client.submit("a", "go")
    assert (run.result(30), run.info().incomplete) == ("Done.", None)
    assert "One, two\n[This answer was cut" in provider.requests[-1].body["messages"][-1]["content"]


def httpx_error(status, body):
    response = httpx2.Response(status, text=body, request=httpx2.Request("POST", "http://127.0.0.1/"))
    return httpx2.HTTPStatusError("failed", request=response.request, response=response)


def boto_error(status, body):
    response = {"Error": {"Code": "Some", "Message": body}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return botocore.exceptions.ClientError(response, "Converse")


def wrapped_error(status, body):
    error = RuntimeError("the app's own words")
    error.__cause__ = httpx_error(status, body)
    return error


def urllib_error(status, body):
    return urllib.error.HTTPError("http://127.0.0.1/", status, body, {}, None)


@pytest.mark.parametrize("make", [httpx_error, boto_error, urllib_error, wrapped_error])
def test_any_http_librarys_error_is_read_alike(make):
    expected = {
        (529, "busy"): "passing",
        (424, "failed"): "passing",
        (429, "slow down: your context window is large"): "passing",
        (429, "insufficient_quota"): "quota",
        (400, "prompt is too long"): "too long",
        (500, "Context size has been exceeded."): "too long",
        (400, "tool_use_failed"): "unusable",
        (401, "bad key"): "rejected",
    }
    assert {case: model_errors.trouble_of(make(*case), Retry()) for case in expected} == expected


def test_the_docs_table_has_exactly_the_reasons_and_statuses_of_the_code():
    page = (Path(__file__).parents[3] / "docs/reference/agents.md").read_text()
    rows = [line.split("|")[2] for line in page.splitlines() if line.startswith("| ")]
    listed = [set(re.findall(r"`(\w+)`", row.lower())) for row in rows]
    assert all(set(reasons) in listed for reasons in judgement.REASONS.values())
    assert any(re.findall(r"4\d\d", row) == list(map(str, model_errors.PASSING_STATUSES)) for row in rows)


@pytest.mark.parametrize("answer", ['{"number": "many"}', Answer(calls=[("final_result", {"number": "many"})])])
def test_a_model_that_runs_out_of_turns_fails_with_its_last_mistake(site, provider, answer):
    provider.play([answer])
    site.serve(agents=[Agent("a", provider.model(), output_type=Count, max_turns=3)])
    with pytest.raises(RunFailed, match=r"max_turns=3.*last told.*(valid integer|final_result)"):
        site.client.submit("a", "count").result(30)
    assert len(provider.requests) == 3
