"""Compensation, signals, routes and `rq suspend`, with real workers that are stopped and killed."""

import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import Conflict, RunFailed
from support import eventually, ledger


def effects(kind):
    return [what.split()[1] for what in ledger.order() if what.startswith(kind)]


def at_rest(site, running=0):
    eventually(lambda: [(queue.queued, queue.running) for queue in site.admin.status().queues] == [(0, running)])


def test_a_tree_is_undone_in_reverse_across_a_killed_worker(site):
    worker, run = site.worker("--lease", 2, app="sagas"), site.client.enqueue("trip")
    for leg in ("a1", "b1", "a2", "b2"):
        run.signal(leg)
        eventually(lambda leg=leg: len(effects("charge")) and effects("charge")[-1] == leg)
        eventually(lambda: effects("begin").count("slow"))
        at_rest(site, running=1)
    run.signal("hurry")
    run.signal("give up")
    eventually(lambda: run.info().waits_for == "its child runs to stop")
    site.admin.pause("default")
    ledger.open_gate()
    eventually(lambda: any(step.kind == "compensation" for step in run.info().steps))
    worker.signal(signal.SIGKILL)
    worker.wait()
    site.admin.resume("default")
    site.worker(app="sagas")
    with pytest.raises(RunFailed, match="no trip"):
        run.result(60)
    assert effects("refund") == effects("charge")[::-1] == ["slow", "b2", "a2", "b1", "a1"]


def test_signals_outlast_a_failure_and_the_end_of_a_run(site):
    session, first = site.client.session("s"), site.client.enqueue("reply", session="s")
    first.signal("reply", "its own", key="once")
    session.signal("reply", "one")
    session.signal("reply", "two")
    site.worker(app="sagas")
    assert site.reaches(first, "failed").unreceived_signals == 1
    assert "1 not received" in site.cli("show", first.id).out
    ledger.open_gate("fixed")
    first.retry()
    later = [site.client.enqueue("reply", session="s") for _ in range(2)]
    assert [run.result(60) for run in (first, *later)] == ["its own", "one", "two"]


@pytest.mark.parametrize("to", ["run", "session"])
def test_a_signal_that_races_the_end_of_a_run_has_exactly_one_fate(site, to):
    ledger.open_gate("fixed")
    site.worker(app="sagas")

    def race(number):
        session, dice = site.client.session(str(number)), random.Random(number)
        run = site.client.enqueue("impatient", session=session.id)
        if number % 2:
            site.reaches(run, "waiting")
        session.signal("leave")
        time.sleep(dice.choice([0, 0.002, 0.01, 0.05]))
        try:
            (run if to == "run" else session).signal("reply", "here")
        except Conflict:
            return ["refused"] + ["received"] * bool(run.result(60))
        fates = ["received"] * bool(run.result(60))
        if to == "run":
            return fates + ["counted"] * run.info().unreceived_signals
        session.signal("reply", "later")
        return fates + ["passed on"] * (site.client.enqueue("reply", session=session.id).result(60) == "here")

    with ThreadPoolExecutor(4) as pool:
        fates = list(pool.map(race, range(60)))
    assert [each for each in fates if len(each) != 1] == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_routes_and_notices_are_the_new_codes_once_the_old_worker_has_gone(site, stop):
    site.worker("--queues", "new,default", app="sagas", ERRAND_QUEUE="new")
    old = site.worker("--lease", 1, "--queues", "old", app="sagas", ERRAND_QUEUE="old", TELL="1")
    site.admin.pause("old")
    stranded = site.client.enqueue("errand")
    assert stranded.info().steps[0].queue == "old"
    old.signal(stop)
    assert (stranded.result(60), site.client.enqueue("errand").result(60)) == ("new", "new")
    assert [info.kind for info in site.client.runs().runs] == ["task", "task"]


def test_a_worker_obeys_rq_suspend_until_its_duration_is_over_or_rq_resume(site):
    def rq(*arguments):
        command = [sys.executable, "-c", "from rq.cli import main; main()", *arguments, "--url", site.url]
        subprocess.run(command, check=True, capture_output=True)

    site.worker(app="sagas")
    rq("suspend")
    run = site.client.enqueue("errand")
    eventually(lambda: [site.raw.hget(key, "state") for key in site.raw.smembers("rq:workers")] == [b"suspended"])
    assert (run.status(), site.events(run, "intent")) == ("queued", [])
    rq("resume")
    run.result(60)
    rq("suspend", "--duration", "2")
    site.client.enqueue("errand").result(60)
    assert not site.raw.exists("rq:suspended")
