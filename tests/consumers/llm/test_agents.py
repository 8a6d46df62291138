"""The agent loop."""

import asyncio
import json

import pytest
from pydantic import BaseModel
from pydantic_ai.models.function import FunctionModel

from apps import tasks
from perdure import Agent, App, InvalidInput, Retry, RunFailed, ToolError, tool
from perdure.testing import Reply
from support import eventually, ledger

MODEL = "openai-chat:scripted"


@tool(replay="safe")
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    ledger.write("add")
    return a + b


def test_a_session_remembers_its_turns(both):
    model = both.model([Reply(calls=[("add", {"a": 2, "b": 3})]), "five"])
    both.serve(agents=[Agent("a", MODEL, instructions="Be brief.", tools=[add], model_settings={"temperature": 0.5})])
    runs = [both.client.submit("a", prompt, session="s") for prompt in ("first", "second")]
    assert [run.result(30) for run in runs] == ["five", "five"]

    messages = both.client.session("s").messages()
    assert [(message.role, message.content) for message in messages[:5]] == [
        ("user", "first"), ("assistant", ""), ("tool", "5"), ("assistant", "five"), ("user", "second"),
    ]  # fmt: skip
    assert messages[1].tool_calls[0].arguments == {"a": 2, "b": 3}
    assert messages[2].tool_call_id == messages[1].tool_calls[0].id
    body = model.requests[-1].body
    assert [message["role"] for message in body["messages"]] == ["system", *(message.role for message in messages[:-1])]
    assert (body["messages"][0]["content"], body["temperature"]) == ("Be brief.", 0.5)
    declared = body["tools"][0]["function"]
    assert (declared["description"], declared["parameters"]["required"]) == ("Add two numbers.", ["a"])
    assert declared["parameters"]["properties"]["a"]["description"] == "The first."


def test_parallel_calls_run_together_and_come_back_in_order(site):
    barrier = asyncio.Barrier(300)

    @tool
    async def meet(number: int):
        await barrier.wait()
        return number

    model = site.model([Reply(calls=[("meet", {"number": n}) for n in range(300)]), "met"])
    site.serve(agents=[Agent("a", MODEL, tools=[meet])], concurrency=300)
    assert site.client.submit("a", "meet").result(60) == "met"
    assert [request.results for request in model.requests] == [(), tuple(map(str, range(300)))]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("add", {"a": "two"}), "a: Input should be a valid integer"),
        (("add", {}), "a: Field required"),
        (("add", {"a": 1, "c": 1}), "c: Extra inputs"),
        (("add", '{"a": '), "one JSON object"),
        (("add", "[1]"), "one JSON object"),
        (("add", '{"a":' + "[" * 5000 + "]" * 5000 + "}"), "not valid"),
        (("subtract", {}), "no tool named 'subtract'. The tools are: add"),
    ],
    ids=range(7),
)
def test_a_bad_call_goes_back_to_the_model_and_spares_its_siblings(memory, call, told):
    model = memory.model([Reply(calls=[call, ("add", {"a": 1})]), "sorry"])
    memory.serve(agents=[Agent("a", MODEL, tools=[add])])
    assert memory.client.submit("a", "add").result(30) == "sorry"
    assert told in model.requests[1].results[0]
    assert (model.requests[1].results[1], ledger.count()) == ("2", 1)


def test_a_tool_error_is_an_error_result(memory):
    def refuse():
        raise ToolError("No such order.")

    memory.model([Reply(calls=[("refuse", {})]), "sorry"])
    memory.serve(agents=[Agent("a", MODEL, tools=[refuse])])
    assert memory.client.submit("a", "go", session="s").result(30) == "sorry"
    result = memory.client.session("s").messages()[2]
    assert (result.content, result.is_error) == ("No such order.", True)


class Verdict(BaseModel):
    refund: bool
    cents: int


def test_structured_output_is_corrected_until_it_fits(memory):
    replies = iter(
        [
            "Sure!",
            Reply(calls=[("final_result", {"refund": True, "cents": "many"})]),
            Reply(calls=[("final_result", {"refund": True, "cents": 5})]),
            '```json\n{"refund": false, "cents": 0}\n```',
        ]
    )
    model = memory.model(lambda request: next(replies))
    memory.serve(agents=[Agent("a", MODEL, output_type=Verdict)])
    assert memory.client.submit("a", "judge", session="s").result(30) == {"refund": True, "cents": 5}
    assert "final_result" in model.requests[1].prompt
    assert "cents" in model.requests[2].results[0]
    assert memory.client.submit("a", "again", session="s").result(30) == {"refund": False, "cents": 0}


