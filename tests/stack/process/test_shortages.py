"""A worker that is short of threads, memory or files slows down, and nothing else changes."""

import os

import pytest

from support import ledger


def assert_each_paid_once(site, runs, payments):
    for run in runs:
        run.result(120)
    keys = [entry["key"] for entry in ledger.entries("paid")]
    assert len(keys) == len(set(keys)) == payments
    events = [entry for run in runs for entry in site.events(run)]
    assert {entry.details["cause"] for entry in events if entry.type == "aborted"} <= {"unstarted"}
    assert "uncertain" not in {entry.type for entry in events}
    return sum(entry.type == "aborted" for entry in events)


def test_150_payments_on_40_threads(site):
    runs = [site.client.enqueue("pay", {"seconds": 1}) for _ in range(150)]
    worker = site.worker(app="cramped", THREADS="40")
    assert 0 < assert_each_paid_once(site, runs, 150) < 200, "it must claim less, and not spin"
    assert worker.err.count("Raise its limits") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a user that has no other processes")
@pytest.mark.parametrize("name", ["pay", "pay_by_command"])
def test_150_payments_within_a_limit_of_40_threads_and_processes(site, name):
    runs = [site.client.enqueue(name, {"seconds": 0.5}) for _ in range(150)]
    site.worker(app="cramped", TASKS="40")
    assert assert_each_paid_once(site, runs, 150) > 0


def test_steps_and_asyncio_threads_share_a_few_threads(site):
    runs = [site.client.enqueue("pay_in_steps", {"count": 10})]
    runs += [site.client.enqueue(name, {"seconds": 0.2}) for name in ("pay", "pay_with_a_file") * 5]
    site.worker(app="cramped", THREADS="8")
    assert assert_each_paid_once(site, runs, 20) > 0


def test_a_worker_claims_no_more_steps_than_it_has_files_for(site):
    runs = [site.client.enqueue("pay_with_a_file", {"seconds": 0.5}) for _ in range(150)]
    worker = site.worker(app="cramped", FILES="100")
    assert_each_paid_once(site, runs, 150)
    assert "short of files" in worker.err
