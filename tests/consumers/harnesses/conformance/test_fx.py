"""What is particular to fx. The tests beside this file run it with the other programs."""

import json
import secrets
from collections import Counter

import pytest

from perdure import File, RunFailed, tool
from perdure.consumers.harnesses.programs.wire_ai_sdk import AiSdk
from perdure.harnesses import Fx
from perdure.ops.testing import wire
from perdure.testing import Fault, Reply, drill
from perdure.workspaces import Local, Sandbox
from support import eventually, ledger
from support.harnesses import KINDS, calling
from support.pictures import SMALL, encoded
from support.processes import running

FX = KINDS["fx"]


@tool(approval=True)
def note(text: str):
    """Keep a note."""
    ledger.write("note", text=text)
    return "Noted."


def parts(request, kind):
    lists = (message["content"] for message in request.body["prompt"] if isinstance(message["content"], list))
    return [part for content in lists for part in content if part["type"] == kind]


def approve(site, run):
    (asked,) = eventually(site.client.approvals)
    site.reaches(run, "waiting")
    site.client.approve(asked.id, by="ann")


def test_the_users_settings_and_the_models_limits_hold(site):
    model = site.model()
    theirs = {"type": "http", "url": "http://127.0.0.1:1/mcp", "enabled": False}
    home = {
        ".fx/settings.json": json.dumps({"model": "scripted", "effort": "high"}),
        ".fx/mcp.json": json.dumps({"mcp": {"their-server": theirs}}),
        ".fx/AGENTS.md": "Write haiku.",
    }
    workspace = Sandbox(seed={"AGENTS.md": "Use tabs."})
    site.serve(agents=[Fx("coder", workspace=workspace, home=home, instructions="Answer in Frisian.")])
    assert site.client.submit("coder", "Go.").result(60) == "ok"
    (body,) = (request.body for request in model.requests)
    assert (body["model"], body["reasoning"], body["maxOutputTokens"]) == ("scripted", "high", 32_000)
    for words in ("You are fx", "Write haiku.", "Use tabs.", "Answer in Frisian.", "their-server"):
        assert words in json.dumps(body["prompt"])
    offered = {each["name"] for each in body["tools"]}
    assert offered & {"terminal", "subagent", "ask_user_question", "web_fetch", "perplexity_search"} == {"terminal"}


@pytest.mark.parametrize(("name", "shown"), [("scripted", [encoded(SMALL)]), ("acme/text-only", [])])
def test_an_image_reaches_a_model_that_takes_images(site, name, shown):
    model = site.model(lambda request: "Seen.")
    site.serve(agents=[Fx("coder", f"vercel:{name}")])
    for prompt in (["Look.", SMALL, File(b"a,b", "text/csv")], "Look again."):
        assert site.client.submit("coder", prompt, session="s").result(60) == "Seen."
        assert [part["data"] for part in parts(model.requests[-1], "file")] == shown
    assert ("are not shown" in json.dumps(model.requests[-1].body)) == (not shown)


def test_a_turn_goes_on_from_the_stored_session_with_its_calls_and_long_results_whole(site):
    text = 'token=sk-abcdefghijklmnopqrstuvwxyz012345\n"quoted"'  # fx masks such text in what it stores
    calls = [FX.shell("seq 1 9000"), *[FX.shell("seq 1 1000")] * 8, FX.tool("note", text=text)]

    def script(request):
        if request.turn == 0:
            return Reply(calls=calls)
        if request.turn == 1:
            return Reply(calls=[FX.tool("note", text="more")])
        if request.turn == 2:
            handle = request.results[0].split('"')[1]
            return Reply(calls=[("read_tool_result", {"handle": handle, "query": "8765"})])
        return request.results[-1]

    model = site.model(script)
    site.serve(agents=[FX.make("coder", tools=[note])])
    run = site.client.submit("coder", "Go.", session="s")
    approve(site, run)
    approve(site, run)
    assert "8765" in run.result(60)
    made = parts(model.requests[-1], "tool-call")
    assert (len(made), made[9]["toolName"], made[9]["input"]) == (12, "perdure_note", {"text": text})
    # fx rewrites the arguments of a call that it has made, so this one was not given again from the journal.
    assert (made[1]["input"], model.requests[-1].results[9]) == ({"action": "exec", "command": "seq 1 1000"}, "Noted.")
    assert "network_recovery" not in json.dumps([request.body for request in model.requests])


def test_neither_a_subagent_nor_a_command_in_the_background_holds_a_run_up(site):
    seconds = f"600.{secrets.randbelow(10**9)}"
    start = "terminal", {"request": {"action": "start", "command": f"sleep {seconds}"}}
    subagent = "subagent", {"command": {"create": {"name": "helper", "mode": "one_off", "prompt": "Help."}}}
    model = site.model(calling([FX.shell(f"sleep {seconds} & echo started"), start, subagent]))
    site.serve(agents=[FX.make("coder")])
    started, terminal, refused = json.loads(site.client.submit("coder", "Go.").result(60))
    assert ("started" in started, '"running"' in terminal, "unavailable_subagent" in refused) == (True, True, True)
    assert [request.prompt for request in model.requests] == ["Go."] * 2
    eventually(lambda: not running(["sleep", seconds]))


