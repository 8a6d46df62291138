"""perdure and its peers on the same work, in turns."""

import asyncio
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import chart
from bench import report
from noop import RESULT, STEPS
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from perdure import AsyncClient
from support import eventually, programs
from support.programs import ROOT
from support.site import fresh_site

WARM_UP, AT_ONCE, IN_TURN, ROUNDS = 20, 200, 30, 5
PEERS = ("restate", "pi", "dbos", "temporal")
JOBS, INNER, LOOP = "perdure, each step a job", "perdure, ctx.step", "perdure, agent loop"
_sessions = map(str, itertools.count())


async def jobs(client):
    """Each step is a whole run, with its own submission. A session keeps ten of them in order."""
    session = next(_sessions)
    runs = await asyncio.gather(*(client.enqueue("step", session=session) for _ in range(STEPS)))
    return await runs[-1].result()


async def inner_steps(client):
    return await (await client.enqueue("workflow")).result()


async def agent_loop(client):
    return await (await client.submit("looper", "Go.")).result()


def ours(label, app, run):
    async def timed(client, count):
        started = time.perf_counter()
        assert await asyncio.gather(*(run(client) for _ in range(count))) == [RESULT] * count
        return time.perf_counter() - started

    async def measure(url):
        async with AsyncClient(url) as client:
            await timed(client, WARM_UP)
            return await timed(client, AT_ONCE), [await timed(client, 1) for _ in range(IN_TURN)]

    with fresh_site() as site:
        site.start("worker", app).wait_for_log("is ready")
        figures = _figures(label, *asyncio.run(measure(site.url)))
        assert site.admin.status().pending == 0
        return figures


def stock_rq():
    """One worker takes jobs in order, so RQ keeps each run in order without paying for dependencies."""

    def timed(count):
        started = time.perf_counter()
        *_, last = queue.enqueue_many([Queue.prepare_data("noop.plain") for _ in range(count * STEPS)])
        assert last.latest_result(timeout=600).return_value == RESULT
        return time.perf_counter() - started

    with fresh_site() as site:
        flags = ["--url", site.url, "-S", "json", "-w", "rq.SimpleWorker", "--quiet"]
        programs.start(site.stack, [Path(sys.executable).with_name("rq"), "worker", *flags], site.folder / "rq.log")
        queue = Queue(connection=site.raw, serializer=JSONSerializer)
        eventually(lambda: Worker.count(site.raw))
        timed(WARM_UP)
        return _figures("stock RQ SimpleWorker", timed(AT_ONCE), [timed(1) for _ in range(IN_TURN)])


def peer(name):
    command = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers/measure.py", name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"  {name} could not be measured: {done.stderr.strip()[-300:]}")
    return None if done.returncode else json.loads(done.stdout)


def _figures(label, at_once, in_turn):
    return {
        "label": label,
        "steps_per_second": AT_ONCE * STEPS / at_once,
        "ms_per_step": 1000 * median(in_turn) / STEPS,
    }


def main():
    rounds = []
    for number in range(ROUNDS):
        measured = [
            ours(JOBS, "noop:app", jobs),
            ours(INNER, "noop:app", inner_steps),
            ours(LOOP, "loop:app", agent_loop),
        ]
        # Temporal's development server takes a minute for a round.
        measured += [stock_rq(), *(peer(name) for name in PEERS if name != "temporal" or number == 0)]
        rounds.append({each["label"]: each for each in measured if each})
    labels = list(dict.fromkeys(label for each in rounds for label in each))

    def middle(label, figure):
        return median(each[label][figure] for each in rounds if label in each)

    rows = [(label, middle(label, "steps_per_second"), middle(label, "ms_per_step")) for label in labels]
    for label, rate, latency in rows:
        report(label, f"{rate:,.0f} steps/s, {latency:.2f} ms")
    for what, own, other, figure, target in (
        ("jobs to Restate, throughput", JOBS, "Restate", "steps_per_second", 3),
        ("jobs to stock RQ, throughput", JOBS, "stock RQ", "steps_per_second", 35),
        ("jobs to Restate, latency", JOBS, "Restate", "ms_per_step", 0.6),
        ("agent loop to Pi Durable, throughput", LOOP, "Pi", "steps_per_second", 3),
    ):
        for theirs in (label for label in labels if label.startswith(other)):
            ratio = middle(own, figure) / middle(theirs, figure)
            single = sorted(each[own][figure] / each[theirs][figure] for each in rounds if theirs in each)
            met = ratio <= target if figure == "ms_per_step" else ratio >= target
            report(f"{what} (rounds {single[0]:.2f} to {single[-1]:.2f})", f"{ratio:.2f}x", f"{target}x", met)
    chart.draw(rows, ROOT / "build/peers.svg")
    print("  The chart is in build/peers.svg. Copy it to docs/ when you update the table.")
