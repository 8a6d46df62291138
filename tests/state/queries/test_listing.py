"""Every filter, through every index and at every page size, gives what a plain search of all runs would."""

import itertools
import random

import pytest

from perdure import Status
from perdure.producers.background import wait
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.outcomes import BackOff, Commit, Fail, MarkUncertain, Park
from perdure.state.queries import listing
from support.driver import Driver

OUTCOMES = [
    Commit.of(1),
    Fail("failed", "no"),
    Park("quota", "no"),
    MarkUncertain("error", "502"),
    BackOff("transient", "no", delay=600),
    None,
]


def paged(client, limit, **filters):
    found, cursor = [], None
    while True:
        page = client.runs(limit=limit, cursor=cursor, **filters)
        assert len(page.runs) <= limit
        found += [run.id for run in page.runs]
        if (cursor := page.cursor) is None:
            return found


def test_filters_agree_with_a_plain_search(site):
    chance, client = random.Random(5), site.client
    drive = Driver(site, [CatalogEntry(f"task:{name}", "never", "hold", 600, "default") for name in "ab"])
    for number, (name, principal) in enumerate(itertools.product("ab", ("ann", "bob", None))):
        client.submit_many(name, [{}] * 20, batch=str(number % 2) + name + str(principal), principal=principal)
    for name in "abab":
        client.enqueue(name, session="s")
    for lease in drive.claim(limit=100):
        if outcome := chance.choice(OUTCOMES):
            drive.settle(lease, outcome)
    every = client.runs(limit=1000).runs
    for run in chance.sample(every, 10):
        client.run(run.id).cancel()
    client.run(next(run.id for run in client.runs(status="failed").runs)).retry()
    every = client.runs(limit=1000).runs
    assert (len(every), {run.status for run in every}) == (124, set(Status))

    others = [{}, {"agent": "b"}, {"principal": "ann"}, {"batch": "0aann"}, {"agent": "a", "principal": "bob"}]
    others += [{"session": "s"}, {"since": every[80].accepted, "until": every[30].accepted}]
    for status, filters in itertools.product([None, "unfinished", *Status], others):
        expected = [
            run.id
            for run in every
            if status in (None, run.status, run.ended is None and "unfinished")
            and all(filters.get(name, value) == value for name, value in _fields(run).items())
            and ("since" not in filters or filters["since"] <= run.accepted < filters["until"])
        ]
        for limit in (3, 1000):
            assert sorted(paged(client, limit, status=status, **filters)) == sorted(expected), (status, filters, limit)
    assert paged(client, 7) == [run.id for run in every]


def _fields(run):
    return {"agent": run.name, "principal": run.principal, "batch": run.batch, "session": run.session_id}


@pytest.mark.one_server("it fills one index")
def test_a_search_that_runs_out_of_patience_can_be_resumed(site):
    wanted = site.client.enqueue("t", delay=600)
    site.client.submit_many("t", [{}] * 1200, batch="b")

    async def search():
        pages, cursor = [], None
        while not pages or cursor:
            runs, cursor = await listing.page(
                site.client._service.pipelines, limit=5, status="waiting", cursor=cursor, patience=0
            )
            pages.append([run.id for run in runs])
        return pages

    *empty, last = wait(search())
    assert (len(empty) >= 2, any(empty), last) == (True, False, [wanted.id])
