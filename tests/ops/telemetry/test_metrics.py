"""Workers' metrics, the fleet's gauges, and the signal that wakes a fleet from zero."""

import signal
import time

import pytest

from support import eventually, ledger
from support.api import scrape
from support.server import free_port


def shows(read, expected):
    try:
        eventually(lambda: expected.items() <= read().items())
    except AssertionError:
        assert {name: read().get(name) for name in expected} == expected


def test_a_workers_metrics_add_up_over_children_that_come_and_go(site):
    port = free_port()
    worker = site.worker("--processes", 2, "--concurrency", 5, "--metrics-port", port, app="desk")
    notes = [site.client.enqueue("note", {"gate": "go"}) for _ in range(10)]
    eventually(lambda: ledger.count() == 10)
    assert len({entry["pid"] for entry in ledger.entries()}) == 2
    queued, since = site.client.enqueue("fail"), time.monotonic()
    eventually(lambda: time.monotonic() - since > 0.3)
    ledger.open_gate()
    site.reaches(queued, "failed"), site.reaches(site.client.enqueue("flaky"), "parked")
    (run := site.client.submit("parrot", "hi")).result()
    expected = {
        "steps_total done default note": len(notes),
        "step_duration_seconds_count done default note": len(notes),
        "steps_total failed default fail": 1,
        "steps_total parked default flaky": 1,
        "step_retries_total default flaky": 1,
        "steps_total parrot done default": 2,
        "tokens_total parrot input": run.usage().input_tokens,
        "tokens_total parrot output": run.usage().output_tokens,
        "queue_wait_seconds_count default": 14,
        "redis_errors_total": 0,
        "process_deaths_total": 0,
    }
    shows(lambda: scrape(port), expected)
    found = scrape(port)
    assert found["queue_wait_seconds_sum default"] >= 0.29
    assert round(found["cost_dollars_total parrot"], 9) == round(run.usage().cost, 9) > 0

    site.reaches(site.client.enqueue("crash"), "parked")
    expected |= {
        "process_deaths_total": 5,
        "steps_total interrupted default crash": 5,
        "step_retries_total default crash": 4,
    }
    shows(lambda: scrape(port), expected)

    worker.signal(signal.SIGSTOP)  # so that only the children can have met the errors
    site.server.kill()
    worker.wait_for_log("Trying again")
    site.server.start()
    worker.signal(signal.SIGCONT)
    assert eventually(lambda: scrape(port)["redis_errors_total"])


def test_the_fleets_gauges(site):
    api = site.api()
    names = (
        "queue_depth default",
        "queue_oldest_seconds default",
        "parked_steps",
        "uncertain_steps",
        "approvals_pending",
        "workers",
    )
    shows(api.metrics, dict.fromkeys(names, 0) | {"redis_up": 1})
    for task in ("flaky", "doubtful", "fail", "note"):
        site.client.enqueue(task)
    site.client.enqueue("wire", {"cents": 1})
    site.client.enqueue("note", queue="other")
    site.client.enqueue("note", queue="other", delay=600)
    site.worker(app="desk")
    site.skip_time(660)
    site.raw.config_set("maxmemory", 10**9)
    shows(
        api.metrics,
        dict.fromkeys(("parked_steps", "uncertain_steps", "approvals_pending", "workers"), 1)
        | {"queue_depth default": 0, "queue_depth other": 1, "queue_delayed other": 1, "queue_workers other": 0}
        | {
            "runs_ended_total done": 1,
            "runs_ended_total failed": 1,
            "unfinished_runs": 5,
            "redis_memory_limit_bytes": 10**9,
        },
    )
    site.raw.config_resetstat()
    found = api.metrics()
    assert not {"cmdstat_scan", "cmdstat_keys"} & site.raw.info("commandstats").keys()
    assert found["timer_lag_seconds other"] >= 59
    assert (
        min(
            found["queue_oldest_seconds other"],
            found["attention_oldest_seconds parked"],
            found["redis_memory_used_bytes"],
        )
        > 0
    )


@pytest.mark.slow
def test_demand_wakes_a_fleet_from_zero_and_a_burst_worker_brings_it_back(site):
    api = site.api()

    def served_from_zero(demand):
        shows(api.metrics, {"workers": 0, "queue_demand default": demand})
        site.cli("worker", "apps.desk:app", "--burst", "--lease", 0.5)
        shows(api.metrics, {"workers": 0, "queue_demand default": 0, "orphaned_steps": 0})

    first, later = site.client.submit("parrot", "hi"), site.client.enqueue("note", delay=3600)
    served_from_zero(1)
    assert (first.status(), later.status()) == ("done", "waiting")

    site.skip_time(3600)
    served_from_zero(1)
    assert later.status() == "done"

    worker, cut = site.worker("--lease", 1, app="desk"), site.client.enqueue("note", {"what": "cut", "gate": "go"})
    eventually(lambda: ledger.count("cut"))
    worker.kill()
    ledger.open_gate()
    shows(api.metrics, {"orphaned_steps": 1, "queue_depth default": 0})
    served_from_zero(1)
    assert cut.result(0) == "cut 2"

    overdue = site.client.enqueue("listen", deadline=60)
    served_from_zero(1)
    site.skip_time(30)
    site.raw.hincrby(site.key("meta"), "clock_skip", 60_000)  # skip_time would fire the deadline itself
    served_from_zero(1)
    assert overdue.status() == "cancelled"


def test_a_schedule_that_is_due_is_demand(site):
    api = site.api()
    site.cli("worker", "apps.effects:ticking", "--burst")
    shows(api.metrics, {"workers": 0, "queue_demand default": 1})
    before = ledger.count("tick")
    site.cli("worker", "apps.effects:ticking", "--burst")
    assert ledger.count("tick") > before

    site.skip_time(120)
    site.cli("worker", "apps.tasks:app", "--burst")  # an app that no longer has the schedule
    assert site.raw.zcard(site.key("ticks")) == 0


def test_a_burst_worker_does_not_wait_for_a_live_workers_step(site):
    site.worker()
    run = site.client.enqueue("pay", {"gate": "go"})
    eventually(ledger.count)
    site.cli("worker", "apps.tasks:app", "--burst")
    assert run.status() == "running"


def test_a_time_limit_drains(site):
    run = site.client.enqueue("pay", {"gate": "go"})
    worker = site.start("worker", "apps.tasks:app", "--burst", "--max-time", 2)
    worker.wait_for_log("takes no more steps")
    left = site.client.enqueue("note")
    ledger.open_gate()
    assert (worker.wait().code, run.status(), left.status()) == (0, "done", "queued")
