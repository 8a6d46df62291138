"""Chains of no-op steps, each step its own job, on one worker process: perdure and a stock RQ SimpleWorker."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench import fresh_site, report
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from perdure import AsyncClient
from support import eventually
from support.server import die_with_parent

CHAINS, LENGTH, ROUNDS = 200, 10, 5


def ours(task):
    async def chain(client, name):
        for _ in range(LENGTH):
            run = await client.enqueue(task, session=name)
        await run.result()

    async def chains(url):
        async with AsyncClient(url) as client:
            await chain(client, "warm-up")
            started = time.perf_counter()
            await asyncio.gather(*(chain(client, str(number)) for number in range(CHAINS)))
            return CHAINS * LENGTH / (time.perf_counter() - started)

    with fresh_site() as site:
        site.start("worker", "noop:app").wait_for_log("is ready")
        return asyncio.run(chains(site.url))


def stock():
    """One worker takes jobs in order, so RQ keeps each chain in order without paying for dependencies."""
    with fresh_site() as site:
        flags = ["--url", site.url, "-S", "json", "-w", "rq.SimpleWorker", "--quiet"]
        worker = subprocess.Popen([Path(sys.executable).with_name("rq"), "worker", *flags], preexec_fn=die_with_parent)
        site.stack.callback(worker.wait)
        site.stack.callback(worker.kill)
        queue = Queue(connection=site.raw, serializer=JSONSerializer)
        eventually(lambda: Worker.count(site.raw))
        warm_up = queue.enqueue("noop.plain")
        eventually(lambda: warm_up.is_finished)
        started = time.perf_counter()
        for _ in range(LENGTH):
            jobs = queue.enqueue_many([Queue.prepare_data("noop.plain") for _ in range(CHAINS)])
        eventually(lambda: jobs[-1].is_finished, timeout=600)
        return CHAINS * LENGTH / (time.perf_counter() - started)


def main():
    rounds = [(stock(), ours("step"), ours("plain")) for _ in range(ROUNDS)]
    peer, awaited, threaded = (median(column) for column in zip(*rounds, strict=True))
    report("stock RQ SimpleWorker", f"{peer:,.0f} steps/s")
    report("perdure, async task", f"{awaited:,.0f} steps/s")
    report("perdure, sync task", f"{threaded:,.0f} steps/s")
    ratios = sorted(rate / theirs for theirs, *rates in rounds for rate in rates)
    report("ratio in single rounds", f"{ratios[0]:.1f}x to {ratios[-1]:.1f}x")
    report("ratio, async task", f"{awaited / peer:.1f}x", "20x", awaited / peer >= 20)
    report("ratio, sync task", f"{threaded / peer:.1f}x", "20x", threaded / peer >= 20)
