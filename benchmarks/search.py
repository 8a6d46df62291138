"""Searches by key, label, parent and tenant among 100,000 runs."""

import asyncio
import time
from statistics import median

from bench import report

from perdure import AsyncClient, Context, tool
from support.site import fresh_site

RUNS, CHILDREN, TENANTS, AT_ONCE, TRIES = 100_000, 1000, 1000, 500, 21


@tool(replay="safe")
async def parent(ctx: Context, children: int = 0):
    await ctx.map("all", parent, [{}] * children, concurrency=100)


async def fill(url):
    async def submit(n):
        labels = {"order": str(n), "plan": "pro" if n % 2 else "free", "region": "north" if n % 2 else "south"}
        labels |= {"shard": str(n % 100)}
        await client.enqueue("parent", key=f"order {n}", tenant=f"tenant {n % TENANTS}", labels=labels)

    async with AsyncClient(url) as client:
        for first in range(0, RUNS - CHILDREN, AT_ONCE):
            await asyncio.gather(*map(submit, range(first, first + AT_ONCE)))


def main():
    with fresh_site() as site:
        site.is_unchecked = True
        with site.serve(tasks=[parent]):
            (oldest := site.client.enqueue("parent", {"children": CHILDREN})).result(600)
        asyncio.run(fill(site.url))
        report("stored runs", f"{site.raw.zcard(site.key('runs')):,}")
        for what, filters in {
            "a key": {"key": "order 0"},
            "a label that one run has": {"labels": {"order": "0"}},
            "a label that half have": {"labels": {"plan": "pro"}},
            "two labels": {"labels": {"plan": "pro", "shard": "7"}},
            "a parent": {"parent": oldest.id},
            "a tenant": {"tenant": "tenant 7"},
            "a tenant and a label that it lacks": {"tenant": "tenant 7", "labels": {"plan": "free"}},
            "two labels that half have, and none together": {"labels": {"plan": "pro", "region": "south"}},
        }.items():
            times = []
            for _ in range(TRIES):
                started = time.perf_counter()
                found = len(site.client.runs(**filters).runs)
                times.append(1000 * (time.perf_counter() - started))
            figures = f"{median(times):.1f}, {max(times):.1f} ms"
            report(f"{what} ({found} found), median and worst", figures, "50 ms", median(times) < 50)
