"""Each provider splits its counts in its own way. `Usage` has one."""

from perdure import Agent, Usage
from support.wires import WIRES, Answer, Tokens, WireServer

PRICE = {"input": 10, "output": 20, "cache_read": 2, "cache_write": 30, "reasoning": 50}


def test_cached_and_reasoning_tokens_are_parts_of_the_totals_at_their_own_prices(site):
    agents, expected = [], {}
    for wire in WIRES:
        written = 200 * (wire in ("anthropic", "bedrock"))
        reasoning = 60 * (wire not in ("anthropic", "bedrock", "mistral"))
        server = site.stack.enter_context(
            WireServer(wire, [Answer("ok", tokens=Tokens(1000, 100, 700, written, reasoning))])
        )
        model = server.model()
        agents.append(Agent(wire, model, prices={model.model_name: PRICE}))
        cost = (300 - written) * 10 + 700 * 2 + written * 30 + (100 - reasoning) * 20 + reasoning * 50
        expected[wire] = Usage(1000, 100, cost / 1e6, 1, 0, 700, written, reasoning)
    site.serve(agents=agents)
    runs = {wire: site.client.submit(wire, "hi") for wire in WIRES}
    assert {wire: run.result(60) and run.usage() for wire, run in runs.items()} == expected
