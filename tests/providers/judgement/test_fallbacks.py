"""A fallback starts afresh, and is asked before a run ends with nothing."""

import pytest

from apps import tasks
from perdure import Agent, Retry
from support.wires import Answer, HttpError, WireServer

PAY = Answer(calls=[("pay", {})])


@pytest.mark.parametrize(
    ("first", "second", "answer"),
    [
        (["", "", *[HttpError(503)] * 3], ["", "", "Whole."], "Whole."),
        ([PAY, "", "", ""], ["Whole."], "Whole."),
        ([PAY, "", "", ""], ["", "", ""], ""),
    ],
    ids=["after retries", "empty after tools", "both empty"],
)
def test_a_fallback_gets_all_its_tries(site, first, second, answer):
    server = site.stack.enter_context(WireServer("openai-chat", first + second))
    options = {"tools": [tasks.pay], "retry": Retry(3, delay=0), "fallbacks": [server.model("second")]}
    site.serve(agents=[Agent("a", server.model("first"), **options)])
    assert site.client.submit("a", "go").result(30) == answer
    assert [each.body["model"] for each in server.requests] == ["first"] * len(first) + ["second"] * len(second)
