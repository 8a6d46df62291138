"""How many streamed model requests one process holds open, counted by the model's server."""

import asyncio
import resource

import psutil
from bench import report

from perdure import AsyncClient
from perdure.testing import Reply
from support import eventually
from support.site import fresh_site

CALLS, STREAM_SECONDS = 1000, 20


def main():
    async def submit(url):
        async with AsyncClient(url) as client:
            return await asyncio.gather(*(client.submit("chat", "hello") for _ in range(CALLS)))

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * CALLS) if hard > 0 else 4 * CALLS, hard))
    with fresh_site() as site:
        model = site.model([Reply("An answer in two halves.", delay=STREAM_SECONDS)])
        (child,) = site.worker("--concurrency", CALLS, app="agents").children()
        runs = asyncio.run(submit(site.url))
        eventually(lambda: len(model.requests) >= CALLS, timeout=120)
        memory = psutil.Process(child.pid).memory_info().rss
        assert {site.client.run(run.id).result(120) for run in runs} == {"An answer in two halves."}
        assert len(model.requests) == CALLS
    report(
        "model calls open at once in one process",
        f"{model.most_open_requests:,}",
        "1,000",
        model.most_open_requests >= CALLS,
    )
    report("time to open them all", f"{model.requests[-1].time - model.requests[0].time:.1f} s")
    report("that process's resident memory", f"{memory / 2**20:.0f} MiB")
