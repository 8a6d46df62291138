"""A workflow gets a step's result while its marker is on its way."""

import asyncio
import signal

import pytest

from apps import sequences
from perdure import Context, tool
from perdure.state import commands
from support import eventually, ledger
from support.proxy import Proxy


def charged():
    return [entry["item"] for entry in ledger.entries("charge")]


def test_a_marker_and_the_next_intent_travel_together(site):
    requests = []
    with Proxy(site.server, requests.append) as proxy:
        site.worker(app="sequences", PERDURE_URL=proxy.url)
        assert site.client.enqueue("charges", {"count": 50}).result(30) == 50
    assert any(b'"outcome"' in request and b'"after"' in request for request in requests)
    assert charged() == list(range(50))
    kinds = [entry.type for entry in site.admin.journal(site.client.runs().runs[0].id)]
    assert kinds == ["input", "intent", *["intent", "marker"] * 50, "marker", "ended"]


def test_a_large_result_is_not_seen_before_it_is_stored(site):
    async def flow(ctx: Context):
        await ctx.step("small", asyncio.sleep, 0)
        await ctx.step("large", asyncio.sleep, 0, "x" * 20_000)
        return len(site.events(site.client.run(ctx.run_id), "marker"))  # it blocks the loop

    site.serve(tasks=[tool(flow, replay="safe")])
    assert site.client.enqueue("flow").result(30) == 2


def test_a_process_that_dies_right_after_a_step_leaves_its_marker(site):
    site.worker(app="sequences")
    assert site.client.enqueue("charges", {"count": 4, "then": "die"}).result(60) == 4
    assert (charged(), ledger.count("after")) == ([0, 1, 2, 3], 4)


def test_so_does_a_whole_worker_that_is_killed_while_the_workflow_blocks(site):
    doomed = site.worker("--lease", 0.5, app="sequences")
    run = site.client.enqueue("charges", {"count": 1, "then": "block"})
    eventually(lambda: ledger.count("after"))
    doomed.signal_all(signal.SIGKILL)
    site.worker(app="sequences")
    assert run.result(30) == 1
    assert charged() == [0] and not site.events(run, "uncertain")


@pytest.mark.parametrize("following", ["step", "child", "sleep", "end"])
def test_nothing_follows_from_a_marker_that_is_refused(site, monkeypatch, following):
    async def flow(ctx: Context):
        await ctx.step("first", sequences.charge, 1)
        if following == "step":
            await ctx.step("second", sequences.charge, 2)
        elif following == "child":
            await ctx.call("second", sequences.charge, {"item": 2})
        elif following == "sleep":
            await ctx.sleep("second", 0)
            ledger.write("charge", item=2)

    def with_another_fence(lease, outcome, **options):
        if lease.parent:
            lease.record["fence"] = "another"
        return settle(lease, outcome, **options)

    settle = commands.worker.settle
    monkeypatch.setattr(commands.worker, "settle", with_another_fence)
    site.serve(tasks=[tool(flow, replay="safe"), sequences.charge])
    run = site.client.enqueue("flow")
    site.reaches(run, "uncertain")
    assert charged() == [1]
    assert len({entry.step for entry in site.events(run, "intent")}) == 2 and not site.events(run, "spawned")


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_marker_and_the_next_intent_are_sent_again_after_a_lost_connection(site, cut):
    def judge(request):
        is_together = b'"outcome"' in request and b'"after"' in request
        return cut if is_together and proxy.cuts < 3 else None

    with Proxy(site.server, judge) as proxy:
        site.worker(app="sequences", PERDURE_URL=proxy.url)
        run = site.client.enqueue("charges", {"count": 50})
        assert run.result(30) == 50
    assert proxy.cuts == 3 and charged() == list(range(50)) and not site.events(run, "aborted")
