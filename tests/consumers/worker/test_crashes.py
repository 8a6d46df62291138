"""Workers die, freeze and stop. Every process, signal and server here is real."""

import os
import signal

import psutil
import pytest

from apps import tasks
from perdure import NeedsAttention, tool
from perdure.testing import Reply
from support import eventually, ledger
from support.proxy import Proxy

SHORT = ("--lease", 1)


def steps_of(site, run, kind):
    return [entry.step for entry in site.events(run, kind)]


@pytest.mark.slow
# The writes of model, tool, model: the first claim, and three commits that each carry the next intent.
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("write", [1, 2, 3, 4])
@pytest.mark.parametrize("tool", ["note", "pay"])
def test_kill_around_every_write_of_a_three_step_run(site, tool, write, moment):
    model = site.model([Reply(calls=[(tool, {})]), "finished"])
    writes = []

    def judge(request):
        if b'"hash":' in request or (b'"serial":' in request and not writes):
            writes.append(request)
            return moment if len(writes) == write else None

    run = site.client.submit("chat", "go")
    with Proxy(site.server, judge, on_cut=lambda: doomed.signal_all(signal.SIGKILL)) as proxy:
        doomed = site.start("worker", "apps.agents:app", *SHORT, PERDURE_URL=proxy.url)
        assert doomed.wait().code == -signal.SIGKILL
    site.worker(app="agents")

    if tool == "pay" and (write, moment) in [(2, "after"), (3, "before")]:
        (step,) = site.reaches(run, "uncertain").steps
        assert ledger.count("pay") == (write == 3)
        site.admin.resolve(step.id, *(("done", "receipt") if ledger.count("pay") else ("not_done",)))
    assert run.result(30) == "finished"
    assert steps_of(site, run, "marker") == ["1", "1.1", "2"]
    lost = moment == "before"
    assert ledger.count(tool) == 1 + (tool == "note" and lost and write == 3)
    assert len(model.requests) == 2 + (lost and write in (2, 4))
    assert len({entry["key"] for entry in ledger.entries(tool)}) == 1


def test_a_dead_childs_step_resumes_without_waiting_for_the_lease(site):
    site.worker("--lease", 600)
    run = site.client.enqueue("note", {"gate": "go"})
    (first,) = eventually(ledger.entries)
    os.kill(first["pid"], signal.SIGKILL)
    eventually(lambda: ledger.count() == 2)
    ledger.open_gate()
    assert run.result(30) == "note 2"
    assert ledger.entries()[1]["key"] == first["key"]
    assert site.events(run, "aborted")[0].details == {"cause": "crash", "detail": "SIGKILL"}


def test_children_die_with_their_supervisor(site):
    worker = site.worker("--processes", 2)
    site.client.enqueue("hold_interpreter", {"seconds": 600})
    eventually(ledger.entries)
    children = worker.children()
    assert len(children) == 2
    worker.signal(signal.SIGKILL)

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(ended, children)))


def test_a_frozen_worker_cannot_overwrite_the_commit_of_its_successor(site):
    frozen = site.worker(*SHORT)
    run = site.client.enqueue("note", {"gate": "go"})
    eventually(ledger.entries)
    frozen.signal_all(signal.SIGSTOP)
    ledger.open_gate()
    successor = site.worker()
    assert run.result(30) == "note 2"

    frozen.signal_all(signal.SIGCONT)
    (late,) = eventually(lambda: site.events(run, "late"))
    assert (late.attempt, late.data) == (1, "note 1")
    assert run.result(0) == "note 2"
    successor.signal(signal.SIGTERM)
    successor.wait()
    assert site.client.enqueue("note").result(30).startswith("note")


def test_a_frozen_never_tool_is_not_started_again_and_settles_itself_on_thawing(site):
    frozen = site.worker(*SHORT)
    run = site.client.enqueue("pay", {"gate": "go"})
    eventually(ledger.entries)
    frozen.signal_all(signal.SIGSTOP)
    ledger.open_gate()
    site.worker()
    site.reaches(run, "uncertain")
    frozen.signal_all(signal.SIGCONT)
    site.reaches(run, "done")
    assert ledger.order() == ["pay", "paid"]
    assert site.admin.uncertain() == []


def test_an_interrupted_never_tool_can_be_reported_to_the_model_with_its_output(site):
    model = site.model([Reply(calls=[("pay_or_report", {"gate": "go"})]), "I will check"])
    site.worker(app="agents")
    run = site.client.submit("chat", "pay")
    os.kill(eventually(ledger.entries)[0]["pid"], signal.SIGKILL)
    assert run.result(30) == "I will check"
    (report,) = model.requests[-1].results
    assert "uncertain" in report and "SIGKILL" in report and "contacting the bank" in report
    assert ledger.order() == ["pay"]


def test_one_crasher_among_200_healthy_steps_is_the_only_one_parked(site):
    site.worker("--concurrency", 250)
    healthy = [site.client.enqueue("note", {"gate": "go"}) for _ in range(100)]
    crasher = site.client.enqueue("crash", {"after": "crash"})
    healthy += [site.client.enqueue("note", {"gate": "go"}) for _ in range(100)]
    eventually(lambda: ledger.count() == 200)
    ledger.open_gate("crash")
    # The healthy steps stay under way for as long as the crasher can still take any of them with it.
    eventually(lambda: len(site.events(crasher, "aborted")) >= 2)
    ledger.open_gate()

    with pytest.raises(NeedsAttention, match=r"parked.*SIGSEGV"):
        crasher.result(60)
    assert all(run.result(60).startswith("note") for run in healthy)
    (parked,) = site.admin.parked()
    assert (parked.run_id, parked.cause, parked.attempts) == (crasher.id, "crash", 5)
    assert parked.output == "about to crash"
    assert [(run.id, run.status) for run in site.client.pending()] == [(crasher.id, "parked")]

    ledger.open_gate("fixed")
    assert site.client.session(crasher.id).retry() == [crasher.id]
    assert crasher.result(30) == "fixed"


