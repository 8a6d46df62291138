"""The scripted model's answers to requests that do not stream, as the providers' own clients read them."""

import json
import time
from typing import NamedTuple

import anthropic
import openai
import pytest

from perdure.testing import Fault, Reply, ScriptedModel

ASKED = [{"role": "user", "content": "Go."}]
CALLS = [("look", {"at": "é"}), ("pay", {})]


class Seen(NamedTuple):
    text: str
    thinking: str
    calls: list
    tokens: tuple
    reason: str


def chat(client, **options):
    response = client.chat.completions.create(model="m", messages=ASKED, **options)
    (choice,) = response.choices
    assert (response.object, response.model, choice.message.role) == ("chat.completion", "m", "assistant")
    return Seen(
        choice.message.content or "",
        getattr(choice.message, "reasoning_content", ""),
        [(each.function.name, json.loads(each.function.arguments)) for each in choice.message.tool_calls or ()],
        (response.usage.prompt_tokens, response.usage.completion_tokens),
        choice.finish_reason,
    )


def responses(client, **options):
    response = client.responses.create(model="m", input="Go.", **options)
    return Seen(
        response.output_text,
        "".join(each.summary[0].text for each in response.output if each.type == "reasoning"),
        [(each.name, json.loads(each.arguments)) for each in response.output if each.type == "function_call"],
        (response.usage.input_tokens, response.usage.output_tokens),
        response.incomplete_details.reason if response.incomplete_details else response.status,
    )


def messages(client, **options):
    response = client.messages.create(model="m", max_tokens=100, messages=ASKED, **options)
    thoughts = [each for each in response.content if each.type == "thinking"]
    assert all(each.signature == "scripted-signature" for each in thoughts)
    return Seen(
        "".join(each.text for each in response.content if each.type == "text"),
        "".join(each.thinking for each in thoughts),
        [(each.name, each.input) for each in response.content if each.type == "tool_use"],
        (response.usage.input_tokens, response.usage.output_tokens),
        response.stop_reason,
    )


REASONS = {
    chat: ["tool_calls", "stop", "length", "content_filter"],
    responses: ["completed", "completed", "max_output_tokens", "content_filter"],
    messages: ["tool_use", "end_turn", "max_tokens", "refusal"],
}
each_format = pytest.mark.parametrize("ask", REASONS)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def client(model, ask):
    make, address = (anthropic.Anthropic, "ANTHROPIC") if ask is messages else (openai.OpenAI, "OPENAI")
    with make(base_url=model.env[f"{address}_BASE_URL"], api_key="dummy", max_retries=0) as client:
        yield client


@each_format
def test_a_reply_comes_whole(model, client, ask):
    replies = [Reply("Working.", CALLS, "Hm."), Reply(), Reply("Hal", stop="max_tokens"), Reply("No.", stop="refusal")]
    for reply, reason in zip(replies, REASONS[ask], strict=True):
        model.script = [reply]
        assert ask(client) == (reply.text, reply.thinking or "", list(reply.calls), (10, 5), reason)
    assert [(request.prompt, request.turn) for request in model.requests] == [("Go.", 0)] * 4

    model.script, began = [Reply("At last.", delay=0.05)], time.monotonic()
    assert (ask(client).text, time.monotonic() - began >= 0.05) == ("At last.", True)


@each_format
def test_each_fault_fails_one_request(model, client, ask):
    library = anthropic if ask is messages else openai
    model.inject(Fault.status(429, "slow down", retry_after=7), Fault.cut(), Fault.truncate())
    with pytest.raises(library.RateLimitError, match="slow down") as refused:
        ask(client)
    assert refused.value.response.headers["retry-after"] == "7"
    with pytest.raises(library.APIConnectionError):
        ask(client)
    with pytest.raises(json.JSONDecodeError):
        ask(client)
    assert ask(client).text == "ok"

    model.script = lambda request: Fault.stall()
    with pytest.raises(library.APITimeoutError):
        ask(client, timeout=0.05)
