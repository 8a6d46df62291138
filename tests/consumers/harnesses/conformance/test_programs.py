"""What each wrapped program does, beside coming back from a crash."""

import json
import os
import re
import secrets
import shutil
import signal

import psutil
import pytest

from perdure import Context, File, Retry, RunFailed, tool
from perdure.consumers.harnesses.programs import driver, gateway
from perdure.testing import Fault, Reply
from perdure.workspaces import Local, Sandbox
from support import eventually, ledger
from support.harnesses import KINDS, OTHER_PROVIDERS, PROGRAMS, calling
from support.processes import running

each_program = pytest.mark.parametrize("name", PROGRAMS)
each_wire = pytest.mark.parametrize("name", [*PROGRAMS, *OTHER_PROVIDERS])


@tool(approval=True, workspace=True)
def deploy(ctx, to: str):
    """Deploy the workspace."""
    ledger.write("deploy")
    ctx.workspace.write("receipt", f"deployed to {to}")
    return "Deployed."


def sleeper():
    return f"600.{secrets.randbelow(10**9)}"


def conversation(request):
    return request.body.get("messages") or request.body.get("prompt") or request.body["input"]


def programs_at_work():
    ours = psutil.Process().children(recursive=True)
    return [each for each in psutil.process_iter(["name"]) if each.info["name"] == "bwrap" and each in ours]


@each_wire
def test_an_approval_frees_the_process_and_the_provider_sees_its_own_conversation(site, name):
    kind = KINDS[name]
    calls = [kind.shell("echo one"), kind.tool("deploy", to="live"), kind.shell("cat receipt")]
    model = site.model(lambda request: "Done." if request.turn else Reply("Working.", calls, thinking="Hm."))
    site.serve(agents=[kind.make("coder", tools=[deploy], instructions="Answer in Frisian.")])
    run = site.client.submit("coder", "Ship it.", session="s")
    eventually(lambda: site.client.approvals() and run.status() == "waiting" and not programs_at_work())
    (asked,) = site.client.approvals()
    assert (asked.run_id, asked.tool, asked.arguments) == (run.id, "deploy", {"to": "live"})
    site.client.approve(asked.id, by="ann")
    assert (run.result(60), ledger.count("deploy"), run.info().usage.requests) == ("Done.", 1, 2)

    last = model.requests[-1]
    said = ["one", "Deployed.", "deployed to live"]
    assert (last.turn, [word in result for word, result in zip(said, last.results, strict=True)]) == (1, [True] * 3)
    sent = json.dumps(last.body)
    assert [words in sent for words in ("Frisian", "Hm.", "perdure: go on", "recorded_call")] == [
        True,
        name != "fx",  # it never sends thinking back
        False,
        False,
    ]
    assert [message.role for message in site.client.session("s").messages()] == [
        "user",
        "assistant",
        *["tool"] * 3,
        "assistant",
    ]
    mirrored = {each.step for each in site.events(run, "files") if each.details["volume"] == "harness"}
    assert mirrored >= {"1.r1c1", "1.r1c3"}
    assert "".join(event.text for event in run.events() if event.type == "text") == "Working.Done."


@each_wire
def test_a_command_that_was_cut_with_the_network_open_is_reported_and_not_repeated(site, name):
    kind, seconds = KINDS[name], sleeper()
    model = site.model(calling([kind.shell("echo first"), kind.shell(f"echo pushed $((6 * 7)); sleep {seconds}")]))
    options = {"app": "coders", "HARNESS": name, "NETWORK": "1", "TMPDIR": str(site.folder)}
    worker = site.worker("--processes", 1, "--lease", 1, **options)
    run = site.client.submit("coder", "Go.")
    commands = eventually(lambda: running(["sleep", seconds]))
    eventually(lambda: any("pushed 42" in (step.output or "") for step in run.info().steps))
    worker.kill()
    assert psutil.wait_procs(commands, timeout=20)[1] == []
    site.worker("--processes", 1, **options)
    first, cut = json.loads(run.result(90))
    assert ("first" in first, "is uncertain" in cut, len(model.requests)) == (True, True, 2)
    assert "Its output until then:\npushed 42" in cut
    assert (
        seconds in json.dumps(conversation(model.requests[1])),
        "recorded_call" in json.dumps(model.requests[1].body),
    ) == (True, False)


