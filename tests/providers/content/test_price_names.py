"""The keys of `prices=`."""

import pytest
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from perdure import Agent
from perdure.consumers.llm.pricing import usage_of
from support.wires import Answer, Stream, Tokens, WireServer, formats


def test_a_price_may_be_listed_as_the_agents_model_is_written(site):
    events = formats.events("openai-chat", Answer("ok", tokens=Tokens(1_000_000, 0)), {"model": "gpt-4o-mini"}, 1)
    server = site.stack.enter_context(WireServer("openai-chat", [Stream(events)]))
    site.serve(agents=[Agent("a", server.model("ours"), prices={"openai-chat:ours": (100, 100)})])
    run = site.client.submit("a", "go")
    assert (run.result(30), run.usage().cost) == ("ok", 100)


@pytest.mark.parametrize(
    ("provider", "name", "cost"),
    [
        ("openai", "m", 1),
        ("azure", "m-2026-03-01", 2),
        ("groq", "m", 3),
        ("bedrock", "m-v1:0", 4),
        ("ollama", "m:8b", 5),
    ],
)
def test_a_providers_price_holds_only_for_that_provider(provider, name, cost):
    keys = ["openai-chat:m", "azure:m", "m", "bedrock:m-v1:0", "m:8b"]
    prices = Agent("a", "test", prices={key: (n, n) for n, key in enumerate(keys, 1)}).prices
    response = ModelResponse([], usage=RequestUsage(input_tokens=1_000_000), model_name=name, provider_name=provider)
    assert usage_of(response, prices).cost == cost