def test_max_turns_ends_a_loop_and_the_session_goes_on(memory):
    model = memory.model(lambda request: Reply(calls=[("add", {"a": 1})]) if request.prompt == "loop" else "ok")
    memory.serve(agents=[Agent("a", MODEL, tools=[add], max_turns=3)])
    with pytest.raises(RunFailed, match="max_turns=3"):
        memory.client.submit("a", "loop", session="s").result(30)
    assert len(model.requests) == 3
    assert memory.client.submit("a", "stop", session="s").result(30) == "ok"


def test_20_mb_lie_beside_the_journal_and_the_model_gets_an_excerpt(site):
    text = "start " + "x" * 20_000_000 + " end"

    def dump():
        ledger.write("dump")
        return text

    model = site.model([Reply(calls=[("dump", {})]), "read"])
    site.serve(agents=[Agent("a", MODEL, tools=[dump])], tasks=[dump])
    assert site.client.submit("a", "dump").result(60) == "read"
    (excerpt,) = model.requests[1].results
    assert excerpt.startswith("start") and excerpt.endswith("end") and "left out" in excerpt and len(excerpt) < 21_000
    assert ledger.count() == 1
    ((journal,), (values,)) = (site.raw.keys(site.key(name, "*")) for name in ("journal", "values"))
    assert site.raw.memory_usage(journal, samples=0) < 100_000 < 20_000_000 < site.raw.memory_usage(values)
    assert site.client.enqueue("dump").result(60) == text


def test_awkward_text_makes_the_round_trip(site):
    text = 'nul \x00 lone \ud83d emoji 😀 "quotes" \\ @' + "é" * 40_000
    model = site.model([Reply(calls=[("echo", json.dumps({"text": text[:30]}))]), "ok"])
    site.serve(agents=[Agent("a", MODEL, tools=[tool(lambda text: text, name="echo")])])
    assert site.client.submit("a", text, session=text).result(30) == "ok"
    assert site.client.session(text).messages()[0].content == text
    assert model.requests[1].results == (text[:30].replace("\ud83d", "\ufffd"),)


def test_a_model_object_serves_as_well_as_a_name(memory):
    async def stream(messages, info):
        yield f"{len(messages)} message"

    memory.serve(agents=[Agent("a", FunctionModel(stream_function=stream))])
    assert memory.client.submit("a", "hi").result(30) == "1 message"


def test_a_tool_runs_on_its_own_queue(both):
    both.model([Reply(calls=[("note", {})]), "ok"])
    agent = Agent("a", MODEL, queue="chat", tools=[tool(tasks.note.function, queue="gpu")])
    run = both.client.submit("a", "before any worker has said where it goes")
    both.serve(agents=[agent], queues=["default", "chat"])
    eventually(lambda: "no worker serves queue 'gpu'" in run.info().waits_for)
    both.serve(agents=[agent], queues=["gpu"])
    assert run.result(30) == "ok"


def test_a_discarded_run_leaves_a_history_that_providers_accept(both):
    @tool(replay="safe", retry=Retry(1))
    def flaky():
        raise ConnectionError

    model = both.model(lambda request: Reply(calls=[("flaky", {})]) if request.prompt == "first" else "ok")
    both.serve(agents=[Agent("a", MODEL, tools=[flaky])])
    first, second = (both.client.submit("a", prompt, session="s") for prompt in ("first", "second"))
    both.reaches(first, "parked")
    assert second.info().behind == first.id
    both.admin.discard_parked(all=True, by="ann", reason="stale")
    assert second.result(30) == "ok"
    assert "discarded by ann (stale)" in first.info().error
    assert [message["role"] for message in model.requests[-1].body["messages"]] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize(
    ("define", "fix"),
    [
        (lambda: Agent("two words", MODEL), "letters, digits"),
        (lambda: Agent("a", None), "PROVIDER:MODEL"),
        (lambda: Agent("a", MODEL, tools=[add, add]), "two tools named add"),
        (lambda: Agent("a", MODEL, tools=add), "pass a list"),
        (lambda: Agent("a", MODEL, max_turns=0), "whole number"),
        (lambda: Agent("a", MODEL, queue="parked"), "dead-letter"),
        (lambda: Agent("a", MODEL, retry=3), "pass a Retry"),
        (lambda: App([Agent("a", MODEL), Agent("a", MODEL)]), "two agents"),
        (lambda: App([add]), "perdure.Agent"),
        (lambda: tool(replay="always")(print), "'safe' or 'never'"),
        (lambda: tool(retries=3)(print), "no option 'retries'"),
        (lambda: tool(timeout=float("nan"))(print), "more than 0"),
        (lambda: tool("name"), "keywords only"),
        (lambda: App(tasks=[tool(lambda *things: None, name="t")]), "list parameter"),
        (lambda: Retry(on="ValueError"), "exception classes"),
    ],
)
def test_a_bad_definition_names_its_fix(define, fix):
    with pytest.raises(InvalidInput, match=fix):
        define()
