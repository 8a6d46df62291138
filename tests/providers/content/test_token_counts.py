"""Each provider splits its counts in its own way. `Usage` has one."""

import pydantic_ai
import pytest

from perdure import Agent, Usage
from perdure.harnesses import PydanticAI
from support.wires import WIRES, Answer, Tokens, WireServer

PRICE = {"input": 10, "output": 20, "cache_read": 2, "cache_write": 30, "reasoning": 50}


@pytest.mark.parametrize("wire", WIRES)
def test_cached_and_reasoning_tokens_are_parts_of_the_totals_at_their_own_prices(site, wire):
    written = 200 * (wire in ("anthropic", "bedrock"))
    reasoning = 60 * (wire not in ("anthropic", "bedrock", "mistral"))
    tokens = Tokens(1000, 100, 700, written, reasoning)
    model = site.stack.enter_context(WireServer(wire, [Answer("ok", tokens=tokens)])).model()
    prices = {model.model_name: PRICE}
    agents = [Agent("own", model, prices=prices), PydanticAI("wrapped", pydantic_ai.Agent(model), prices=prices)]
    site.serve(agents=agents)
    cost = (300 - written) * 10 + 700 * 2 + written * 30 + (100 - reasoning) * 20 + reasoning * 50
    for agent in agents:
        (run := site.client.submit(agent.name, "hi")).result(60)
        of_events = sum((event.usage for event in run.events() if hasattr(event, "usage")), Usage())
        assert run.usage() == of_events == Usage(1000, 100, cost / 1e6, 1, 0, 700, written, reasoning), agent.name