@each_program
@pytest.mark.parametrize("where", ["sandbox", "local"])
def test_commands_get_only_the_listed_variables_and_never_the_key(site, name, where, tmp_path):
    kind = KINDS[name]
    os.environ.update(LISTED="shown", UNLISTED="s3cr3t-variable", ALSO_LISTED="s3cr3t-key")
    (tmp_path / "host-file").write_text("s3cr3t-file")
    (tmp_path / "repository").mkdir()
    beyond = f"cat /proc/*/environ {tmp_path}/host-file | tr '\\0' '\\n' | grep s3cr3t;" * (where == "sandbox")
    site.model(
        calling(
            [kind.shell(f"env | grep -e shown -e s3cr3t -e ^HOME=; grep -rs 's3cr3t-[k]ey' ~; {beyond} touch made")]
        )
    )
    workspace = Sandbox() if where == "sandbox" else Local("repository")
    site.serve(agents=[kind.make("coder", workspace=workspace, env=["LISTED", "ALSO_LISTED"], api_key="s3cr3t-key")])
    (told,) = json.loads(site.client.submit("coder", "Look.", session="s").result(60))
    assert ("LISTED=shown" in told, "s3cr3t" in told, "HOME=" in told, f"HOME={tmp_path}\n" in told) == (
        True,
        False,
        True,
        False,
    )
    assert "made" in (site.client.session("s").files() if where == "sandbox" else os.listdir("repository"))


@each_program
def test_a_session_goes_on_through_a_cancellation_a_fork_and_a_reset(site, name):
    kind, seconds = KINDS[name], sleeper()
    calls = [kind.shell("echo half-done"), kind.shell(f"touch lost; sleep {seconds}")]
    model = site.model(lambda request: Reply(calls=calls) if request.prompt.endswith("Hang.") else "Noted.")
    site.serve(agents=[kind.make("coder")])

    def sent(prompt, session):
        assert site.client.submit("coder", prompt, session=session).result(60) == "Noted."
        return json.dumps(conversation(model.requests[-1]))

    assert "attachments/" in sent(["--help: my name is Wobbe.", File(b"a,b", "text/csv", "../x.csv")], "s")
    run = site.client.submit("coder", "Hang.", session="s")
    commands = eventually(lambda: running(["sleep", seconds]))
    run.cancel()
    assert (psutil.wait_procs(commands, timeout=20)[1], site.reaches(run, "cancelled").steps) == ([], ())
    site.client.session("s").append("Said by the app.")
    fork = site.client.session("s").fork("f")
    told = sent("And now?", "f")
    assert ([words in told for words in ("Wobbe", "half-done", "Said by the app.")], fork.files()) == ([True] * 3, {})
    fork.reset()
    assert "Wobbe" not in sent("Who am I?", "f")


@each_program
def test_the_providers_failures_are_retried_parked_and_requeued_by_perdure(site, name):
    model = site.model(["Fine."])
    model.inject(Fault.truncate(), Fault.status(429, retry_after=0.1))
    site.serve(agents=[KINDS[name].make("coder", retry=Retry(2, delay=0.01))])
    run = site.client.submit("coder", "Go.")
    assert site.reaches(run, "parked").steps[-1].kind == "model"
    model.inject(Fault.status(401, "bad key"))
    run.retry()
    with pytest.raises(RunFailed, match="bad key"):
        run.result(60)
    run.retry()
    assert (run.result(60), len(model.requests)) == ("Fine.", 4)


@each_program
def test_a_call_past_a_limit_is_undone_and_the_model_is_told(site, name):
    kind = KINDS[name]
    site.model(calling([kind.shell("echo kept > kept")], [kind.shell("seq 1 9999 > large")], [kind.shell("ls")]))
    site.serve(agents=[kind.make("coder", workspace=Sandbox(max_bytes=1000))])
    _, stopped, listed = json.loads(site.client.submit("coder", "Go.").result(90))
    assert ("limit of 1,000 bytes" in stopped, "kept" in listed, "large" in listed) == (True, True, False)


