"""From a model's word in the worker to a reader in another process, with 20 streams of 50 words a second."""

import asyncio
import time

from bench import percentile, report

from perdure import AsyncClient
from support.site import fresh_site

STREAMS = 20


def main():
    async def read(client):
        run = await client.submit("talker", "go")
        return [
            1000 * (time.time() - float(word))
            async for e in run.events()
            if e.type == "text"
            for word in e.text.split()
        ]

    async def read_all(url):
        async with AsyncClient(url) as client:
            await read(client)
            return [
                delay for delays in await asyncio.gather(*(read(client) for _ in range(STREAMS))) for delay in delays
            ]

    with fresh_site() as site:
        site.start("worker", "stub_agents:app").wait_for_log("is ready")
        delays = asyncio.run(read_all(site.url))
    report(f"delay of {len(delays):,} deltas, median", f"{percentile(delays, 0.5):.1f} ms")
    report("delay, p99", f"{percentile(delays, 0.99):.1f} ms", "50 ms", percentile(delays, 0.99) <= 50)
