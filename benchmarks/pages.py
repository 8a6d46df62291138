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

DONE, MAPPED, DELAYED, PARKED, FEW = 80_000, 5_000, 10_000, 4_600, 100
STEPS, TRIES = 3_000, 7
# From the change of address until the page has fetched its data, drawn it and been painted.
PAINTED = """new Promise(resolve => new MutationObserver((_, observer) => {
  if (!document.querySelector('[data-loaded]')) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}).observe(document, {subtree: true, attributes: true, attributeFilter: ['data-loaded']}))"""
OPEN = f"""async address => {{
  const painted = {PAINTED}, started = performance.now();
  location.hash = address;
  return await painted - started;
}}"""


async def fill(url):
    async with AsyncClient(url) as client:
        # The rare ones first, so that a search from the newest would have to pass all the others.
        for number in range(FEW):
            marks = {"principal": "ann", "key": f"ticket-{number}", "labels": {"plan": "pro"}}
            chat = await client.submit("parrot", f"hello {number}", session="rare", **marks)
            await client.enqueue("doubtful")
            await client.enqueue("wire", {"cents": number})
            await client.enqueue("asking")
            await (await client.enqueue("note", delay=86400)).cancel(by="ann", reason="not needed")
            await client.schedule(f"digest-{number}", "0 0 29 2 *", "note", {})
        await client.enqueue("fail")
        await client.submit("coder", "Go.", session="coding")
        survey = await client.enqueue("survey", {"size": MAPPED})
        long = await client.enqueue("long", {"size": STEPS})
        await client.submit_many("flaky", [{}] * PARKED, batch="parked")
        await client.submit_many("note", [{}] * DELAYED, batch="delayed", delay=86400)
        await client.submit_many("note", [{}] * DONE, batch="done")
        return chat.id, survey.id, long.id


def main():
    with fresh_site() as site:
        site.start("worker", "apps.studio:app")
        run, survey, long = asyncio.run(fill(site.url))
        unfinished = DELAYED + PARKED + 3 * FEW
        eventually(lambda: (now := site.admin.status()).pending == unfinished and now.parked == PARKED, timeout=900)
        api = site.api()
        group = quote(site.admin.parked_groups()[0].id)
        statuses = ("done", "failed", "parked", "uncertain", "running", "queued", "waiting")
        filters = ("agent=parrot", "session=rare", "principal=ann", "batch=parked", "label=plan=pro", "children=false")
        addresses = ["", "attention", f"attention?tab=parked&group={group}"]
        addresses += [f"attention?tab={tab}" for tab in ("uncertain", "approvals", "questions")]
        addresses += ["runs", *(f"runs?{each}" for each in (*filters, f"parent={survey}"))]
        addresses += [f"runs?status={status}" for status in statuses]
        addresses += [f"search?q={text}" for text in ("ticket-7", "rare", "ann", "plan=pro", "nothing")]
        addresses += [f"runs/{run}", f"runs/{survey}", f"runs/{long}", "session?id=rare", "session?id=coding"]
        addresses += ["schedules", "queues", "workers", "actions"]
        report("stored runs", f"{site.raw.zcard(site.key('runs')):,}")
        with browser_page() as page:
            visit(page, api, "queues?warm")
            for address in addresses:
                times = []
                for _ in range(TRIES):
                    times.append(page.evaluate(OPEN, f"#/{address}"))
                    assert page.locator("#trouble").is_hidden(), page.locator("#trouble").text_content()
                    page.evaluate(OPEN, "#/queues?between")
                _report(f"/{address}".replace(run, "RUN").replace(survey, "MAP").replace(long, "LONG"), times)
            page.add_init_script(f"window.painted = {PAINTED}")
            _report("/ in a new tab", [_first_visit(page, api) for _ in range(TRIES)])
            (devtools := page.context.new_cdp_session(page)).send("Network.enable")
            devtools.send("Network.setCacheDisabled", {"cacheDisabled": True})
            _report("/ with an empty cache", [_first_visit(page, api) for _ in range(TRIES)])
        _report("a scrape", [_timed(api.metrics) for _ in range(TRIES)])


def _first_visit(page, api):
    page.goto("about:blank")
    page.goto(api.url)
    return page.evaluate("painted")


def _timed(work):
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def _report(what, times):
    report(f"{what}, median and worst", f"{median(times):.0f}, {max(times):.0f} ms", "200 ms", max(times) < 200)
