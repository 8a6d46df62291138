"""A wrapped program whose tools change during a run, or whose model's stream breaks."""

import json

import pytest

from perdure import Retry, tool
from perdure.harnesses import ClaudeCode
from support import eventually, ledger
from support.harnesses import KINDS, calling
from support.wires import Answer, Tokens, WireServer


@tool
def extra() -> str:
    ledger.write("extra")
    return "did extra"


@tool(approval=True)
def pay() -> str:
    return "paid"


@pytest.mark.parametrize("had_it", [True, False], ids=["removed", "added"])
@pytest.mark.parametrize("name", ["claude-code", "pi"])
def test_a_call_keeps_its_outcome_when_its_tool_is_removed_or_added(site, name, had_it):
    kind = KINDS[name]
    site.model(calling([kind.tool("extra")], [kind.tool("pay")]))
    with site.serve(agents=[kind.make("coder", tools=[pay, *[extra] * had_it])]):
        run = site.client.submit("coder", "Go.")
        (asked,) = eventually(site.client.approvals)
        site.reaches(run, "waiting")
    site.serve(agents=[kind.make("coder", tools=[pay, *[extra] * (not had_it)])])
    site.client.approve(asked.id, by="ann")
    first, second = json.loads(run.result(60))
    assert ("did extra" in first, "paid" in second, ledger.count()) == (had_it, True, had_it)


def test_the_tokens_of_a_broken_stream_are_counted(site):
    script = [
        Answer("Half", cut=-2, ending="break", tokens=Tokens(100_000, 50)),
        Answer("Whole.", tokens=Tokens(10, 1)),
    ]
    provider = site.stack.enter_context(WireServer("anthropic", script))
    site.serve(agents=[ClaudeCode("coder", base_url=provider.url, api_key="dummy", retry=Retry(delay=0))])
    run = site.client.submit("coder", "Go.")
    assert (run.result(60), run.info().usage.input_tokens) == ("Whole.", 100_010)
