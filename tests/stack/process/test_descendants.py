"""What an attempt started ends with it. Where that is not sure, its reconciler's NotDone is not trusted."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from apps.spawners import of
from support import eventually, ledger

SHELLS = ["plain", "session", "daemon", "system", "posix_spawn", "thread"]
WAYS = [*SHELLS, "fork", "spawn", "forkserver"]


@pytest.fixture(autouse=True)
def no_payer_is_left(site):
    yield
    ledger.open_gate("pay")


def lives(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def payer(run):
    return eventually(lambda: of("waiting", f"{run.id}:1"), timeout=60)[0]["pid"]


def assert_paid_once_by_the_second_attempt(*runs):
    assert [run.result(60) for run in runs] == ["again"] * len(runs)
    eventually(lambda: not any(lives(entry["pid"]) for entry in ledger.entries("waiting")), "the payers to end")
    assert ledger.count("paid") == len(runs)


def tool_process():
    return psutil.Process(eventually(lambda: ledger.entries("entered"))[0]["pid"])


def kill_whole_worker(worker, *, watchdog):
    if watchdog:
        (found,) = [each for each in tool_process().children() if "tags.py" in " ".join(each.cmdline())]
        found.kill()
    worker.kill()


def move_to_another_host(site):
    (holder,) = site.raw.zrange(site.key("holders"), 0, -1)
    site.raw.hset(site.key("holder", holder.decode()), "process", "another-host/1")


def test_when_the_tools_process_is_killed(site):
    site.worker(app="spawners")
    runs = [site.client.enqueue("pay", {"how": how}) for how in WAYS]
    list(map(payer, runs))
    tool_process().kill()
    assert_paid_once_by_the_second_attempt(*runs)


def test_when_the_tool_raises_or_times_out_and_a_neighbour_goes_on(site):
    worker = site.worker(app="spawners")
    neighbour = site.client.enqueue("pay")
    spared = payer(neighbour)
    runs = [site.client.enqueue("pay", {"how": how, "then": "raise"}) for how in WAYS]
    runs += [site.client.enqueue(name) for name in ("impatient", "overdue")]
    assert [run.result(90) for run in runs] == ["again"] * len(runs)
    eventually(lambda: [entry["pid"] for entry in ledger.entries("waiting") if lives(entry["pid"])] == [spared])
    ledger.open_gate("pay")
    assert neighbour.result(30) == "first"
    assert ledger.count("paid") == len(runs) + 1
    assert "ended:" not in worker.err


def test_when_the_run_is_cancelled(site):
    site.worker(app="spawners")
    run = site.client.enqueue("cancellable")
    pid = payer(run)
    run.cancel()
    eventually(lambda: not lives(pid))
    assert ledger.count("paid") == 0


def test_when_a_step_inside_a_workflow_is_killed(site):
    site.worker(app="spawners")
    run = site.client.enqueue("workflow")
    eventually(lambda: ledger.count("waiting"))
    tool_process().kill()
    assert_paid_once_by_the_second_attempt(run)


@pytest.mark.parametrize("fate", ["supervisor", "both", "drain"])
def test_when_the_worker_ends_and_no_other_runs(site, fate):
    worker = site.worker("--lease", 1, "--drain", 0.1, app="spawners")
    run = site.client.enqueue("pay")
    pid = payer(run)
    (worker.signal_all if fate == "both" else worker.signal)(signal.SIGTERM if fate == "drain" else signal.SIGKILL)
    eventually(lambda: not lives(pid))
    site.worker(app="spawners")
    assert_paid_once_by_the_second_attempt(run)


def test_when_the_watchdog_is_killed_too_the_reconcilers_worker_ends_it(site):
    worker = site.worker("--lease", 1, app="spawners")
    run = site.client.enqueue("pay")
    pid = payer(run)
    kill_whole_worker(worker, watchdog=True)
    assert lives(pid)
    site.worker(app="spawners")
    assert_paid_once_by_the_second_attempt(run)


@pytest.mark.parametrize("how", ["daemon", "nothing"])
def test_a_hung_attempt_is_not_repeated_until_its_process_is_ended(site, how):
    site.worker("--drain", 2, app="spawners")
    run = site.client.enqueue("hang", {"how": how})
    hung = tool_process()
    site.worker(app="spawners")
    eventually(lambda: ledger.count("paid"), timeout=60)
    assert not lives(hung.pid)
    assert_paid_once_by_the_second_attempt(run)


def test_a_thread_that_stays_is_ended_with_its_process_before_the_call_is_repeated(site):
    site.worker(app="spawners")
    assert_paid_once_by_the_second_attempt(site.client.enqueue("leave_a_thread"))


@pytest.mark.parametrize("then", ["stay", "wait"], ids=["still running", "returns too late"])
def test_a_worker_that_lost_its_lease_ends_only_the_attempts_that_were_replaced(site, then):
    frozen = site.worker("--lease", 1, app="spawners")
    replaced, doubted = site.client.enqueue("repeatable", {"then": then}), site.client.enqueue("pay")
    pid, spared = payer(replaced), payer(doubted)
    frozen.signal_all(signal.SIGSTOP)
    site.worker(app="spawners")
    assert replaced.result(60) == "again"
    eventually(lambda: site.events(doubted, "not_done"))
    assert lives(pid)
    frozen.signal_all(signal.SIGCONT)
    eventually(lambda: not lives(pid))
    assert lives(spared)
    ledger.open_gate("pay")
    assert doubted.result(60) in ("first", "found")
    assert ledger.count("paid") == 2


def test_on_another_host_only_an_attempt_that_started_no_process_is_reconciled(site):
    worker = site.worker("--lease", 1, app="spawners")
    spawning, plain = site.client.enqueue("pay"), site.client.enqueue("pay", {"how": "nothing"})
    payer(spawning)
    eventually(lambda: ledger.count("entered") == 2)
    worker.signal_all(signal.SIGSTOP)
    move_to_another_host(site)
    kill_whole_worker(worker, watchdog=True)
    site.worker(app="spawners")
    eventually(lambda: site.events(spawning, "not_done") and site.events(plain, "not_done"))
    site.skip(3600)
    assert plain.result(60) == "again"
    (step,) = site.reaches(spawning, "uncertain").steps
    assert "may still be running, so a NotDone is not trusted" in step.waits_for
    assert "NotDone is not trusted" in json.dumps(site.cli("uncertain", "list", "--json").json())
    ledger.open_gate("pay")
    assert len(eventually(lambda: of("paid", step.idempotency_key))) == 1


def test_what_a_successful_call_left_running_outlives_failures_and_its_process(site):
    worker = site.worker(app="spawners")
    left = site.client.enqueue("pay", {"then": "return"})
    assert left.result(30) == "first"
    assert site.client.enqueue("pay", {"then": "raise"}).result(30) == "again"
    tool_process().kill()
    worker.wait_for_log("ended: SIGKILL")
    ledger.open_gate("pay")
    eventually(lambda: of("paid", f"{left.id}:1"))


def test_helpers_and_shared_pools_outlive_an_attempt_and_end_with_their_process(site):
    site.start("worker", "apps.spawners:sharing").wait_for_log("is ready")
    site.reaches(site.client.enqueue("use_shared", {"fail": True}), "failed")
    pids = site.client.enqueue("use_shared").result(30)
    assert pids == ledger.entries("shared")[0]["pids"] and all(map(lives, pids))
    os.kill(ledger.entries("shared")[0]["pid"], signal.SIGKILL)
    eventually(lambda: not any(map(lives, pids)))


def test_a_pool_that_the_attempt_grew_and_others_share_makes_not_done_untrusted(site):
    site.start("worker", "apps.spawners:sharing").wait_for_log("is ready")
    run = site.client.enqueue("through_shared_pool", {"detached": True})
    assert "NotDone is not trusted" in site.reaches(run, "uncertain").waits_for
    assert lives(payer(run)) and ledger.count("entered") == 1


def test_a_call_that_stays_in_a_shared_pool_is_ended_with_its_process_before_it_is_repeated(site):
    site.start("worker", "apps.spawners:sharing", "--drain", 1).wait_for_log("is ready")
    assert_paid_once_by_the_second_attempt(site.client.enqueue("through_shared_pool", {"detached": False}))


def test_multiprocessing_and_signals_work_as_in_any_program(site):
    worker = site.worker(app="spawners")
    (child,) = worker.children()
    for name in ("signals", "signals_on_the_loop"):
        assert site.client.enqueue(name).result(60) == [-signal.SIGTERM, 1, 7]
    runs = [site.client.enqueue("pools", {"method": method}) for method in ("fork", "spawn", "forkserver")]
    assert [run.result(90) for run in runs] == [[1, 4, 9]] * 3
    assert worker.children() == [child] and "takes no more steps" not in worker.err
