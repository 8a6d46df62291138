"""Cached and reasoning tokens, their prices, and the tokens of a provider's own tools."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from pydantic_ai.messages import ModelRequestAttempt, ModelResponse
from pydantic_ai.usage import RequestUsage

from apps import tasks
from perdure import Agent, Budget, Compaction, InvalidInput, Retry, RunFailed, Usage
from perdure.consumers.harnesses.programs.provider import Provider
from perdure.consumers.harnesses.programs.wire_anthropic import Anthropic
from perdure.consumers.harnesses.programs.wire_openai import Chat, Responses
from perdure.consumers.harnesses.programs.wires import Reply
from perdure.consumers.llm.pricing import usage_of
from perdure.state.model.usage import context_tokens
from support.wires import Answer, HttpError, Stream, Tokens, WireServer, formats

SONNET = "claude-sonnet-4-5-20250929"  # its list prices: 3 for input, 0.30 to read, 3.75 and 6 to write, 15 for output
COUNTS = {"cache_read_tokens": 700, "cache_write_tokens": 200, "output_reasoning_tokens": 60}
ALL_PRICES = {"input": 10, "output": 20, "cache_read": 2, "cache_write": 30, "reasoning": 50}


def priced(prices, name=SONNET, provider="anthropic", **counts):
    used = RequestUsage(**{"input_tokens": 1000, "output_tokens": 100} | COUNTS | counts)
    response = ModelResponse([], usage=used, model_name=name, provider_name=provider)
    return usage_of(response, Agent("a", "test", prices=prices).prices)


@pytest.mark.parametrize(
    ("name", "provider", "price", "micro_dollars"),
    [
        (SONNET, "anthropic", None, 100 * 3 + 700 * 0.3 + 200 * 3.75 + 100 * 15),
        (SONNET, "anthropic", (10, 20), 100 * 10 + 700 * 1 + 200 * 12.5 + 100 * 20),
        (SONNET, "openai", (10, 20), 100 * 10 + 700 * 1 + 200 * 12.5 + 100 * 20),
        (SONNET, "anthropic", {"input": 10, "output": 20, "cache_read": 0}, 100 * 10 + 200 * 12.5 + 100 * 20),
        (SONNET, "anthropic", ALL_PRICES, 100 * 10 + 700 * 2 + 200 * 30 + 40 * 20 + 60 * 50),
        ("our-own", "openai", tuple(ALL_PRICES.values()), 100 * 10 + 700 * 2 + 200 * 30 + 40 * 20 + 60 * 50),
        ("our-own", "openai", (10, 20), 1000 * 10 + 100 * 20),
    ],
)
def test_each_kind_of_token_has_its_price(name, provider, price, micro_dollars):
    expected = Usage(1000, 100, micro_dollars / 1e6, cache_read_tokens=700, cache_write_tokens=200, reasoning_tokens=60)
    assert priced({name: price} if price else {}, name, provider) == expected


def test_a_write_for_an_hour_costs_more():
    extra = priced({SONNET: (3, 15)}, cache_write_1h_tokens=200).cost - priced({SONNET: (3, 15)}).cost
    assert extra == pytest.approx(200 * (6 - 3.75) / 1e6)


def test_a_price_is_found_for_the_dated_name_that_a_provider_answers_with():
    assert priced({"our-own": (1, 1)}, "our-own-2026-03-01").cost == 1100 / 1e6


@pytest.mark.parametrize("prices", [{}, {SONNET: (3, 15)}])
def test_parts_that_a_server_counts_beside_its_totals_are_added_to_them(prices):
    assert priced(prices, input_tokens=100, output_tokens=40) == priced(prices)


def test_a_fallback_models_failed_tries_are_paid_for():
    tried = ModelRequestAttempt(
        model_name="first", outcome="error", timestamp=datetime.now(UTC), duration=timedelta(),
        usage=RequestUsage(input_tokens=100),
    )  # fmt: skip
    response = ModelResponse([], usage=RequestUsage(input_tokens=10), model_name="second", failed_attempts=[tried])
    prices = Agent("a", "test", prices={"first": (1, 1), "second": (2, 2)}).prices
    assert usage_of(response, prices, "fallback:first,second") == Usage(110, 0, 120 / 1e6)


@pytest.mark.parametrize(
    "price",
    [
        (1,),
        "12",
        3,
        (1, None),
        (1, "x"),
        (float("nan"), 1),
        (1, 2, 3, 4, 5, 6),
        {"input": 1},
        ALL_PRICES | {"cached": 1},
    ],
)
def test_a_bad_price_is_refused_with_the_forms_it_may_take(price):
    with pytest.raises(InvalidInput, match=r"price of 'm' in prices= of a is .*\(input, output\).*cache_read"):
        Agent("a", "test", prices={"m": price})


@pytest.mark.parametrize(
    ("wire", "reported"),
    [
        (Anthropic, {
            "input_tokens": 60, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 200, "output_tokens": 90,
            "output_tokens_details": {"thinking_tokens": 60},
            "iterations": [
                {"type": "compaction", "input_tokens": 40, "cache_read_input_tokens": 500, "output_tokens": 10},
                {"type": "message", "input_tokens": 60, "output_tokens": 90},
            ],
        }),
        (Responses, {
            "input_tokens": 1000, "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
            "output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 60},
        }),
        (Chat, {
            "prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
            "completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 60},
        }),
    ],
)  # fmt: skip
def test_the_programs_gateway_counts_as_an_agent_does(wire, reported):
    prices = Agent("a", "test", prices={"m": ALL_PRICES}).prices
    counted = Provider(wire(), "", {}).usage(Reply(about={"usage": reported}), "m", prices)
    assert counted == priced({"m": ALL_PRICES}, "m")


@pytest.mark.slow
def test_a_runs_usage_is_exactly_the_sum_of_its_steps(site):
    """With prices that no float holds, a broken stream, a refused request and a summary."""
    tokens, call = Tokens(input=1003, output=77, cached=701, cache_written=113), [("note", {})]
    script = [
        Answer("x" * 999, calls=call, tokens=tokens),
        Answer("Half", tokens=tokens, cut=-2, ending="break"),
        HttpError(500),
        *(Answer("x" * 999, calls=call, tokens=replace(tokens, output=n)) for n in range(1, 9)),
        Answer("x" * 999, calls=call, tokens=replace(tokens, input=9001)),
        Answer("The summary.", tokens=tokens),
        Answer("Done.", tokens=tokens),
    ]
    server = site.stack.enter_context(WireServer("anthropic", script))
    options = {"prices": {"m": (1 / 3, 1 / 7, 0.1, 0.7)}, "compaction": Compaction(at_tokens=9000, keep_tokens=0)}
    site.serve(agents=[Agent("a", server.model("m"), tools=[tasks.note], retry=Retry(delay=0), **options)])
    run = site.client.submit("a", "go", session="s")
    assert run.result(30) == "Done."

    paid = [event for event in run.events() if getattr(event, "usage", Usage()).requests]
    assert [event.type for event in paid] == [
        "model_replied",
        "reset",
        "reset",
        *["model_replied"] * 9,
        "noted",
        "model_replied",
    ]
    for order in (paid, paid[::-1]):
        assert sum((event.usage for event in order), Usage()) == run.usage() == site.client.session("s").usage()
    assert (run.usage().requests, run.usage().cache_read_tokens) == (len(server.requests), 13 * 701)
    assert "(9,113 read from the cache, 1,469 written to the cache)" in site.cli("show", run.id).out


def test_a_budget_counts_cached_tokens_at_their_price(memory):
    answer = Answer(calls=[("note", {})], tokens=Tokens(input=1000, output=0, cached=1000))
    server = memory.stack.enter_context(WireServer("openai-chat", [answer]))
    prices = {"m": {"input": 1000, "output": 0, "cache_read": 100}}
    memory.serve(agents=[Agent("a", server.model("m"), tools=[tasks.note], prices=prices, budget=Budget(cost=0.3))])
    with pytest.raises(RunFailed, match=r"\$0.3000 of \$0.3000"):
        memory.client.submit("a", "loop").result(30)


@pytest.mark.parametrize(("searches", "summaries"), [(0, 1), (3, 0)])
def test_the_tokens_of_a_providers_own_tools_are_paid_for_and_cause_no_summary(memory, searches, summaries):
    *events, delta, stop = formats.events("anthropic", Answer("Found. " * 50), {"model": "m"}, 1)
    ending = json.loads(delta.partition(b"data: ")[2])
    ending["usage"] |= {"input_tokens": 50_000, "server_tool_use": {"web_search_requests": searches}}
    searched = Stream([*events, f"event: message_delta\ndata: {json.dumps(ending)}\n\n".encode(), stop])
    server = memory.stack.enter_context(WireServer("anthropic", [searched, "ok"]))
    memory.serve(agents=[Agent("a", server.model("m"), compaction=Compaction(at_tokens=10_000))])
    first, second = (memory.client.submit("a", prompt, session="s") for prompt in ("search", "thanks"))
    assert (second.result(30), first.usage().input_tokens) == ("ok", 50_000)
    assert len(memory.events(second, "context")) == summaries


@pytest.mark.parametrize(
    ("stored", "size"),
    [
        ({}, 9100),
        ({"details": {"tool_use_prompt_tokens": 8000}, "parts": ["builtin-tool-call"]}, 1100),
        ({"details": {"compaction_input_tokens": 100, "compaction_cache_read_input_tokens": 8000}}, 1000),
        ({"parts": ["builtin-tool-return", "text"]}, None),
        ({"details": {"message_iterations": 2}}, None),
        ({"provider_details": {"server_tool_use": {"tool_calls_executed": 1}}}, None),
    ],
)
def test_the_contexts_size_is_read_from_what_every_release_has_stored(stored, size):
    usage = {"input_tokens": 9000, "output_tokens": 100, "details": stored.get("details", {})}
    parts = [{"part_kind": kind} for kind in stored.get("parts", ["text"])]
    assert context_tokens(stored | {"usage": usage, "parts": parts}) == size
