"""Files that a provider has no room for, or refuses in its own way."""

import threading

import pydantic_ai
import pytest

from perdure import Agent, File, Hooks, Retry, RunFailed
from perdure.harnesses import PydanticAI
from support.pictures import SMALL
from support.wires import Answer, HttpError, WireServer

each_kind = pytest.mark.parametrize("wrapped", [False, True], ids=["Agent", "PydanticAI"])
FETCH = Answer(calls=[("fetch", {})])
TOO_LONG = HttpError(400, "This model's maximum context length is 128000 tokens")
BOOK = File(b"%PDF-1.4" + bytes(100_000), "application/pdf", "book.pdf")


def serve(site, wire, script, result=None, *, wrapped=False):
    def fetch():
        return result

    server = site.stack.enter_context(WireServer(wire, script))
    options = {"tools": [fetch], "retry": Retry(2, delay=0), "max_turns": 3}
    model = server.model()
    site.serve(
        agents=[PydanticAI("a", pydantic_ai.Agent(model), **options) if wrapped else Agent("a", model, **options)]
    )
    return server


@each_kind
@pytest.mark.parametrize("wire", ["openai-chat", "anthropic", "google"])
def test_a_results_text_files_are_cut_together_and_a_prompts_are_not(site, wire, wrapped):
    logs = [File(b"FIRST %d" % n + b"." * 100_000 + b"LAST", "text/plain") for n in range(5)]
    result = ["The logs:", *logs, File(b"x" * 3000, "text/x-python")]
    server = serve(site, wire, [FETCH, "Seen."], result, wrapped=wrapped)
    assert site.client.submit("a", ["go", File(b"y" * 30_000, "text/x-python")]).result(30) == "Seen."
    sent = server.requests[-1].raw
    assert [sent.count(text) for text in (b"FIRST", b"LAST", b"are left out", b"x" * 3000)] == [5, 5, 5, 1]
    assert b"y" * 30_000 in sent and len(sent) < 55_000


@each_kind
def test_a_tools_file_that_overflows_the_context_is_left_out_and_the_model_is_told(site, wrapped):
    def script(request):
        return TOO_LONG if len(request.raw) > 50_000 else "No room." if b"too large" in request.raw else FETCH

    server = serve(site, "openai-chat", script, ["The book:", BOOK], wrapped=wrapped)
    assert [site.client.submit("a", "go", session="s").result(30) for _ in range(2)] == ["No room."] * 2
    assert len(server.requests) == 4
    with pytest.raises(RunFailed, match="maximum context length"):
        site.client.submit("a", ["Read:", BOOK]).result(30)


def test_a_summary_makes_room_for_a_tools_file_before_that_is_left_out(site):
    server = serve(site, "openai-chat", ["Hello.", FETCH, TOO_LONG, "The summary.", "Read."], BOOK)
    assert [site.client.submit("a", "go", session="s").result(30) for _ in range(2)] == ["Hello.", "Read."]
    assert b"The summary." in server.requests[-1].raw and b"application/pdf;base64" in server.requests[-1].raw


def test_results_that_overflow_even_without_their_files_are_summarised(site):
    server = serve(site, "openai-chat", [FETCH, TOO_LONG, TOO_LONG, "The summary.", "Done."], ["Words.", BOOK])
    assert site.client.submit("a", "go").result(30) == "Done."
    assert b"Words." not in server.requests[-1].raw


@each_kind
@pytest.mark.parametrize(
    ("words", "is_sent_again"),
    [
        ("image input is not supported - hint: you may need to provide the mmproj", False),
        ("Failed to load image or audio file", False),
        ("too many open files", True),
    ],
)
def test_a_500_leaves_a_file_out_only_if_it_says_that_the_file_cannot_be_read(site, words, is_sent_again, wrapped):
    server = serve(site, "openai-chat", [FETCH, HttpError(500, words), "Done."], SMALL, wrapped=wrapped)
    assert site.client.submit("a", "go").result(30) == "Done."
    assert [b"image_url" in request.raw for request in server.requests] == [False, True, is_sent_again]


def test_a_live_reader_never_sees_a_refused_response_joined_to_the_next(site):
    refused = Answer("Half of it ", cut=1, error=HttpError(400, "could not read image"))
    server, has_read = site.stack.enter_context(WireServer("google", [refused, "Whole."])), threading.Event()

    def wait_for_reader(ctx, messages):
        assert not server.requests or has_read.wait(30)

    site.serve(agents=[Agent("a", server.model(), hooks=Hooks(before_model=wait_for_reader))])
    shown = [""]
    for event in site.client.submit("a", ["See:", SMALL]).events(timeout=30):
        if event.type in ("text", "reset"):
            shown.append(shown[-1] + event.text if event.type == "text" else "")
            has_read.set()
    assert shown[1] and "Half of it ".startswith(shown[1]) and shown[2:] == ["", "Whole."]