@pytest.mark.slow
def test_a_step_that_takes_its_whole_worker_down_parks_too(site):
    run = site.client.enqueue("kill_host")
    while run.status() != "parked":
        worker = site.start("worker", "apps.tasks:app", "--lease", 0.5)
        eventually(lambda worker=worker: worker.code is not None or run.status() == "parked")
        assert ledger.count() <= 6
    (step,) = site.admin.parked()
    assert (step.cause, step.attempts) == ("lost", 6)


def test_a_tool_that_holds_the_interpreter_lock_keeps_its_lease(site):
    site.worker(*SHORT)
    site.worker("--queues", "other", *SHORT)
    run = site.client.enqueue("hold_interpreter", {"seconds": 3})
    assert run.result(30) == "held"
    assert ledger.count() == 1


@pytest.mark.parametrize(
    ("task", "status"), [("hang_async", "parked"), ("hang_thread", "uncertain"), ("hang_loop", "uncertain")]
)
def test_a_deadline_frees_the_session_of_a_tool_that_hangs(site, task, status):
    site.worker("--drain", 0.5)
    hung = site.client.enqueue(task, session="s")
    following = site.client.enqueue("note", session="s")
    (step,) = site.reaches(hung, status).steps
    assert "deadline" in step.error
    if status == "parked":
        site.admin.discard_parked([hung.id])
    else:
        site.admin.resolve(step.id, "fail")
    assert following.result(30).startswith("note")
    assert hung.status() == "failed"


def test_sigterm_lets_running_steps_finish_and_claims_no_more(site):
    worker = site.worker()
    running = site.client.enqueue("pay", {"gate": "go"}, session="s")
    following = site.client.enqueue("note", session="s")
    eventually(ledger.entries)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("takes no more steps")
    ledger.open_gate()
    assert worker.wait().code == 0
    assert (running.status(), following.status()) == ("done", "queued")
    assert site.admin.status().workers == ()


@pytest.mark.slow
def test_a_drain_hands_steps_back_without_blame(site):
    safe, never = site.client.enqueue("note", {"gate": "go"}), site.client.enqueue("pay", {"gate": "go"})
    for deploy in range(1, 8):
        worker = site.worker("--drain", 0)
        eventually(lambda deploy=deploy: ledger.count("note") == deploy and ledger.count("pay"))
        worker.signal(signal.SIGTERM)
        assert worker.wait().code == 0
        assert (safe.status(), never.status()) == ("queued", "uncertain")
    assert {entry.details["cause"] for entry in site.events(safe, "aborted")} == {"drain"}
    assert ledger.count("pay") == 1


def test_a_draining_worker_and_a_new_one_of_the_same_name_strand_nothing(site):
    old = site.worker("--name", "web", "--drain", 60)
    runs = [site.client.enqueue("pay", {"gate": "go"}) for _ in range(10)]
    eventually(lambda: ledger.count("pay") == 10)
    old.signal(signal.SIGTERM)
    site.worker("--name", "web")
    runs += [site.client.enqueue("pay", {"gate": "go"}) for _ in range(10)]
    eventually(lambda: ledger.count("pay") == 20)
    assert len(site.admin.status().workers) == 2
    ledger.open_gate()
    assert old.wait().code == 0
    assert [run.result(30) for run in runs] == ["receipt"] * 20
    assert ledger.count("pay") == 20
    assert site.client.enqueue("note").result(30) == "note 1"
    assert len(site.admin.status().workers) == 1


@pytest.mark.parametrize("agent", ["claude", "responses"])
@pytest.mark.slow
def test_thinking_signatures_go_back_unchanged_after_a_restart(site, agent):
    signature = "EqQBCgIYAh+/==\u00e9"
    model = site.model([Reply(thinking="Hmm.", signature=signature, calls=[("note", {"gate": "go"})]), "done"])
    first = site.worker(*SHORT, app="agents")
    run = site.client.submit(agent, "think")
    eventually(ledger.entries)
    first.kill()
    ledger.open_gate()
    site.worker(app="agents")
    assert run.result(30) == "done"
    _, second = model.requests
    if agent == "claude":
        assert second.body["messages"][1]["content"][0] == {
            "type": "thinking",
            "thinking": "Hmm.",
            "signature": signature,
        }
    else:
        assert [item["encrypted_content"] for item in second.body["input"] if item.get("type") == "reasoning"] == [
            signature
        ]


def test_a_replay_needs_safe_in_the_code_deployed_now(site):
    worker = site.worker("--drain", 0)
    run = site.client.enqueue("note", {"gate": "go"})
    eventually(ledger.entries)
    worker.signal(signal.SIGTERM)
    worker.wait()
    site.serve(tasks=[tool(tasks.note.function, replay="never")])
    assert 'replay="never"' in site.reaches(run, "uncertain").waits_for
    assert ledger.count() == 1
