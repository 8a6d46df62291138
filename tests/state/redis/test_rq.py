"""Stock RQ sees perdure's jobs and workers, and can run its steps."""

import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from rq import Queue
from rq.job import Job
from rq.serializers import JSONSerializer

from perdure import Client
from perdure.testing import Reply
from support import eventually, ledger
from support.server import die_with_parent

RQ = str(Path(sys.executable).with_name("rq"))


def rq(site, *arguments):
    site.needs_one_server("RQ's tools")
    command = [RQ, *arguments, "--url", site.url, "-S", "json"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def stock_worker(site, *flags, app="tasks"):
    site.needs_one_server("RQ's tools")
    command = [RQ, "worker", "perdure.default", "--url", site.url, "-S", "json", "-w", "support.stock.PromptWorker"]
    env = os.environ | {"PERDURE_APP": f"apps.{app}:app"}
    worker = subprocess.Popen([*command, *flags], env=env, preexec_fn=die_with_parent)
    site.stack.callback(worker.wait)
    site.stack.callback(worker.kill)
    return worker


def test_rq_sees_queued_delayed_running_and_parked_steps_and_our_workers(site):
    site.worker("--name", "ours", "--concurrency", 1)
    site.reaches(site.client.enqueue("hang_async"), "parked")
    running = site.client.enqueue("pay", {"gate": "go"})
    eventually(ledger.entries)
    site.client.enqueue("note")
    site.client.enqueue("note", delay=600)

    queue, parked = (Queue(f"perdure.{name}", site.raw, serializer=JSONSerializer) for name in ("default", "parked"))
    ids = [*queue.job_ids, *queue.scheduled_job_registry.get_job_ids(), *queue.started_job_registry.get_job_ids()]
    jobs = [Job.fetch(job, site.raw, serializer=JSONSerializer) for job in ids + parked.job_ids]
    assert [(job.get_status(), job.description) for job in jobs] == [
        ("queued", "task:note"), ("scheduled", "task:note"), ("started", "task:pay"), ("queued", "task:hang_async"),
    ]  # fmt: skip
    assert {job.func_name for job in jobs} == {"perdure.consumers.stock.run"}
    assert abs((datetime.now(UTC) - jobs[0].created_at).total_seconds()) < 120
    info = rq(site, "info", "--raw")
    assert "perdure.default 1" in info and "perdure.parked 1" in info and "ours-" in info
    ledger.open_gate()
    assert running.result(30) == "receipt"  # `rq info` ran RQ's reaper, which left it alone


@pytest.mark.slow
def test_a_stock_worker_runs_an_agent_beside_ours(site):
    site.model([Reply(calls=[("pay", {})]), "paid"])
    ours = site.worker("--concurrency", 1, app="agents")
    busy = site.client.enqueue("note", {"gate": "go"})
    eventually(ledger.entries)
    run = site.client.submit("chat", "pay")
    assert stock_worker(site, "--max-jobs", "1", app="agents").wait(90) == 0
    ledger.open_gate()
    assert (run.result(30), busy.result(30), ledger.count("pay")) == ("paid", "note 1", 1)
    workers = [entry.details["worker"] for entry in site.events(run, "intent")]
    assert workers[0].startswith("rq-") and not workers[1].startswith("rq-") and ours.code is None
    assert site.raw.keys("rq:job:*") == []


@pytest.mark.slow
def test_a_stock_worker_follows_the_replay_policy(site):
    run = site.client.enqueue("pay", {"gate": "go"})
    stock_worker(site)
    os.kill(eventually(ledger.entries)[0]["pid"], signal.SIGKILL)
    site.worker()
    site.reaches(run, "uncertain")
    assert ledger.order() == ["pay"]


def test_rq_empty_loses_no_run(site):
    run = site.client.enqueue("pay")
    rq(site, "empty", "perdure.default")
    assert site.raw.llen("rq:queue:perdure.default") == 0
    site.worker()
    assert run.result(30) == "receipt"


def test_rq_key_prefix_and_the_namespace_cover_every_key(site):
    os.environ.update(RQ_KEY_PREFIX="acme", PERDURE_NAMESPACE="shop")
    site.worker()
    assert Client(site.url).enqueue("note", key="k").result(30) == "note 1"
    Client(site.url).enqueue("note", delay=600)
    assert all(key.startswith(b"acme:") for key in site.raw.scan_iter())
    assert "shop.default" in rq(site, "info", "--raw")
