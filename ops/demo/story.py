"""The demo's two acts: a worker killed mid-run, and a crash loop."""

import signal
import sys
import time
from contextlib import ExitStack

from perdure.ops.demo import shop
from perdure.ops.demo.stage import LEASE_SECONDS, Stage
from perdure.ops.journal_table import print_journal
from perdure.ops.printing import evidence, say, table
from perdure.producers.client import Run

_PROMPT = "My teapot arrived broken. Please refund order 7."


def play(model: str | None, url: str | None, namespace: str | None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that everything is still cleaned up
    with ExitStack() as stack:
        stage = Stage(stack, model, url, namespace)
        _kill_mid_run(stage)
        _crash_loop(stage)


def _settled(run: Run) -> bool:
    return run.status() not in ("queued", "running", "waiting")


def _kill_mid_run(stage: Stage) -> None:
    def refunds() -> list[tuple[str, int, str]]:
        return shop.query("select * from refunds", book=stage.book)

    def answering() -> bool:
        steps = run.info().steps if refunds() else ()
        asked = stage.scripted is None or stage.scripted.open_requests > 0
        return asked and any(step.kind == "model" and step.status == "running" for step in steps)

    say("\n1. An agent refunds an order, and its worker is killed", "bold")
    stage.start_worker()
    run = stage.client.submit("support", _PROMPT, key=f"ticket-{time.time_ns()}")
    say(f'Submitted "{_PROMPT}" as {run.id}')
    stage.wait_until(lambda: answering() or _settled(run))
    if _settled(run):
        say("The run ended before there was a refund to interrupt, so no worker was killed.")
    else:
        stage.worker.kill()
        stage.worker.wait()
        killed = time.monotonic()
        say(f"The refund is paid, and the model is writing its answer. kill -9 {stage.worker.pid}", "red")
        say(f"A new worker starts, and takes over once the dead one's lease ({LEASE_SECONDS} s) has run out.")
        stage.start_worker()
        stage.wait_until(lambda: _settled(run))
        say(f"The run ended {time.monotonic() - killed:.1f} s after the kill.")
    say("\nThe journal:")
    print_journal(stage.admin.journal(run.id))
    say(f"\nAnswer: {run.result(0)}", "green")
    say(f"\nRefunds in the ledger, which would take duplicates: {len(refunds())}")
    table(("ORDER", "CENTS", "IDEMPOTENCY KEY"), refunds())


def _crash_loop(stage: Stage) -> None:
    say("\n2. A task keeps killing its process, and is parked", "bold")
    run = stage.client.enqueue("print_label", {"order_id": "7"})
    stage.wait_until(lambda: _settled(run))
    say(f"$ perdure parked show {run.id}")
    evidence(stage.admin.parked([run.id]))
    shop.query("update printer set jammed = 0", book=stage.book)
    say(f"The printer is fixed.\n$ perdure parked retry {run.id}")
    stage.admin.retry_parked([run.id], by="demo")
    stage.wait_until(lambda: _settled(run))
    say(f"Result: {run.result(0)}", "green")
