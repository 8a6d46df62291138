"""Every page of the dashboard, and a scrape, with 100,000 stored runs."""

import asyncio
import time
from statistics import median
from urllib.parse import quote

from bench import report

from perdure import AsyncClient
from support import eventually
from support.browser import browser_page, visit
from support.site import fresh_site

DONE, DELAYED, PARKED, FEW = 85_000, 10_000, 4_700, 100
TRIES = 7
# From the change of address until the page has fetched its data, drawn it and been painted.
OPEN = """address => new Promise(resolve => {
  const started = performance.now(), before = document.querySelector('#page > div');
  new MutationObserver((_, observer) => {
    if (!document.querySelector('[data-loaded]') || before.isConnected) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - started)));
  }).observe(document.body, {subtree: true, attributes: true, attributeFilter: ['data-loaded']});
  location.hash = address;
})"""


async def fill(url):
    async with AsyncClient(url) as client:
        # The rare ones first, so that a search from the newest would have to pass all the others.
        for number in range(FEW):
            chat = await client.submit("parrot", f"hello {number}", session="rare", principal="ann")
            await client.enqueue("doubtful")
            await client.enqueue("wire", {"cents": number})
        await client.enqueue("fail")
        await client.submit_many("flaky", [{}] * PARKED, batch="parked")
        await client.submit_many("note", [{}] * DELAYED, batch="delayed", delay=86400)
        await client.submit_many("note", [{}] * DONE, batch="done")
        return chat.id


def main():
    with fresh_site() as site:
        site.start("worker", "apps.desk:app")
        run = asyncio.run(fill(site.url))
        unfinished = DELAYED + PARKED + 2 * FEW
        eventually(lambda: (now := site.admin.status()).pending == unfinished and now.parked == PARKED, timeout=900)
        api = site.api()
        group = quote(site.admin.parked_groups()[0].id)
        addresses = [
            "",
            "attention",
            f"attention?tab=parked&group={group}",
            "attention?tab=uncertain",
            "attention?tab=approvals",
        ]
        addresses += ["runs", "runs?agent=parrot", "runs?session=rare", "runs?principal=ann", "runs?batch=parked"]
        addresses += [
            f"runs?status={status}"
            for status in ("done", "failed", "parked", "uncertain", "running", "queued", "waiting")
        ]
        addresses += [f"runs/{run}", "queues", "workers", "actions"]
        report("stored runs", f"{site.raw.zcard(site.key('runs')):,}")
        with browser_page() as page:
            visit(page, api, "queues?warm")
            for address in addresses:
                times = []
                for _ in range(TRIES):
                    times.append(page.evaluate(OPEN, f"#/{address}"))
                    assert page.locator("#trouble").is_hidden(), page.locator("#trouble").text_content()
                    page.evaluate(OPEN, "#/queues?between")
                _report(f"/{address}".replace(run, "RUN"), times)
        _report("a scrape", [_timed(api.metrics) for _ in range(TRIES)])


def _timed(work):
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def _report(what, times):
    report(f"{what}, median and worst", f"{median(times):.0f}, {max(times):.0f} ms", "200 ms", max(times) < 200)
