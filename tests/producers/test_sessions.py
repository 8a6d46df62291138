"""Busy sessions, files, appended messages, forks, resets and models."""

import base64
import json

import pytest

from apps import effects, tasks
from perdure import (
    Agent,
    Conflict,
    Context,
    File,
    InvalidInput,
    Message,
    NotFound,
    RunCancelled,
    SessionBusy,
    ToolCall,
    tool,
)
from perdure.testing import Reply
from support import eventually, ledger

MODEL = "openai-chat:scripted"


@tool(replay="safe", docs=["notes"])
def jot(ctx: Context, text: str):
    ctx.doc("notes")[text] = True


def script(request):
    verb, _, rest = request.prompt.partition(" ")
    calls = {"work": [("note", {"gate": "go"})], "jot": [("jot", {"text": rest})], "wire": [("wire", {"cents": 1})]}
    return Reply(calls=calls[verb]) if verb in calls and not request.turn else f"re: {request.prompt}"


@pytest.fixture
def model(both):
    model = both.model(script)
    both.serve(agents=[Agent("a", MODEL, tools=[tasks.note, jot, effects.wire])])
    return model


def sent(model):
    return [(message["role"], message.get("content")) for message in model.requests[-1].body["messages"]]


def say(site, prompt, session="s", **options):
    return site.client.submit("a", prompt, session=session, **options)


def test_an_input_steers_follows_up_or_is_rejected(both, model):
    host = say(both, "work")
    eventually(ledger.entries)
    later, steering, withdrawn = say(both, "later"), say(both, "faster", busy="steer"), say(both, "oops", busy="steer")
    with pytest.raises(SessionBusy):
        say(both, "never", busy="reject", key="k")
    assert withdrawn.withdraw() and not host.withdraw()
    ledger.open_gate()
    assert (steering.result(30), host.result(0), later.result(30)) == ("re: faster", "re: faster", "re: later")
    assert steering.info().joined_id == host.id and not steering.withdraw()
    assert [event.text for event in steering.events() if event.type == "model_replied"] == ["re: faster"]
    with pytest.raises(RunCancelled, match="withdrawn"):
        withdrawn.result(0)
    said = [message.content for message in both.client.session("s").messages()]
    assert said == ["work", "", "note 1", "faster", "re: faster", "later", "re: later"]
    assert [role for role, _ in sent(model)] == ["user", "assistant", "tool", "user", "assistant", "user"]
    assert say(both, "now", busy="reject", key="k").result(30) == "re: now"


def test_steering_that_comes_too_late_follows_up(site):
    model = site.model(lambda request: Reply(f"re: {request.prompt}", delay=0.3))
    site.serve(agents=[Agent("a", MODEL)])
    first = say(site, "one")
    eventually(lambda: model.requests)
    assert (say(site, "two", busy="steer").result(30), first.result(0)) == ("re: two", "re: one")


def test_cancelling_an_input_that_has_joined_cancels_the_run_that_it_joined(both, model):
    host = say(both, "work")
    eventually(ledger.entries)
    steering = say(both, "wire", busy="steer")
    ledger.open_gate()
    eventually(both.client.approvals)
    assert steering.status() == "waiting" and steering.cancel()
    assert (host.status(), steering.status()) == ("cancelled", "cancelled")


def test_images_and_files_reach_the_model_and_the_history(both, model, tmp_path):
    (tmp_path / "bill.pdf").write_bytes(b"%PDF" + bytes(50_000))
    files = (File(b"\x89PNG", "image/png"), File.read(tmp_path / "bill.pdf"))
    say(both, ["look", *files]).result(30)
    body = json.dumps(model.requests[0].body)
    assert all(f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}" in body for file in files)
    first = both.client.session("s").messages()[0]
    assert (first.content, first.files) == ("look", files)
    for bad in (
        lambda: File.read(tmp_path / "none.png"),
        lambda: File("text", "text/plain"),
        lambda: say(both, [b"x"]),
    ):
        with pytest.raises(InvalidInput):
            bad()


def test_appended_messages_call_no_model_and_never_split_a_run(both, model):
    session = both.client.session("s")
    session.append(
        [
            {"role": "user", "content": "imported"},
            Message("assistant", "", tool_calls=(ToolCall("c1", "old_tool", {"a": 1}),)),
            Message("tool", "found", tool_call_id="c1"),
        ]
    )
    run = say(both, "work")
    eventually(ledger.entries)
    session.append("A person here.")
    ledger.open_gate()
    run.result(30)
    say(both, "thanks").result(30)
    assert [content for _, content in sent(model)] == [
        "imported", None, "found", "work", None, "note 1", "re: work", "A person here.", "thanks",
    ]  # fmt: skip
    assert len(model.requests) == 3
    for bad in ([{"role": "system", "content": "x"}], [Message("tool", "x", tool_call_id="c9")], [7]):
        with pytest.raises(InvalidInput, match=r"essage 1"):
            session.append(bad)


def test_a_fork_has_the_conversation_and_the_documents_as_they_were(both, model):
    first, second = say(both, "jot one"), say(both, "jot two")
    second.result(30)
    session = both.client.session("s")
    cursor = list(first.events())[-1].cursor
    for at, notes, length in [
        (None, 2, 8),
        (first.id, 1, 4),
        (cursor, 1, 4),
        (f"{second.id}:1", 1, 6),
        (f"{second.id}:1.1", 2, 7),
    ]:
        fork = session.fork(at=at)
        assert (len(fork.doc("notes")), len(fork.messages())) == (notes, length)
        assert say(both, "jot three", fork.id).result(30) == "re: jot three"
        assert sent(model)[0] == ("user", "jot one") and len(fork.fork().doc("notes")) == notes + 1
    assert (len(session.messages()), session.doc("notes")) == (8, {"one": True, "two": True})
    with pytest.raises(Conflict, match="exists"):
        session.fork("s")
    for missing in (lambda: session.fork(at=f"{first.id}:9"), both.client.session("empty").fork):
        with pytest.raises(NotFound):
            missing()


def test_a_fork_inherits_no_request_for_approval_and_no_grant(both, model):
    run = say(both, "wire")
    (request,) = eventually(both.client.approvals)
    fork = both.client.session("s").fork("f")
    both.client.approve(request.id)
    run.result(30)
    say(both, "wire", fork.id)
    assert eventually(both.client.approvals)[0].session_id == "f"
    assert ledger.count("wire") == 1


def test_a_reset_empties_the_context_and_keeps_the_rest(both, model):
    session = both.client.session("s")
    say(both, "jot one").result(30)
    delayed = say(both, "sent before the reset", delay=60)
    session.reset()
    both.skip_time(61)
    delayed.result(30)
    assert sent(model) == [("user", "sent before the reset")]
    assert (len(session.messages()), session.doc("notes")) == (6, {"one": True})
    say(both, "hi", session.fork().id).result(30)
    assert len(sent(model)) == 3
    say(both, "work")
    with pytest.raises(SessionBusy):
        session.reset()


def test_a_session_changes_its_model(both, model):
    session = both.client.session("s")
    say(both, "jot one").result(30)
    session.set_model("anthropic:claude-sonnet-5-5")
    for each in (session, session.fork()):
        say(both, "hi", each.id).result(30)
        assert model.requests[-1].path == "/v1/messages"
    session.set_model(None)
    say(both, "hi").result(30)
    assert model.requests[-1].body["model"] == "scripted"
