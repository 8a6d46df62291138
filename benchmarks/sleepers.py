"""What 100,000 runs in ctx.sleep cost Redis and the worker."""

import asyncio

import psutil
from bench import report

from perdure import AsyncClient
from support import eventually
from support.site import fresh_site

RUNS, WARM_UP, BATCH = 100_000, 10_000, 1000


def main():
    async def submit(first, count):
        async with AsyncClient(site.url) as client:
            for start in range(first, first + count, BATCH):
                customers = (f"customer-{number}" for number in range(start, start + BATCH))
                await asyncio.gather(*(client.enqueue("sleeper", {"customer": c}, session=c, key=c) for c in customers))

    def memory_with(first, count):
        asyncio.run(submit(first, count))
        eventually(lambda: site.admin.status().queues[0].delayed == first + count, timeout=1200)
        processes = [psutil.Process(worker.pid), *worker.children()]
        server = site.raw.info("memory")
        return server["used_memory"] - server["mem_not_counted_for_evict"], sum(p.memory_info().rss for p in processes)

    with fresh_site() as site:
        worker = site.start("worker", "noop:app").wait_for_log("is ready")
        before = memory_with(0, WARM_UP)
        after = memory_with(WARM_UP, RUNS)
        site.raw.flushall()  # checking 110,000 journals would take longer than the benchmark
    each, growth = (after[0] - before[0]) / RUNS, after[1] - before[1]
    report(f"Redis memory for each of {RUNS:,} sleeping runs", f"{each:,.0f} bytes", "4,000 bytes", each < 4000)
    report("the worker's memory before", f"{before[1] / 2**20:.1f} MiB")
    report("the worker's memory after", f"{after[1] / 2**20:.1f} MiB", "no growth (2%)", growth < 0.02 * before[1])