def test_output_is_live_and_the_key_is_sent_only_by_the_worker(site, tmp_path, monkeypatch):
    keys, received = [], AiSdk.received
    monkeypatch.setattr(AiSdk, "received", lambda *given: (keys.append(given[2]["authorization"]), received(*given))[1])
    (folder := tmp_path / "a repository").mkdir()
    slow = "echo Running é; until [ -e go ]; do sleep 0.05; done; seq 3000; until [ -e seen ]; do sleep 0.05; done"
    site.model(calling([FX.shell("echo before"), ("list_files", {}), FX.shell(slow)]))
    site.serve(agents=[FX.make("coder", workspace=Local(folder), api_key=lambda ctx: f"key-of-{ctx.tenant}")])
    run, live = site.client.submit("coder", "Go.", tenant="acme"), ""
    for event in run.events():
        if event.type == "output" and event.step != "1.r1c1":
            live += event.text
            (folder / ("seen" if "3000" in live else "go")).touch()
    assert live == "Running é\n" + "".join(f"{number}\n" for number in range(1, 3001))
    # The gateway reads five requests of fx, and the model two of the worker.
    assert Counter(keys) == {"Bearer perdure-holds-the-key": 5, "Bearer key-of-acme": 2}


def test_calls_that_are_made_up_malformed_or_denied_are_errors(site):
    bad = [("nope", {}), FX.tool("nope"), ("read_file", '{"path": '), ("perplexity_search", {}), FX.shell("touch no")]
    model = site.model(calling(bad))
    site.serve(agents=[FX.make("coder", approve=["terminal"])])
    run = site.client.submit("coder", "Go.", session="s")
    site.client.deny(eventually(site.client.approvals)[0].id, by="ann", reason="Not that.")
    assert ("Not that." in json.loads(run.result(60))[-1], site.client.session("s").files()) == (True, {})
    assert [part["toolName"] for part in parts(model.requests[-1], "tool-result")] == [name for name, _ in bad]
    assert [message.is_error for message in site.client.session("s").messages()[2:-1]] == [True] * 5


def test_a_failure_to_start_is_explained_in_its_own_words(site):
    site.model()
    site.serve(agents=[FX.make("coder", args=["--image", "missing.png"])])
    with pytest.raises(RunFailed, match=r"Before its first request.*missing\.png"):
        site.client.submit("coder", "Go.").result(60)


def test_a_copy_of_fx_that_a_command_starts_takes_neither_its_place_nor_its_session(site):
    outer = calling([FX.shell("/proc/$PPID/exe ask --yolo Inner.")], [FX.tool("note", text="x")])
    model = site.model(
        lambda request: Reply("From inside.", [FX.shell("touch no")]) if request.prompt == "Inner." else outer(request)
    )
    site.serve(agents=[FX.make("coder", tools=[note])])
    approve(site, run := site.client.submit("coder", "Go.", session="s"))
    inner, noted = json.loads(run.result(60))
    assert ("From inside." in inner, noted, site.client.session("s").files()) == (True, "Noted.", {})
    assert [request.prompt for request in model.requests] == ["Go.", "Inner.", "Go.", "Go."]


def test_the_providers_own_search_is_no_call_and_its_price_is_the_cost(site, monkeypatch):
    search = {"toolCallId": "s1", "toolName": "perplexity_search"}
    ending = {"finishReason": {"unified": "tool-calls"}, "providerMetadata": {"gateway": {"cost": "0.25"}}}
    searching = [
        {"type": "tool-call", "input": '{"query": "tea"}', **search},
        {"type": "tool-result", "result": {"results": ["Teapots"]}, **search},
        {"type": "finish", "usage": {"inputTokens": {"total": 7}}, **ending},
    ]
    path, plain = "/v3/ai/language-model", wire.FORMATS["/v3/ai/language-model"]
    events = [wire.event(None, **each) for each in searching]
    monkeypatch.setitem(wire.FORMATS, path, lambda reply, body, number: plain(reply, body, 2) if number > 1 else events)
    model = site.model(lambda request: "Found.")
    site.serve(agents=[FX.make("coder", workspace=Sandbox(network=True))])
    run = site.client.submit("coder", "Go.")
    assert (run.result(60), run.info().usage.cost, run.info().usage.input_tokens) == ("Found.", 0.25, 17)
    assert "perplexity_search" in [each["name"] for each in model.requests[0].body["tools"]]
    assert ("Teapots" in model.requests[1].results[0], len(model.requests)) == (True, 2)


def test_a_conversation_that_is_too_long_fails_the_run(site):
    model = site.model(lambda request: Fault.status(400, "prompt is too long: 300000 tokens > 200000 maximum"))
    site.serve(agents=[FX.make("coder")])
    with pytest.raises(RunFailed, match="too long"):
        site.client.submit("coder", "Go.").result(60)
    assert len(model.requests) == 1


@pytest.mark.timeout(400)
def test_the_drill_finds_no_violation(site, monkeypatch):
    monkeypatch.setenv("HARNESS", "fx")
    site.model(calling([FX.shell("echo reviewed >> NOTES.md"), FX.tool("open_pull_request", title="Notes")]))
    before = []

    def check(answer):
        return "PR 7" in answer and [each["notes"] for each in ledger.entries("pull")[before[-1] :]] == ["reviewed\n"]

    def reset():
        before.append(ledger.count("pull"))

    report = drill("apps.coders:app", "coder", "Go.", check=check, reset=reset, only="terminal")
    assert {window.check for window in report.windows} == {"passed"}
