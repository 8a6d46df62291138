"""The npm clients of both protocols, against `perdure serve` and real workers."""

import base64
import signal
from pathlib import Path

import pytest

from apps import chatting
from apps.chatting import SECRET
from perdure.ops.server import tokens
from support import eventually, ledger

LOOKED_UP = {"name": "look_up", "input": {"order": 7}, "output": "Order 7 is a teapot."}
STORY = ["story", "One moment.", "Once upon a time."]


@pytest.fixture
def api(site):
    site.run_app(chatting.app)
    return site.api()


def start_worker(site, *flags, **env):
    """Without waiting for it, so that it starts alongside the server."""
    return site.start("worker", "apps.chatting:app", *flags, **env)


def outputs(view):
    return [call["output"] for call in view.calls]


def test_a_conversation_with_tools_files_and_a_typed_answer(site, api, open_page, protocol):
    page = open_page(api, "a/b c")
    view = page.send("look").settled()
    assert (view.texts, view.calls, view.error) == (["look", "One moment.", LOOKED_UP["output"]], [LOOKED_UP], None)
    assert vars(page.resend().settled()) == vars(view)

    file = {"mediaType": "text/plain", "filename": "note.txt", "base64": base64.b64encode(b"milk").decode()}
    assert "milk" in page.send("Read it", [file]).settled().texts[-1]
    view = page.send("stumble").settled()
    assert (outputs(view)[-1], view.texts[-1], view.error) == ("The call failed.", "It went wrong.", None)
    prompts = [message for message in site.client.session("a/b c").messages() if message.role == "user"]
    assert [message.content for message in prompts] == ["look", "Read it", "stumble"]
    assert [(file.name, file.data) for file in prompts[1].files] == [("note.txt", b"milk")]

    if protocol == "chat":
        again = page.regenerate().settled()
        assert (again.texts, "cannot be regenerated" in again.error) == (view.texts, True)
    assert "cannot be edited" in page.edit("look again").settled().error
    assert len(site.client.runs().runs) == 3
    assert open_page(api, agent="judge").send("rate it").settled().data == [["result", {"score": 3}]]


@pytest.mark.parametrize("opening", ["Once upon", "There was"])
def test_the_text_appears_once_across_a_workers_death(site, open_page, opening):
    doomed, page = start_worker(site, "--lease", 1), open_page(site.api())
    page.send("story").until(lambda view: view.texts[-1:] == ["Once upon"])
    doomed.kill()
    start_worker(site, OPENING=opening)
    (run,) = site.client.runs().runs
    eventually(lambda: site.events(run, "aborted"))
    page.until(lambda view: view.texts[-1] == opening)
    ledger.open_gate()
    view = page.settled()
    assert view.texts == ["story", "One moment.", f"{opening} a time."]
    assert (view.thinking, view.calls, view.error) == (f"Begin with {opening}.", [LOOKED_UP], None)


@pytest.mark.parametrize(("protocol", "ends_meanwhile"), [("chat", False), ("chat", True), ("ag-ui", False)])
def test_a_client_reconnects_after_the_server_and_the_worker_have_died(site, open_page, ends_meanwhile):
    doomed, api = start_worker(site, "--lease", 1, OPENING="In a land"), site.api()
    page = open_page(api)
    page.send("story").until(lambda view: view.texts[-1:] == ["In a land"])
    api.command.kill()
    doomed.kill()
    assert page.settled().error
    start_worker(site)
    site.api("--port", api.port)
    if ends_meanwhile:
        ledger.open_gate()
        site.client.run(site.client.runs().runs[0].id).result(40)
    page.reconnect()
    page.until(lambda view: view.texts[-1].startswith("Once upon"))
    ledger.open_gate()
    view = page.settled()
    assert (view.texts, view.calls, view.error) == (STORY, [LOOKED_UP], None)
    assert (view.thinking, len(site.client.runs().runs)) == ("Begin with Once upon.", 1)


def test_a_reloaded_page_gets_the_answer_and_a_stopping_server_says_so(site, api, open_page):
    first = open_page(api)
    first.send("story").until(lambda view: view.texts[-1:] == ["Once upon"])
    second = open_page(api)
    first.stop()
    second.reconnect().until(lambda view: view.texts == ["One moment.", "Once upon"])
    api.command.signal(signal.SIGTERM)
    assert "server is stopping" in second.settled().error
    api.command.wait()
    site.api("--port", api.port)
    second.resend().until(lambda view: view.busy and not view.error)
    ledger.open_gate()
    view = second.settled()
    assert (view.texts, view.calls, view.error) == (STORY[1:], [LOOKED_UP], None)
    assert first.resend().settled().texts == STORY


def test_approvals_are_decided_in_the_chat(site, api, open_page):
    page = open_page(api)
    requests = sorted(page.send("both").settled().requests, key=lambda each: each["input"]["cents"])
    assert [(each["name"], each["input"]) for each in requests] == [("refund", {"cents": 5}), ("refund", {"cents": 6})]
    assert {each["id"] for each in open_page(api).reconnect().settled().requests} == {each["id"] for each in requests}
    view = page.reply({requests[0]["id"]: True, requests[1]["id"]: False}).settled()
    assert (sorted(outputs(view)), view.requests, view.error) == (
        ["Refunded 5.", "The call was not approved."],
        [],
        None,
    )
    assert view.texts == ["both", "One moment.", "Refunded 5. The call was denied, and was not made."]
    assert [each["cents"] for each in ledger.entries("refund")] == [5]

    # Beside a call that goes on waiting.
    (request,) = page.send("beside").settled().requests
    page.reply({request["id"]: True}).until(lambda view: outputs(view)[2:] == [None, "Refunded 5."])
    site.client.session("c").signal("go", "Went.")
    assert page.settled().texts[-1] == "Went. Refunded 5."

    # The stream tells the truth when someone else has decided first.
    (request,) = page.send("refund").settled().requests
    site.client.deny(request["id"])
    view = page.reply({request["id"]: True}).settled()
    assert (outputs(view)[-1], view.error, ledger.count("refund")) == ("The call was not approved.", None, 2)


