"""Compaction, when the responses around it or the summary itself are not whole."""

import pytest

from apps import tasks
from perdure import Agent, Compaction, Hooks, Retry, RunFailed
from support import ledger
from support.wires import Answer, HttpError, Tokens, WireServer

LARGE = Tokens(5000, 100)


def serve(site, *script, summary="The summary.", **options):
    """The script's last answer is repeated."""
    left = list(script)

    def answer(request):
        return summary if b"Summarise" in request.raw else left.pop(0) if len(left) > 1 else left[0]

    server = site.stack.enter_context(WireServer("anthropic", answer))
    options |= {"tools": [tasks.pay], "retry": Retry(delay=0), "compaction": Compaction(at_tokens=4000)}
    site.serve(agents=[Agent("a", server.model(), **options)])
    return server


def test_a_summary_leaves_the_pieces_of_a_paused_answer(site):
    pieces = [Answer(text * 30, finish="pause_turn", tokens=LARGE) for text in ("One.", "Two.")]
    server = serve(site, Answer(calls=[("pay", {})]), *pieces, "Three.")
    assert site.client.submit("a", "go").result(30) == "One." * 30 + "Two." * 30 + "Three."
    assert all(text in server.requests[-1].raw for text in (b"The summary.", b"One.", b"Two."))


def test_the_third_cut_response_in_a_row_fails_however_large_the_context(site):
    server = serve(site, Answer("x" * 400, [("pay", {})], stop="max_tokens", tokens=LARGE))
    with pytest.raises(RunFailed, match="Raise max_tokens"):
        site.client.submit("a", "go").result(30)
    assert (len(server.requests), ledger.count("pay")) == (3, 0)


def test_a_prompt_that_joins_a_paused_answer_begins_another(site):
    def steer(ctx, response):
        if "cats" in response.text:
            site.client.submit("a", "no, dogs", session="s", busy="steer")

    serve(site, Answer("About cats: ", finish="pause_turn"), "Dogs bark.", hooks=Hooks(after_model=steer))
    assert site.client.submit("a", "go", session="s").result(30) == "Dogs bark."


def test_the_calls_of_a_paused_response_run(site):
    serve(site, Answer("Paying.", [("pay", {})], finish="pause_turn"), "Paid.")
    assert (site.client.submit("a", "go").result(30), ledger.count("pay")) == ("Paid.", 1)


@pytest.mark.parametrize(
    "summary",
    [Answer(finish="refusal"), Answer(thinking="Hm.", stop="max_tokens"), Answer("So far", finish="pause_turn")],
    ids=["refused", "only thinking", "paused"],
)
def test_a_failed_summary_stops_only_a_request_that_does_not_fit(site, summary):
    too_long = HttpError(400, "prompt is too long")
    server = serve(
        site, Answer("Long. " * 50, tokens=LARGE), Answer("It fits.", tokens=LARGE), too_long, summary=summary
    )
    site.client.submit("a", "go", session="s").result(30)
    run = site.client.submit("a", "go", session="s")
    assert (run.result(30), run.usage().requests) == ("It fits.", 2)
    assert b"Long." in server.requests[-1].raw
    with pytest.raises(RunFailed, match=r"summary failed.*session\.reset"):
        site.client.submit("a", "go", session="s").result(30)
