"""Each provider's own finish reasons, through its real library and a worker."""

import json

import pydantic_ai
import pytest

from apps import tasks
from perdure import Agent, Retry, RunFailed
from perdure.harnesses import PydanticAI
from support import ledger
from support.wires import WIRES, Answer, HttpError, Stream, WireServer, formats

PAY = ("pay", {})
QUICK = Retry(20, delay=0)
# By wire: what is retried, and what is a refusal.
ENDINGS = {
    "openai-chat": (["error", "abort", "insufficient_system_resource", "novel"], "content_filter"),
    "openai-responses": (["failed", "cancelled", "novel"], "content_filter"),
    "anthropic": (["novel"], "refusal"),
    "google": (["OTHER", "MALFORMED_FUNCTION_CALL", "FINISH_REASON_UNSPECIFIED"], "RECITATION"),
    "bedrock": (["malformed_tool_use", "novel"], "guardrail_intervened"),
    "groq": (["error", "novel"], "content_filter"),
    "mistral": (["error", "novel"], "content_filter"),
}
each_kind = pytest.mark.parametrize("wrapped", [False, True], ids=["Agent", "PydanticAI"])
each_wire = pytest.mark.parametrize("wire", WIRES)


def serve(site, wire, script, wrapped=False):
    server = site.stack.enter_context(WireServer(wire, script))
    options = {"tools": [tasks.pay], "retry": QUICK}
    model = server.model()
    site.serve(
        agents=[PydanticAI("a", pydantic_ai.Agent(model), **options) if wrapped else Agent("a", model, **options)]
    )
    return server


@each_kind
@each_wire
def test_only_a_whole_response_is_an_answer_or_runs_a_tool(site, wire, wrapped):
    retried, refusal = ENDINGS[wire]
    halves = [Answer("Half", [PAY], finish=reason) for reason in ("", *retried)]
    server = serve(site, wire, [*halves, Answer("Half", [PAY], stop="max_tokens"), "Whole."], wrapped)
    run = site.client.submit("a", "go")
    assert (run.result(30), run.info().incomplete, len(server.requests)) == ("Whole.", None, len(halves) + 2)

    server.play([Answer("One, two", stop="max_tokens")])
    run = site.client.submit("a", "go")
    assert (run.result(30), run.info().incomplete) == ("One, two", "cut")

    server.play([Answer("Half", [PAY], finish=refusal)])
    with pytest.raises(RunFailed, match=f"refused.*{refusal}"):
        site.client.submit("a", "go").result(30)
    assert ledger.count() == 0


@each_kind
@each_wire
def test_a_session_goes_on_after_an_empty_answer(site, wire, wrapped):
    server = serve(site, wire, [Answer(calls=[PAY]), "", " ", Answer(thinking="Hm."), "Next."], wrapped)
    run = site.client.submit("a", "go", session="s")
    assert (run.result(30), run.info().incomplete, len(server.requests)) == ("", "empty", 4)
    assert (site.client.submit("a", "again", session="s").result(30), ledger.count("pay")) == ("Next.", 1)


@each_kind
def test_a_paused_response_is_sent_back_and_goes_on(site, wrapped):
    server = serve(site, "anthropic", [Answer("I looked.", finish="pause_turn"), " It is seven."], wrapped)
    assert site.client.submit("a", "go", session="s").result(30) == "I looked. It is seven."
    last = server.requests[1].body["messages"][-1]
    assert (last["role"], last["content"][0]["text"], len(server.requests)) == ("assistant", "I looked.", 2)
    assert site.client.submit("a", "again", session="s").result(30) == " It is seven."


@pytest.mark.parametrize(
    ("wire", "refusal"),
    [
        ("anthropic", Answer("Half", finish="model_context_window_exceeded")),
        ("anthropic", HttpError(413, "Request exceeds the maximum allowed number of bytes.", "request_too_large")),
        ("bedrock", HttpError(400, "Input is too long for requested model.")),
        ("google", HttpError(400, "The input token count (9) exceeds the maximum number of tokens allowed (8).")),
        ("groq", HttpError(400, "Please reduce the length of the messages or completion.")),
        ("mistral", Answer("Half", finish="model_length")),
        ("openai-responses", HttpError(400, "Your input exceeds the context window.", "context_length_exceeded")),
        ("openai-chat", HttpError(500, "Context size has been exceeded.")),
    ],
)
def test_a_full_context_is_compacted(site, wire, refusal):
    server = serve(site, wire, ["A long answer. " * 50, refusal, "The summary.", "Short."])
    site.client.submit("a", "first", session="s").result(30)
    assert site.client.submit("a", "second", session="s").result(30) == "Short."
    assert b"The summary." in server.requests[-1].raw


@pytest.mark.parametrize(("reason", "requests"), [("stop", 1), ("abort", 2)])
def test_a_finish_reason_counts_in_a_chunk_with_no_delta(site, reason, requests):
    *start, last, usage, done = formats.events("openai-chat", Answer("Whole.", finish=reason), {"model": "m"}, 1)
    chunk = json.loads(last.removeprefix(b"data:"))
    del chunk["choices"][0]["delta"]
    stream = Stream([*start, f"data: {json.dumps(chunk)}\n\n".encode(), usage, done])
    server = serve(site, "openai-chat", [stream, "Whole."])
    assert (site.client.submit("a", "go").result(30), len(server.requests)) == ("Whole.", requests)