def test_an_approved_call_is_made_once_across_a_workers_death(site, open_page):
    doomed, page = start_worker(site, "--lease", 1, OPENING="In a land"), open_page(site.api())
    (request,) = page.send("refund slowly").settled().requests
    page.reply({request["id"]: True}).until(lambda view: view.texts[-1] == "In a land")
    doomed.kill()
    ledger.open_gate()
    start_worker(site)
    view = page.settled()
    assert (view.texts, outputs(view)) == (["refund slowly", "One moment.", "Once upon a time."], ["Refunded 5."])
    assert ledger.count("refund") == 1


def test_a_user_who_may_not_approve_waits_for_someone_who_may(site, open_page):
    secret = tokens.add(Path("tokens.toml"), "ann", "produce", "ann", [])
    site.run_app(chatting.app)
    page = open_page(site.api("--tokens", "tokens.toml"), token=secret)
    view = page.send("refund").until(lambda view: view.data)
    assert (view.busy, view.requests, view.data) == (True, [], [["waiting", {"approvals": ["refund"]}]])
    site.client.approve(site.client.approvals()[0].id, arguments={"cents": 3})
    view = page.settled()
    assert view.calls == [{"name": "refund", "input": {"cents": 3}, "output": "Refunded 3."}]
    assert (view.data, view.error) == ([["waiting", {"approvals": []}]], None)


@pytest.mark.parametrize("protocol", ["chat"])  # an AG-UI client must answer its interrupts first
def test_a_message_behind_an_open_approval_shows_it_again(site, api, open_page):
    page = open_page(api)
    page.send("refund").settled()
    (request,) = page.send("hurry").settled().requests
    view = page.reply({request["id"]: True}).settled()
    assert (view.texts, view.error) == (["refund", "One moment.", "hurry", "You said hurry."], None)
    assert (outputs(view)[-1], ledger.count("refund")) == ("Refunded 5.", 1)


@pytest.mark.parametrize("protocol", ["chat"])
def test_a_message_that_joins_a_run_takes_over_its_answer(site, api, open_page):
    page = open_page(api)
    page.send("wait").until(lambda view: view.calls)
    page.send("and then")
    eventually(lambda: len(site.client.runs().runs) == 2)
    site.client.session("c").signal("go", "Went.")
    view = page.settled()
    assert (view.texts, outputs(view)) == (["wait", "One moment.", "and then", "You said and then."], ["Went."])


def answer(page, protocol, text):
    """Each protocol's own way: a message, or the reply to an interrupt."""
    return page.send(text) if protocol == "chat" else page.reply({page.settled().requests[0]["id"]: text})


def test_a_message_answers_a_question_and_a_handoff_goes_on_in_the_stream(site, api, open_page):
    page = open_page(api)
    view = page.send("ask slowly").settled()
    assert (view.texts, view.calls) == (["ask slowly", "One moment.", "Which one?"], [])
    assert "Blue" in str([view.data, view.requests])
    page.send("blue").until(lambda view: view.texts[-1] == "Once upon")
    page.stop().settled()
    ledger.open_gate()
    eventually(lambda: not site.client.pending())
    assert page.reconnect().settled().texts == [*view.texts, "blue", "Once upon a time."]
    assert [m.content for m in site.client.session("c").messages() if m.role == "tool"] == ["Blue"]

    view = page.send("transfer").settled()
    assert (view.texts[-2:], view.data[-1]) == (["One moment.", "The clerk here."], ["handoff", {"agent": "clerk"}])
    assert page.send("hello").settled().texts[-1] == "The clerk here."
    assert len(site.client.runs().runs) == 3


def test_the_progress_and_requests_of_descendants_reach_the_user(site, api, open_page, protocol):
    page = open_page(api)
    view = page.send("delegate").settled()
    assert (view.texts[-1], ["progress", {"done": 1, "total": 2, "message": "Asking"}] in view.data) == (
        "How much?",
        True,
    )
    assert answer(page, protocol, "a lot").settled().texts.count("How much?") == 2
    (request,) = answer(page, protocol, "12").settled().requests
    assert (request["name"], request["input"]) == ("refund", {"cents": 12})
    view = page.reply({request["id"]: True}).settled()
    assert (view.texts.count("Refunded 12."), view.error, ledger.count("refund")) == (1, None, 1)
    assert {call["name"]: call["output"] for call in view.calls} == {
        "delegate": "Refunded 12.",
        "refund": "Refunded 12.",
    }


def test_a_run_that_cannot_go_on_ends_the_stream_with_an_error(site, api, open_page):
    endings = {
        "fail": "could not finish",
        "park": "held up by a fault",
        "doubt": "was interrupted",
        "wait": "cancelled",
    }
    pages = {word: open_page(api, word).send(word) for word in endings}
    pages["wait"].until(lambda view: view.calls)
    site.client.run(site.client.runs(session="wait").runs[0].id).cancel(reason=SECRET)
    for word, page in pages.items():
        view, (run,) = page.settled(), site.client.runs(session=word).runs
        assert (endings[word] in view.error, run.id in view.error) == (True, True), view
        assert (SECRET in str(view), "Half a" in view.texts) == (False, False)
    assert "held up by a fault" in pages["park"].send("hello?").settled().error
    assert pages["fail"].send("hello").settled().texts[-1] == "You said hello."