@pytest.mark.parametrize("name", ["claude-code", "opencode", "pi"])
def test_a_program_summarises_a_conversation_that_is_too_long(site, name):
    kind, refused = KINDS[name], []

    def script(request):
        sent = json.dumps(conversation(request))
        if refused and "A-SHORT-SUMMARY" not in sent:
            return "<summary>A-SHORT-SUMMARY</summary>"
        if refused:
            return "Done."
        if request.turn < 4:
            return Reply("word " * 20_000, [kind.shell(f"echo {request.turn}")])
        refused.append(request)
        return Fault.status(
            400, "prompt is too long: 300000 tokens > 200000 maximum", error_type="context_length_exceeded"
        )

    site.model(script)
    site.serve(agents=[kind.make("coder")])
    run = site.client.submit("coder", "Go.", session="s")
    assert run.result(90) == "Done."
    assert not any("SUMMARY" in message.content for message in site.client.session("s").messages())


@each_wire
def test_a_program_waits_for_a_slow_model_and_is_offered_no_way_online(site, name, monkeypatch):
    monkeypatch.setattr(gateway, "_QUIET_SECONDS", 0.05)
    model = site.model([Reply("At last.", delay=0.5)])
    site.serve(agents=[KINDS[name].make("coder")])
    run = site.client.submit("coder", "Go.")
    assert next(event.text for event in run.events() if event.type == "text") == "At l"
    assert (run.result(60), len(model.requests)) == ("At last.", 1)
    assert not re.search(
        r'"type": "web_|"name": "(WebSearch|Agent|task|spawn_agent)"', json.dumps(model.requests[0].body)
    )


def test_a_copy_of_the_program_that_a_command_starts_cannot_take_its_place_or_call_tools(site):
    kind = KINDS["claude-code"]
    program = os.path.realpath(shutil.which("claude"))
    outer = calling([kind.shell(f"echo Inner. | {program} --print")])
    site.model(
        lambda request: (
            Reply("From inside.", [kind.shell("touch no")]) if "Inner." in request.prompt else outer(request)
        )
    )
    site.serve(agents=[kind.make("coder")])
    run = site.client.submit("coder", "Go.", session="s")
    assert ("From inside." in json.loads(run.result(60))[0], site.client.session("s").files()) == (True, {})
    assert run.info().usage.requests == 3


def test_a_draining_worker_hands_a_program_on_between_calls(site):
    kind, seconds = KINDS["claude-code"], f"1.{secrets.randbelow(10**9)}"
    model = site.model(calling([kind.shell(f"sleep {seconds}; echo slept"), kind.shell("echo next")]))
    options = {"app": "coders", "HARNESS": "claude-code", "NETWORK": "1"}
    worker, run = site.worker(**options), site.client.submit("coder", "Go.")
    eventually(lambda: running(["sleep", seconds]))
    worker.signal(signal.SIGTERM)
    assert worker.wait().code == 0
    site.worker(**options)
    assert (json.loads(run.result(60)), len(model.requests), site.events(run, "aborted")) == (["slept", "next"], 2, [])


def test_codex_summarises_at_its_own_threshold(site, monkeypatch):
    monkeypatch.setattr(driver, "_SPARE_SECONDS", 0)
    kind = KINDS["codex"]

    def script(request):
        if "CONTEXT CHECKPOINT" in request.prompt:
            return Reply("A-SHORT-SUMMARY", delay=6)  # longer than a call may take
        return "Done." if "A-SHORT-SUMMARY" in request.prompt else Reply(calls=[kind.shell("seq 1 5000")])

    site.model(script)
    site.serve(
        agents=[kind.make("coder", workspace=Sandbox(timeout=5), args=["-c", "model_auto_compact_token_limit=2000"])]
    )
    assert site.client.submit("coder", "Go.", session="s").result(60) == "Done."
    assert not any("SUMMARY" in message.content or message.is_error for message in site.client.session("s").messages())


def test_calls_that_the_model_made_up_are_errors_and_a_file_read_before_a_wait_can_be_edited(site):
    kind, path = KINDS["claude-code"], {"file_path": "/workspace/a"}
    made_up = [("Nope", {}), kind.tool("recorded_call", original="x"), kind.tool("deploy", where="?")]
    edit = "Edit", {**path, "old_string": "old", "new_string": "new"}
    site.model(calling(made_up, [("Read", path)], [kind.tool("deploy", to="live")], [edit]))
    site.serve(agents=[kind.make("coder", tools=[deploy], workspace=Sandbox(seed={"a": "old"}))])
    run = site.client.submit("coder", "Go.", session="s")
    eventually(lambda: site.client.approvals() and not programs_at_work())
    site.client.approve(site.client.approvals()[0].id, by="ann")
    run.result(60)
    results = [message.is_error for message in site.client.session("s").messages() if message.role == "tool"]
    assert (results, site.client.session("s").files()["a"]) == ([True] * 3 + [False] * 3, b"new")


