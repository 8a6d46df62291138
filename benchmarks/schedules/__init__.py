"""What 100,000 stored schedules cost while they are idle, and how long they take to fire when all are due."""

import asyncio
import time

from bench import report

from perdure import AsyncClient
from support import eventually
from support.counting import counted
from support.site import fresh_site

SCHEDULES, BATCH, IDLE_SECONDS = 100_000, 1000, 10


def main():
    async def schedule_all():
        async with AsyncClient(site.url) as client:

            def schedule(user):
                options = {"timezone": "Europe/Paris", "principal": f"user-{user}", "queue": "unserved"}
                return client.schedule(f"digest-{user}", "0 8 1 1 *", "step", {"user": user}, **options)

            for start in range(0, SCHEDULES, BATCH):
                made = await asyncio.gather(*map(schedule, range(start, start + BATCH)))
        return made[0].next_tick.timestamp()

    def memory():
        server = site.raw.info("memory")
        return server["used_memory"] - server["mem_not_counted_for_evict"]

    def idle_commands():
        with counted(site) as count:
            time.sleep(IDLE_SECONDS)
        return f"{count[0] / IDLE_SECONDS:,.1f} a second"

    def all_have_fired():
        seconds, microseconds = site.raw.time()
        ((_, lease_ends),) = site.raw.zrange(site.key("holders"), 0, 0, withscores=True)
        lease_left.append(lease_ends / 1000 - seconds - microseconds / 1e6)
        return site.raw.zcard(site.key("active")) == SCHEDULES

    with fresh_site() as site:
        site.start("worker", "noop:app").wait_for_log("is ready")
        time.sleep(2)
        report("an idle worker's Redis commands, with no schedule", idle_commands())
        before, started = memory(), time.monotonic()
        tick = asyncio.run(schedule_all())
        report(f"making {SCHEDULES:,} schedules, from one client", f"{time.monotonic() - started:.1f} s")
        report("Redis memory for each, with a principal", f"{(memory() - before) / SCHEDULES:,.0f} bytes")
        report(f"an idle worker's Redis commands, with {SCHEDULES:,}", idle_commands())

        # Their queue has no worker, so this times the firing and not the runs.
        site.raw.config_resetstat()
        site.skip_time(tick - time.time())
        started, lease_left = time.monotonic(), []
        eventually(all_have_fired, timeout=1200)
        report("firing all of them, by one worker", f"{time.monotonic() - started:.1f} s")
        report("the least that was left of its 5 s lease meanwhile", f"{min(lease_left):.1f} s")
        percentiles = site.raw.info("latencystats")["latency_percentiles_usec_evalsha"]
        report("a script meanwhile, p99", f"{percentiles['p99'] / 1000:.1f} ms")
        site.raw.flushall()  # checking 100,000 journals would take longer than the benchmark
