"""The cost of a step with a million others delayed or queued, and a worker's memory over a million steps."""

import asyncio
import time
from statistics import median

import psutil
from bench import cpu_seconds, report

from perdure import AsyncClient
from support import eventually
from support.site import fresh_site

MILLION, SAMPLE, SAMPLES = 1_000_000, 5_000, 5


async def submit(url, count, **options):
    async with AsyncClient(url) as client:
        for _ in range(count // 500):
            await asyncio.gather(*(client.enqueue("nothing", **options) for _ in range(500)))


def ended(site):
    return int(site.raw.hget(site.key("meta"), "ended:done") or 0)


def cost(site, refill=True):
    """Microseconds for each step, as the median of a few samples. Submissions are not timed."""
    samples = []
    for _ in range(SAMPLES):
        site.admin.pause("default")
        if refill:
            asyncio.run(submit(site.url, SAMPLE))
        eventually(lambda: not site.raw.info("persistence")["aof_rewrite_in_progress"], timeout=600)
        before, started = ended(site), time.perf_counter()
        site.admin.resume("default")
        while (done := ended(site) - before) < SAMPLE:
            time.sleep(0.02)
        samples.append(1e6 * (time.perf_counter() - started) / done)
    return median(samples)


def main():
    with fresh_site() as site:
        worker = site.start("worker", "noop:app").wait_for_log("is ready")
        processes = [psutil.Process(worker.pid), *worker.children()]
        empty = cost(site)
        report("a step, with nothing else waiting", f"{empty:.0f} us")

        asyncio.run(submit(site.url, MILLION, delay=86400))
        delayed = cost(site)
        report("with a million delayed", f"{delayed:.0f} us", "flat", delayed < 1.25 * empty)
        before, started = cpu_seconds(*processes), time.monotonic()
        time.sleep(20)
        idle = (cpu_seconds(*processes) - before) / (time.monotonic() - started)
        report("the idle worker meanwhile, of one core", f"{idle:.2%}", "1%", idle < 0.01)

        site.admin.pause("default")
        site.skip_time(86400)
        eventually(lambda: site.admin.status().queues[0].queued == MILLION, timeout=1800)
        queued = cost(site, refill=False)
        report("with a million queued", f"{queued:.0f} us", "flat", queued < 1.25 * empty)

        first = sum(process.memory_info().rss for process in processes)
        while site.admin.status().pending:
            time.sleep(1)
        growth = (sum(process.memory_info().rss for process in processes) - first) / 2**20
        report(
            f"the worker's growth over the rest, from {first / 2**20:.0f} MiB", f"{growth:.1f} MiB", "flat", growth < 5
        )
        site.raw.flushall(asynchronous=True)  # checking a million journals would take longer than all of this
