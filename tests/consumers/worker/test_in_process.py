"""`Worker` runs an app that no module holds."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from apps import desk
from perdure import App, InvalidInput, Worker, tool
from support import eventually, ledger

SCRIPT = """
from __future__ import annotations
import sys, time
from pydantic import BaseModel
from perdure import Agent, App, Client, Worker
from support import eventually, ledger

class Order(BaseModel):
    number: int

def ship(order: Order) -> int:
    ledger.write("began")
    time.sleep(0.3)
    return order.number

Worker(App([Agent("clerk", "openai:scripted")], [ship])).start()
print(Client().submit("clerk", "Hello").result(40))
Client().enqueue("ship", {"order": {"number": 7}}, key="k")
eventually(ledger.count)
"""


def test_a_script_runs_its_own_agents_and_drains_when_it_exits(site):
    site.model(["Hi."])
    env = os.environ | {"PERDURE_URL": site.url}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Hi.\n", "")
    assert site.client.enqueue("ship", {"order": {"number": 7}}, key="k").result(0) == 7


def test_a_new_version_of_an_app_replaces_the_old_one_and_no_other(site):
    for name, answer in (("other", 0), ("task", 1), ("task", 2)):
        site.stack.enter_context(Worker(App(tasks=[tool(lambda a=answer: a, name=name)]), site.url))
    assert {site.client.enqueue("task").result(40) for _ in range(10)} == {2}
    assert site.client.enqueue("other").result(40) == 0
    assert [each.name for each in threading.enumerate()].count("perdure-worker") == 2


def test_a_step_that_outlasts_the_drain_is_uncertain_and_the_worker_can_start_again(site):
    def pay():
        ledger.write("pay")
        ledger.pass_gate()

    site.stack.callback(ledger.open_gate)
    with Worker(App(tasks=[pay, tool(lambda: 1, name="one")]), site.url, drain=0.05) as worker:
        run = site.client.enqueue("pay")
        eventually(ledger.count)
    assert run.status() == "uncertain"
    with worker:
        assert site.client.enqueue("one").result(40) == 1


def test_what_is_wrong_is_raised_to_the_caller(site):
    def lifespan():
        raise KeyError("DATABASE_URL")
        yield

    with pytest.raises(KeyError, match="DATABASE_URL"):
        Worker(App(lifespan=lifespan), site.url).start()
    for app, options, fix in (("shop:app", {}, "pass App"), (App(), {"queues": "a"}, "queues=")):
        with pytest.raises(InvalidInput, match=fix):
            Worker(app, site.url, **options)


@pytest.mark.parametrize("kills", [1, 2])
def test_it_resumes_a_step_that_a_killed_worker_left(site, kills):
    run = site.client.enqueue("held_safely")
    for number in range(1, kills + 1):
        worker = site.start("worker", "apps.desk:app", "--lease", 1)
        eventually(lambda number=number: ledger.count("held") == number)
        worker.signal_all(signal.SIGKILL)
    ledger.open_gate()
    with Worker(desk.app, site.url):
        assert (run.result(40), site.client.enqueue("held_safely").result(40)) == ("let go", "let go")
