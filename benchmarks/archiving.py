"""Redis's memory for finished sessions before and after they are archived, and how long one takes to wake."""

import asyncio
import random
import time
from statistics import median

from bench import percentile, report
from noop import RESULT

from perdure import Admin, AsyncClient, Client
from support import eventually
from support.site import fresh_site
from support.stores import SqliteArchive

SESSIONS, AT_ONCE, WAKES = 100_000, 200, 200


async def fill(url):
    async def one(number):
        run = await client.enqueue("workflow", session=f"customer-{number}", key=f"order-{number}")
        await run.result()
        return run.id

    async def lane(first):
        return [await one(number) for number in range(first, SESSIONS, AT_ONCE)]

    async with AsyncClient(url) as client:
        return [id for ids in await asyncio.gather(*map(lane, range(AT_ONCE))) for id in ids]


def used(site):
    eventually(lambda: not site.raw.info("persistence")["aof_rewrite_in_progress"], timeout=600)
    # Redis shrinks its tables in the background.
    time.sleep(5)
    return site.raw.info("memory")["used_memory"]


def wakes(client, ids):
    times = []
    for id in ids:
        started = time.perf_counter()
        assert client.run(id).result() == RESULT
        times.append(1000 * (time.perf_counter() - started))
    return times


def main():
    with fresh_site() as site:
        archive, empty = SqliteArchive(site.folder), used(site)
        worker = site.start("worker", "noop:app", "--processes", 2).wait_for_log("is ready")
        ids = asyncio.run(fill(site.url))
        worker.kill()
        before, started = used(site) - empty, time.perf_counter()
        with Admin(site.url, archive=archive.url) as admin:
            assert admin.archive(idle=0) == SESSIONS
        seconds, after = time.perf_counter() - started, used(site) - empty
        report(
            "Redis's memory for a session, before and after", f"{before / SESSIONS:,.0f}, {after / SESSIONS:,.0f} bytes"
        )
        report("it falls by", f"{before / after:.1f}x", "20x", before >= 20 * after)
        report("sessions moved in a second", f"{SESSIONS / seconds:,.0f}")

        site.start("worker", "noop:app", PERDURE_ARCHIVE_URL=archive.url).wait_for_log("is ready")
        random.shuffle(ids)
        for what, url, chosen in (("by the client", archive.url, ids[:WAKES]), ("through a worker", "", ids[-WAKES:])):
            with Client(site.url, archive=url) as client:
                times = wakes(client, chosen)
            slow = percentile(times, 0.99)
            report(f"a wake {what}, median and p99", f"{median(times):.1f}, {slow:.1f} ms", "50 ms", slow < 50)
        site.raw.flushall(asynchronous=True)
