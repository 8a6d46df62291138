"""A wrapped program's commands: those that it leaves in the background, and their live output."""

import json
import secrets

import pytest

from perdure import tool
from perdure.consumers.execution.output import Output
from perdure.testing import Reply
from perdure.workspaces import Local
from support import eventually
from support.harnesses import KINDS, PROGRAMS, calling
from support.processes import running

# fx ends what a command leaves behind, and keeps the two streams apart: see test_fx.py.
each_program = pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "fx"])


@tool(approval=True)
def ship():
    return "Shipped."


def in_background(name, command, milliseconds=250):
    """With the program's own option, if it has one."""
    if name == "codex":
        return "exec", f"text(await tools.exec_command({json.dumps({'cmd': command, 'yield_time_ms': milliseconds})}))"
    if name.startswith("claude"):
        return "Bash", {"command": command, "run_in_background": True}
    return KINDS[name].shell(f"({command}) &")


def wait_for(file):
    return f"until [ -s {file} ]; do sleep 0.05; done"


@each_program
def test_output_is_live_and_background_commands_last_until_the_answer(site, name, tmp_path):
    kind, seconds = KINDS[name], f"600.{secrets.randbelow(10**9)}"
    (folder := tmp_path / "a repository").mkdir()
    server = in_background(name, f"{wait_for('asked')}; echo served > answer; sleep {seconds}")
    client = f"sleep {seconds} & echo started é; {wait_for('asked')}; {wait_for('answer')}; seq 3000 >&2; cat answer"
    site.model(calling([server], [kind.shell(f"{client}; {wait_for('seen')}; exit 3")]))
    site.serve(agents=[kind.make("coder", workspace=Local(folder))])
    run, live = site.client.submit("coder", "Go."), ""
    for event in run.events():
        if event.type == "output" and event.step == "1.r2c1":
            live += event.text
            (folder / ("seen" if "served" in live else "asked")).write_text("yes")
    assert live == "started é\n" + "".join(f"{number}\n" for number in range(1, 3001)) + "served\n"
    assert "3000\nserved" in json.loads(run.result(60))[1]
    eventually(lambda: not running(["sleep", seconds]))


@pytest.mark.parametrize("name", ["claude-code", "claude-agent-sdk"])
def test_a_session_goes_on_after_its_background_commands_were_stopped(site, name):
    turns = [[in_background(name, "sleep 600")], [KINDS[name].tool("ship")], [in_background(name, "sleep 600")]]
    replies = [*(Reply(calls=calls) for calls in turns), "First.", "Second."]
    model = site.model(lambda request: replies.pop(0))
    site.serve(agents=[KINDS[name].make("coder", tools=[ship])])
    run = site.client.submit("coder", "Go.", session="s")
    site.reaches(run, "waiting")
    site.client.approve(site.client.approvals()[0].id, by="ann")
    assert (run.result(60), site.client.submit("coder", "Again.", session="s").result(60)) == ("First.", "Second.")
    assert site.events(run, "aborted") == []
    sent = json.dumps(model.requests[-1].body)
    assert ("Again." in sent, "First." in sent, "stopped when you end your turn" in sent) == (True, True, True)


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode"])
def test_a_command_keeps_its_output_and_exit_code_at_its_end_and_at_its_timeout(site, name, monkeypatch):
    written, write = [], Output.write
    monkeypatch.setattr(
        Output, "write", lambda self, text, kind: (written.append((kind, text)), write(self, text, kind=kind))
    )
    failing, slow = "echo out; echo err >&2; exit 37", "echo before; sleep 600"
    if name == "codex":
        calls = [in_background(name, failing, 30_000), in_background(name, slow, 3000)]
    else:
        calls = [KINDS[name].shell(failing), KINDS[name].shell(slow)]
        calls[1][1]["timeout"] = 3000
    site.model(calling(calls))
    site.serve(agents=[KINDS[name].make("coder")])
    failed, stopped = json.loads(site.client.submit("coder", "Go.").result(60))
    shown = "".join(text for kind, text in written if kind == "output")
    assert (shown.count("out\nerr"), "out\nerr" in failed.replace("\\n", "\n"), "before" in stopped) == (1, True, True)
    assert "37" in failed or name == "opencode"  # which does not tell its model
