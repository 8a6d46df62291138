import asyncio

import pytest

from perdure import AsyncClient
from support import eventually, ledger


@pytest.mark.timeout(280)
def test_50000_timers_due_together_fire_once_each(site):
    site.raw.config_set("appendfsync", "everysec")

    async def submit():
        async with AsyncClient(site.url) as client:
            for _ in range(50):
                await asyncio.gather(*(client.enqueue("note", delay=3600) for _ in range(1000)))

    asyncio.run(submit())
    for _ in range(3):
        site.worker("--lease", 30)
    assert ledger.count() == 0
    site.skip_time(3600)

    seen = set()

    def all_done():
        status = site.admin.status()
        seen.add(status.queues[0].delayed)
        return status.pending == 0

    eventually(all_done, timeout=200)
    # Redis answered others between the first timer and the last, so no one script moved them all.
    assert len(seen - {0, 50_000}) > 10
    entries = ledger.entries()
    assert len(entries) == len({entry["key"] for entry in entries}) == 50_000
    assert len({entry["pid"] for entry in entries}) == 3