@each_program
def test_a_result_reaches_the_model_whatever_the_program_makes_of_the_arguments(site, name):
    @tool
    async def pay(cents: int, urgent: bool):
        ledger.write("pay")
        return "Paid."

    @tool(replay="safe")
    async def nap(ctx: Context):
        await ctx.sleep("nap", 1)

    kind = KINDS[name]
    os.mkdir("repository")
    site.model(calling([kind.tool("pay", cents="7", urgent="yes")], [kind.tool("nap")]))
    site.serve(agents=[kind.make("coder", tools=[pay, nap], workspace=Local("repository"))])
    assert ("Paid." in json.loads(site.client.submit("coder", "Go.").result(90))[0], ledger.count()) == (True, 1)


def test_one_of_a_programs_own_tools_can_need_approval(site):
    kind = KINDS["claude-code"]
    write = "Write", {"file_path": "/workspace/yes", "content": "x"}
    site.model(calling([kind.shell("touch no"), write]))
    site.serve(agents=[kind.make("coder", approve=["Bash", "Write"])])
    run = site.client.submit("coder", "Go.", session="s")
    site.client.deny(eventually(site.client.approvals)[0].id, by="ann", reason="Not that.")
    site.client.approve(eventually(site.client.approvals)[0].id, by="ann")
    assert ("Not that." in json.loads(run.result(60))[0], site.client.session("s").files()) == (True, {"yes": b"x"})


@pytest.mark.parametrize(("network", "said"), [(False, "were undone"), (True, "is uncertain")])
def test_a_call_past_the_workspaces_timeout_is_stopped(site, monkeypatch, network, said):
    monkeypatch.setattr(driver, "_SPARE_SECONDS", 0)
    kind = KINDS["pi"]
    site.model(calling([kind.shell("touch made; sleep 600")]))
    site.serve(agents=[kind.make("coder", workspace=Sandbox(timeout=1, network=network))])
    (told,) = json.loads(site.client.submit("coder", "Go.", session="s").result(60))
    assert ("limit of 1 s" in told, said in told, site.client.session("s").files()) == (True, True, {})


def test_an_approval_that_would_guard_nothing_is_refused(site):
    model = site.model()
    site.serve(agents=[KINDS["codex"].make("coder", approve=["shell"])])
    with pytest.raises(RunFailed, match=r"names 'shell'.*It has: exec,"):
        site.client.submit("coder", "Go.").result(60)
    assert model.requests == []


def test_a_program_that_cannot_start_fails_its_run_with_what_it_said(site):
    site.model()
    site.serve(agents=[KINDS["claude-code"].make("coder", args=["--no-such-flag"])])
    with pytest.raises(RunFailed, match=r"Before its first request.*no-such-flag"):
        site.client.submit("coder", "Go.").result(60)


@each_wire
def test_a_programs_responses_are_judged_as_an_agents_are(site, name):
    @tool
    def pay():
        """Pay."""
        ledger.write("pay")

    kind = KINDS[name]
    calls = [kind.shell("echo ran > proof"), kind.tool("pay")]
    script = [Reply("Working.", calls, stop="max_tokens"), " ", Reply("No.", calls, stop="refusal")]
    model = site.model(lambda request: script.pop(0) if script else "")
    site.serve(agents=[kind.make("coder", tools=[pay], retry=Retry(delay=0.001))])
    run = site.client.submit("coder", "Go.", session="s")
    with pytest.raises(RunFailed, match="refused"):
        run.result(60)
    assert (ledger.count("pay"), list(site.client.session("s").files())) == (0, [])
    assert ["It was not run" in result for result in model.requests[-1].results] == [True, True]

    script.append(Reply(calls=[kind.tool("pay")]))
    run.retry()
    assert (run.result(60), run.info().incomplete, ledger.count("pay")) == ("", "empty", 1)
    # Two ask once more by themselves. fx gives that up if a backoff between the tries restarts it.
    assert len(model.requests) in {"claude-code": [10], "fx": [8, 9, 10]}.get(name, [7])
