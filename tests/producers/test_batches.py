import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from apps import tasks
from perdure import Agent, AsyncClient, Conflict, InvalidInput, ToolError, tool
from perdure.testing import fake_model
from support import eventually, ledger


@tool(replay="safe")
async def item(n: int, gate: str | None = None):
    await ledger.await_gate(gate)
    if n % 2 and not ledger.is_open("fixed"):
        raise ToolError("odd")
    return n


def test_results_come_as_they_finish_and_the_failed_are_retried(both):
    both.serve(tasks=[item])
    both.client.submit_many("item", [{"n": 0, "gate": "go"}, {"n": 1}, {"n": 2}], batch="night: 1")
    batch = both.client.batch("night: 1")
    results = batch.results(timeout=30)
    assert sorted((r.index, r.ok, r.value, r.error) for r in (next(results), next(results))) == [
        (1, False, None, "odd"),
        (2, True, 2, None),
    ]
    assert (vars(batch.counts()), batch.counts().unfinished) == (
        {"total": 3, "done": 1, "failed": 1, "cancelled": 0},
        1,
    )
    ledger.open_gate()
    assert [result.index for result in results] == [0]
    ledger.open_gate("fixed")
    assert batch.retry() == 1
    eventually(lambda: batch.counts().done == 3)
    assert (sorted(result.value for result in batch.results()), batch.counts().failed) == ([0, 1, 2], 0)


def test_a_batch_is_checked_first_submitted_again_without_duplicates_and_cancelled(site):
    inputs = [{"n": n} for n in range(700)]
    with pytest.raises(InvalidInput, match="Input 700"):
        site.client.submit_many("item", [*inputs, {"n": print}], batch="b")
    assert site.client.pending() == []
    site.client.submit_many("item", inputs[:300], batch="b")
    batch = site.client.submit_many("item", inputs, batch="b")
    with pytest.raises(Conflict):
        site.client.submit_many("item", [{"n": -1}], batch="b")
    other = site.client.enqueue("item")
    assert (batch.cancel(), batch.counts().cancelled, other.status()) == (700, 700, "queued")


def test_the_async_client_has_batches_of_prompts(memory):
    memory.serve(agents=[Agent("a", fake_model(lambda request: request.prompt.upper()))])

    async def main():
        batch = await AsyncClient(memory.url).submit_many("a", ["x", "y"], batch="b")
        return {result.index: result.value async for result in batch.results(timeout=30)}

    assert asyncio.run(main()) == {0: "X", 1: "Y"}


def test_runs_are_filtered_and_paged(site):
    site.serve(tasks=[item, tasks.note])
    list(site.client.submit_many("item", [{"n": n} for n in range(620)], batch="b").results(timeout=30))
    waiting = site.client.enqueue("note", delay=600)

    def ids(**filters):
        page = site.client.runs(**filters)
        return [run.id for run in page.runs] + (ids(**filters | {"cursor": page.cursor}) if page.cursor else [])

    everything = ids(limit=70)
    assert len(everything) == len(set(everything)) == 621 and everything[0] == waiting.id
    assert (
        ids(agent="note") == ids(status="waiting") == ids(since=waiting.info().accepted, agent="note") == [waiting.id]
    )
    assert len(ids(batch="b", status="failed", limit=1000)) == 310
    assert ids(status="queued") == ids(until=datetime.now(UTC) - timedelta(hours=1)) == ids(batch="none") == []
    for bad in ({"status": "gone"}, {"cursor": "x"}, {"limit": 0}, {"tool": "x"}):
        with pytest.raises(InvalidInput):
            site.client.runs(**bad)
