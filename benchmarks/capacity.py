"""How much of Redis's one core, and of its memory, an agent takes."""

import asyncio
import time

import psutil
from bench import cpu_seconds, report
from own import agent_loop

from perdure import AsyncClient
from support.site import fresh_site

AGENTS, RUNS = 100, 2000
LOAD = 0.5


def measured(site, work):
    async def run():
        async with AsyncClient(site.url) as client:
            await work(client)

    redis = psutil.Process(site.server.process.pid)
    cpu, memory, started = cpu_seconds(redis), site.raw.info("memory")["used_memory"], time.perf_counter()
    asyncio.run(run())
    return cpu_seconds(redis) - cpu, site.raw.info("memory")["used_memory"] - memory, time.perf_counter() - started


def main():
    async def loops(client):
        for _ in range(RUNS // 200):
            await asyncio.gather(*(agent_loop(client) for _ in range(200)))

    async def talk(client, is_read):
        for _ in range(3):
            run = await client.submit("talker", "Talk.")
            await (anext(e async for e in run.events() if e.type == "ended") if is_read else run.result())

    def streams(is_read):
        return measured(site, lambda client: asyncio.gather(*(talk(client, is_read) for _ in range(AGENTS))))

    with fresh_site() as site:
        site.start("worker", "loop:app").wait_for_log("is ready")
        cpu, memory, _ = measured(site, loops)
        report("Redis's CPU for a step of the agent loop", f"{1e6 * cpu / RUNS / 10:.0f} us")
        report("agents that take a step a second, at half a core", f"{LOAD * RUNS * 10 / cpu:,.0f}")
        size = memory / RUNS / 1000
        report("memory for a finished run of 10 steps", f"{size:.1f} kB", "14 kB", size <= 14)
    with fresh_site() as site:
        site.start("worker", "stub_agents:app").wait_for_log("is ready")
        for what, is_read, target in (
            ("agents that stream 50 words a second", False, 3500),
            ("each with a reader", True, 0),
        ):
            cpu, _, seconds = streams(is_read)
            agents = LOAD * AGENTS * seconds / cpu
            report(f"{what}, at half a core", f"{agents:,.0f}", target, agents >= target)
