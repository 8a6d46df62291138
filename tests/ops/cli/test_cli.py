import os
import signal
import socket

import pytest

from perdure.testing import Fault, Reply
from support import eventually, ledger


@pytest.mark.slow
def test_submit_and_look(site):
    site.model([Reply(calls=[("note", {})]), "[red]the answer\x1b[2J"])
    run = site.cli("submit", "chat", "hello", "--session", "s", "--key", "k").out.strip()
    assert site.cli("submit", "chat", "hello", "--session", "s", "--key", "k", "--json").json()["id"] == run
    assert "no worker serves queue 'default'" in site.cli("pending").out
    assert [(found["id"], found["status"]) for found in site.cli("pending", "--json").json()] == [(run, "queued")]
    assert "No worker is running" in site.cli("status").out
    assert "no worker serves it" in site.cli("doctor").out

    site.worker(app="agents")
    waited = site.cli("submit", "chat", "hello", "--session", "s", "--key", "k", "--wait")
    assert waited.out == "[red]the answer\\x1b[2J\n"
    assert site.cli("status", run).out == "done\n"
    assert site.cli("status", "--json").json()["queues"][0]["workers"] == 1
    shown = site.cli("show", run).out
    assert "note (safe)" in shown and "[red]the answer" in shown and "\x1b" not in shown
    assert [entry["type"] for entry in site.cli("show", run, "--json").json()["journal"]].count("marker") == 3
    assert site.cli("doctor", "--json").json()["problems"] == []


@pytest.mark.slow
def test_run_works_in_the_foreground_and_stops_its_worker(site):
    model = site.model([Reply(calls=[("pay", {})]), "paid"])
    assert site.cli("run", "apps.agents:app", "chat", "pay").out == "paid\n"
    assert site.admin.status().workers == ()
    model.inject(Fault.status(401, "bad key"))
    assert "bad key" in site.cli("run", "apps.agents:app", "chat", "pay", code=1).err
    assert "Its agents are: chat" in site.cli("run", "apps.agents:app", "cat", "pay", code=1).err


def test_a_failed_task_is_retried(site):
    worker = site.worker()
    failed = site.cli("enqueue", "fail", "{}", "--wait", "--json", code=1)
    assert "out of paper" in failed.err and "\x1b" not in failed.err + worker.err
    ledger.open_gate("fixed")
    run = failed.json()["id"]
    partly = site.cli("retry", run, "run_missing", "--json", code=1)
    assert partly.json() == [run] and "no run 'run_missing'" in partly.err
    assert site.client.run(run).result(30) == "fixed"


def test_parked_runs_are_handled_one_by_one_by_filter_or_all(site):
    worker = site.worker("--unknown-grace", 0)
    a, b, c, d = runs = [site.client.enqueue(name, session=name) for name in ("a", "b", "c", "hang_async")]
    for run in runs:
        site.reaches(run, "parked")
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert len(site.cli("parked", "list").out.splitlines()) == 5
    assert [step["run_id"] for step in site.cli("parked", "list", "--cause", "exhausted", "--json").json()] == [d.id]
    assert "deadline" in site.cli("parked", "show", d.id).out
    assert "--all" in site.cli("parked", "retry", code=1).err
    assert site.cli("parked", "retry", a.id, "--json").json() == [a.id]
    assert "Nothing was changed" in site.cli("parked", "discard", a.id, b.id, code=1).err
    assert site.cli("parked", "discard", "--task", "b", "--by", "ann", "--json").json() == [b.id]
    assert site.cli("parked", "retry", "--all", "--json").json() == [c.id, d.id]
    assert [run.status() for run in runs] == ["queued", "failed", "queued", "queued"]
    assert "by ann" in site.cli("show", b.id).out
    assert site.cli("parked", "list", "--json").json() == []


@pytest.mark.parametrize(
    ("decision", "status", "payments"),
    [(["--done", '"r-1"'], "done", 1), (["--not-done"], "done", 2), (["--fail"], "failed", 1)],
)
def test_an_uncertain_call_is_resolved(site, decision, status, payments):
    site.worker()
    run = site.client.enqueue("pay", {"gate": "go"})
    os.kill(eventually(ledger.entries)[0]["pid"], signal.SIGKILL)
    site.reaches(run, "uncertain")
    ledger.open_gate()
    assert "contacting the bank" in site.cli("uncertain", "list").out
    (step,) = site.cli("uncertain", "list", "--json").json()
    site.cli("uncertain", "resolve", step["id"], *decision, "--by", "ann")
    assert "by ann" in site.cli("uncertain", "resolve", step["id"], "--fail", code=1).err
    site.reaches(run, status)
    assert ledger.count("pay") == payments


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["worker"], "set PERDURE_APP"),
        (["worker", "missing:app"], "no module 'missing'"),
        (["worker", "apps.tasks:application"], "Use apps.tasks:app"),
        (["worker", "apps.tasks:app", "--lease", "0"], "0.5 seconds or more"),
        (["worker", "apps.tasks:app", "--queues", "a,parked"], "dead-letter"),
        (["worker", "apps.tasks:app", "--url", "memory://"], "one process"),
        (["enqueue", "t", "{a: 1}"], "not JSON"),
        (["enqueue", "t", "[" * 100_000], "nested too deeply"),
        (["enqueue", "t", "[]"], "pass a mapping"),
        (["submit", "a", "hi", "--at", "tomorrow"], "ISO time"),
        (["submit", "a", "hi", "--delay", "nan"], "0 seconds or more"),
        (["show", "nothing"], "no run 'nothing'"),
        (["status", "--url", "localhost"], "redis://HOST"),
        (["status", "--namespace", "a:b"], "letters, digits"),
        (["uncertain", "resolve", "x"], "exactly one"),
    ],
    ids=range(15),
)
def test_bad_input_gets_an_error_with_its_fix_and_no_traceback(site, arguments, fix):
    assert fix in site.cli(*arguments, code=1).err
    assert site.client.pending() == []


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("x = 1\n1 / 0", "broken.py:3: ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("def lifespan():\n    raise OSError('no database')\n    yield\napp = App(lifespan=lifespan)", "no database"),
        ("app = App([Agent('a', 'gpt')])", "PROVIDER:MODEL"),
    ],
    ids=range(4),
)
def test_a_broken_app_is_explained(site, tmp_path, source, fix):
    (tmp_path / "broken.py").write_text("from perdure import Agent, App\n" + source)
    assert fix in site.cli("worker", "broken:app", code=1).err


def test_a_taken_metrics_port_is_explained(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --metrics-port" in site.cli("worker", "--metrics-port", taken.getsockname()[1], code=1).err


def test_run_says_what_it_waits_for(site):
    command = site.start("run", "apps.effects:app", "clerk", "pay").wait_for_log("perdure approvals approve")
    site.client.approve(site.client.approvals()[0].id)
    assert command.wait().out == "wired\n"
