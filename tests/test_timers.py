import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from apps import tasks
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


def test_a_delayed_run_waits_and_is_never_early(both):
    both.serve(tasks=[tasks.note])
    at = datetime.now(UTC) + timedelta(seconds=0.4)
    soon, later = both.client.enqueue("note", at=at), both.client.enqueue("note", delay=timedelta(hours=1))
    assert soon.result(30) == "note 1"
    assert ledger.entries()[0]["time"] >= at.timestamp()
    assert (later.status(), later.info().waits_for[:8]) == ("waiting", "its time")
    both.skip_time(3600)
    assert later.result(30) == "note 1"


def test_a_delayed_input_holds_nothing_up_and_then_takes_its_turn(both):
    both.serve(tasks=[tasks.note])
    delayed = both.client.enqueue("note", {"what": "delayed"}, session="s", delay=60)
    both.client.enqueue("note", {"what": "now", "gate": "go"}, session="s")
    eventually(ledger.entries)
    both.skip_time(60)
    eventually(lambda: delayed.info().behind)
    ledger.open_gate()
    delayed.result(30)
    assert ledger.order() == ["now", "delayed"]


def test_a_time_in_the_past_means_now(both):
    assert both.client.enqueue("note", at=datetime(1960, 1, 1, tzinfo=UTC)).status() == "queued"
