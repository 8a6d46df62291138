"""The cost of a step with a million others delayed or queued, and a worker's memory over a million steps."""

import asyncio
import time
from statistics import median

import psutil
from bench import cpu_seconds, report

from perdure import AsyncClient
from support import eventually
from support.site import fresh_site

MILLION, SAMPLE, SAMPLES = 1_000_000, 5_000, 11


async def submit(url, count, **options):
    async with AsyncClient(url) as client:
        for _ in range(count // 500):
            await asyncio.gather(*(client.enqueue("nothing", **options) for _ in range(500)))


def ended(site):
    return int(site.raw.hget(site.key("meta"), "ended:done") or 0)


def cost(site, refill):
    """Microseconds for each step. Submissions are not timed, and the queue is left paused."""
    site.admin.pause("default")
    if refill:
        asyncio.run(submit(site.url, SAMPLE))
    eventually(lambda: not site.raw.info("persistence")["aof_rewrite_in_progress"], timeout=600)
    before, started = ended(site), time.perf_counter()
    site.admin.resume("default")
    while (done := ended(site) - before) < SAMPLE:
        time.sleep(0.02)
    took = time.perf_counter() - started
    site.admin.pause("default")
    return 1e6 * took / done


def compare(what, full, empty, refill):
    """The two servers take turns, because the machine's speed drifts."""
    pairs = [(cost(full, refill), cost(empty, refill=True)) for _ in range(SAMPLES)]
    ratio = median(loaded / alone for loaded, alone in pairs)
    loaded, alone = map(median, zip(*pairs, strict=True))
    report(
        f"a step with a million {what}, to one with nothing waiting",
        f"{ratio:.2f} ({loaded:.0f} us, {alone:.0f} us)",
        "flat",
        ratio < 1.25,
    )


def main():
    with fresh_site() as site, fresh_site() as empty:
        empty.start("worker", "noop:app").wait_for_log("is ready")
        worker = site.start("worker", "noop:app").wait_for_log("is ready")
        processes = [psutil.Process(worker.pid), *worker.children()]

        asyncio.run(submit(site.url, MILLION, delay=86400))
        compare("delayed", site, empty, refill=True)
        site.admin.resume("default")
        before, started = cpu_seconds(*processes), time.monotonic()
        time.sleep(20)
        idle = (cpu_seconds(*processes) - before) / (time.monotonic() - started)
        report("the idle worker meanwhile, of one core", f"{idle:.2%}", "1%", idle < 0.01)

        site.admin.pause("default")
        site.skip_time(86400)
        eventually(lambda: site.admin.status().queues[0].queued == MILLION, timeout=1800)
        compare("queued", site, empty, refill=False)

        first = sum(process.memory_info().rss for process in processes)
        site.admin.resume("default")
        while site.admin.status().pending:
            time.sleep(1)
        growth = (sum(process.memory_info().rss for process in processes) - first) / 2**20
        report(
            f"the worker's growth over the rest, from {first / 2**20:.0f} MiB", f"{growth:.1f} MiB", "flat", growth < 5
        )
        for server in (site, empty):
            server.raw.flushall(asynchronous=True)  # checking a million journals would take longer than all of this
