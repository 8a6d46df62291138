"""Answers of any type that pydantic can describe. tests/providers has each type on each provider's wire."""

import json
import socket
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel

from perdure import Agent, App, InvalidInput, tool
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.llm import answers
from perdure.testing import Reply
from support.output_types import CASES, REFUND, TREE, Refund, Refusal, Tree

MODEL = "openai-chat:scripted"


def from_text(kind, text):
    answers.read_text(Agent("a", MODEL, output_type=kind), text, marker := {})
    return marker


@pytest.mark.parametrize(("kind", "answer", "arguments"), CASES.values(), ids=CASES)
def test_an_answer_is_read_from_a_call_and_from_text(kind, answer, arguments):
    assert answers.answer_of(Agent("a", MODEL, output_type=kind), arguments) == answer
    for said in (arguments, answer):
        assert from_text(kind, f"```json\n{json.dumps(said)}\n```") == {"answer": answer}


@pytest.mark.parametrize(
    ("kind", "text"), [(Literal["yes", "no"], "no"), (Literal["1", "2"], "1"), (str | Refund, "`json` is a format")]
)
def test_plain_text_is_the_answer_if_the_type_takes_it(kind, text):
    assert from_text(kind, text) == {"answer": text}


@pytest.mark.parametrize("kind", [Refund | None, list[str], dict[str, int], int, Tree])
@pytest.mark.parametrize("text", ["", "``` ```", "I cannot tell.", '{"response": [1', "[" * 5000])
def test_other_text_is_corrected(kind, text):
    assert list(from_text(kind, text)) == ["correction"]


def test_a_list_inside_a_string_is_read():
    assert answers.answer_of(Agent("a", MODEL, output_type=list[int]), {"response": "[1, 2]"}) == [1, 2]


@pytest.mark.parametrize(
    ("kind", "arguments", "problem"),
    [
        (list[int], {}, 'the one field "response"'),
        (dict[str, int], {"response": {}, "a": 1}, 'the one field "response"'),
        (list[int], [1], "one JSON object"),
        (list[int], {"response": [1, "x"]}, "1: Input should be a valid integer"),
        (list[int], {"response": '[1, "x"]'}, "1: Input should be a valid integer"),
        (Iterable[int], {"response": [1, "x"]}, "valid integer"),
        (list, {"response": "[" * 200 + "]" * 200}, "100 levels"),
    ],
)
def test_the_model_is_told_what_is_wrong(kind, arguments, problem):
    with pytest.raises(BadArguments, match=problem):
        answers.answer_of(Agent("a", MODEL, output_type=kind), arguments)


class WithCallback(BaseModel):
    then: Callable[[], None]


@pytest.mark.parametrize(
    ("kind", "fix"),
    [
        (socket.socket, "cannot describe it.*socket.*Use JSON types"),
        (list[socket.socket], "cannot describe it.*socket"),
        (WithCallback, "cannot describe it.*Callable"),
        (list["Missing"], "cannot describe it.*not fully defined"),  # noqa: F821
        (Refund(**REFUND), "cannot describe it"),
        (7, "cannot describe it"),
        ([Refund, Refusal], r"A \| B"),
        ({"type": "object"}, "not a type"),
        ("Refund", "not a type"),
        (from_text, "Make that a tool"),
        (partial(from_text, int), "Make that a tool"),
    ],
)
def test_what_cannot_be_described_is_refused_when_the_app_is_built(kind, fix):
    with pytest.raises(InvalidInput, match=f"output_type= of a is .*{fix}"):
        App([Agent("a", MODEL, output_type=kind)])


class Early(BaseModel):
    late: "Late"


EARLY = Agent("early", MODEL, output_type=Early)


class Late(BaseModel):
    n: int


def test_a_type_may_name_a_class_that_is_defined_after_its_agent():
    App([EARLY])
    assert answers.answer_of(EARLY, {"late": {"n": "1"}}) == {"late": {"n": 1}}


def test_the_value_reaches_a_client_a_workflow_and_another_agent_and_the_session_goes_on(memory):
    def script(request):
        if request.prompt == "delegate":
            return request.results[0] if request.results else Reply(calls=[("trees", {"prompt": "one"})])
        given = {"one": [TREE], "none": None}.get(request.prompt, [TREE] if request.results else [{"name": 1}])
        return Reply(calls=[("final_result", {"response": given})])

    @tool(replay="safe")
    async def workflow(ctx):
        return {"got": await ctx.call("ask", trees, "one")}

    model, trees = memory.model(script), Agent("trees", MODEL, output_type=list[Tree] | None)
    memory.serve(agents=[trees, Agent("boss", MODEL, tools=[trees], output_type=str)], tasks=[workflow])
    results = [memory.client.submit("trees", prompt, session="s").result(30) for prompt in ("none", "wrong at first")]
    assert results == [None, [TREE]]
    assert "0.children: Field required" in model.requests[-1].results[0]
    assert memory.client.enqueue("workflow").result(30) == {"got": [TREE]}
    assert json.loads(memory.client.submit("boss", "delegate").result(30)) == [TREE]
