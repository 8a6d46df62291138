"""A program sends back whatever its model said, and the gateway repairs that."""

import pytest

from perdure.consumers.harnesses.programs.wire_anthropic import Anthropic
from perdure.consumers.harnesses.programs.wire_openai import Chat, Responses
from support.wires.strict import strict

USER = {"role": "user", "content": "Go."}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
BLANK = {"type": "text", "text": "\n"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


def anthropic_call(name, *before):
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Seen."}
    return [said([*before, {"type": "tool_use", "id": "a", "name": name, "input": {}}]), USER | {"content": [result]}]


def chat_call(name, arguments):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [said(None, tool_calls=[call]), {"role": "tool", "tool_call_id": "a", "content": "Seen."}]


def responses_call(name, arguments):
    call = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": name, "arguments": arguments}
    return [REASONING, call, {"type": "function_call_output", "call_id": "a", "output": "Seen."}]


BAD_CALLS = [("look", '{"a": '), ("look", ""), ("look", "[1]"), ("no such.tool", "{}")]
CASES = {
    "anthropic": (
        Anthropic(),
        anthropic_call("look", THOUGHT),
        [[said(" ")], [said([])], [said([THOUGHT])], anthropic_call("look", BLANK), anthropic_call("a b")],
    ),
    "openai-chat": (
        Chat(),
        chat_call("look", '{"a":1}'),
        [[said("")], [said(None, reasoning_content="Hm.")], *(chat_call(*each) for each in BAD_CALLS)],
    ),
    "openai-responses": (
        Responses(),
        responses_call("look", '{"a":1}'),
        [[REASONING], *(responses_call(*each) for each in BAD_CALLS)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_a_provider_would_refuse_is_repaired_and_the_rest_is_left_as_it_is(name):
    wire, good, refused = CASES[name]

    def body(middle):
        return {"model": "m", "tools": [{"name": "look"}], wire.conversation: [USER, *middle, USER]}

    assert wire.restore(body(good), {}, offline=False) == body(good)
    for middle in refused:
        with pytest.raises(AssertionError, match="invalid conversation"):
            strict(name)(body(middle))
        strict(name)(wire.restore(body(middle), {}, offline=False))
