"""ctx.step, ctx.sleep and ctx.wait_for."""

import asyncio
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from apps import effects
from perdure import Agent, Conflict, Context, NotDone, Retry, RunFailed, SignalTimeout, ToolError, Transient, tool
from perdure.consumers.execution.workflows import branches
from perdure.testing import Reply, fake_model
from support import eventually, ledger


def start(site, function, arguments=None, *, session=None, **options):
    site.serve(tasks=[tool(function, name="t", **{"replay": "safe", **options})])
    return site.client.enqueue("t", arguments, session=session)


@pytest.mark.slow
def test_a_sleep_of_ten_leases_across_restarts_wakes_once_and_holds_no_worker(site):
    worker = site.worker("--lease", 0.5, app="effects")
    run = site.client.enqueue("nap", {"seconds": 5})
    assert "its sleep 'nap'" in site.reaches(run, "waiting").waits_for
    for end in (signal.SIGKILL, signal.SIGTERM):
        assert site.admin.status().queues[0].running == 0 or ledger.count("after")
        worker.signal_all(end)
        worker.wait()
        site.server.restart()
        worker = site.worker(app="effects")
    assert run.result(30) == 1
    before, after = ledger.entries()
    assert after["time"] - before["time"] >= 5
    assert len([entry for entry in site.events(run, "intent") if entry.details.get("resumed")]) == 1


@pytest.mark.slow
def test_a_batch_of_1000_resumes_at_the_item_where_it_stopped(site):
    site.worker(app="effects")
    crashes = [100, 200, 300, 400, 500, 600, 999]
    run = site.client.enqueue("batch", {"size": 1000, "die_at": crashes})
    assert run.result(120) == ["found" if item in crashes else item for item in range(1000)]
    assert [entry["item"] for entry in ledger.entries("charge")] == list(range(1000))
    assert len({entry["key"] for entry in ledger.entries("charge")}) == 1000
    assert ledger.count("checked") == len(crashes)


def test_a_cut_step_with_no_reconciler_is_held_for_a_person(site):
    site.worker(app="effects")
    run = site.client.enqueue("batch", {"size": 3, "die_at": [1], "reconciled": False})
    site.reaches(run, "uncertain")
    (step,) = site.admin.uncertain()
    assert (step.kind, step.arguments) == ("step", {"name": "item 1", "args": [1]})
    assert step.idempotency_key == ledger.entries()[1]["key"]
    site.cli("uncertain", "resolve", step.id, "--done", '"by hand"')
    assert (run.result(30), ledger.count()) == ([0, "by hand", 2], 3)


def test_each_step_has_its_own_policy(both):
    def flaky(ctx: Context, error):
        ledger.write(error.__name__, key=ctx.idempotency_key)
        if ctx.attempt < 3:
            raise error("no")
        return (ctx.attempt,)

    async def t(ctx: Context):
        with pytest.raises(ToolError, match="ValueError: no"):
            await ctx.step("bug", flaky, ValueError, replay="safe")
        return [
            await ctx.step("safe", flaky, TimeoutError, replay="safe"),
            await ctx.step("later", flaky, Transient),
            await ctx.step("reconciled", flaky, OSError, reconcile=lambda error: NotDone(), settle=0),
        ]

    assert start(both, t, retry=Retry(delay=0.01)).result(30) == [[3]] * 3
    assert ledger.order() == ["ValueError"] + ["TimeoutError"] * 3 + ["Transient"] * 3 + ["OSError"] * 3
    assert len({entry["key"] for entry in ledger.entries()}) == 4


def test_a_step_parks_and_is_requeued(both):
    def send():
        if not ledger.is_open():
            raise Transient("closed")
        return "sent"

    async def t(ctx: Context):
        return await ctx.step("send", send, retry=Retry(1))

    run = start(both, t)
    assert "closed" in both.reaches(run, "parked").waits_for
    ledger.open_gate()
    assert both.admin.retry_parked(all=True) == [run.id]
    assert run.result(30) == "sent"


def test_a_retry_makes_again_only_the_step_that_failed_the_run(both):
    def attempt(name):
        ledger.write(name)
        if not ledger.is_open():
            raise ToolError(name)

    async def t(ctx: Context):
        try:
            await ctx.step("first choice", attempt, "first choice")
        except ToolError:
            await ctx.step("fallback", ledger.write, "fallback")
        await ctx.step("last", attempt, "last")

    run = start(both, t)
    assert both.reaches(run, "failed").error == "last"
    ledger.open_gate()
    run.retry()
    run.result(30)
    assert ledger.order() == ["first choice", "fallback", "last", "last"]


@pytest.mark.slow
def test_a_long_batch_outlives_its_tools_timeout_and_a_hung_step_does_not(site):
    async def t(ctx: Context):
        for item in range(20):
            await ctx.step(str(item), asyncio.sleep, 0.2)
        await ctx.step("hang", asyncio.sleep, 600)

    run = start(site, t, timeout=1)
    site.reaches(run, "uncertain")
    (step,) = site.admin.uncertain()
    assert (step.arguments["name"], step.error) == ("hang", "it passed its deadline of 1 s")
    site.admin.resolve(step.id, "fail")
    site.reaches(run, "failed")


@pytest.mark.slow
def test_a_drain_stops_a_batch_between_its_steps(site):
    worker = site.worker(app="effects")
    run = site.client.enqueue("batch", {"size": 1500, "die_at": [], "reconciled": False})
    eventually(ledger.entries)
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert run.status() == "queued" and ledger.count() < 1500
    site.worker(app="effects")
    assert (run.result(60), ledger.count()) == (list(range(1500)), 1500)


async def group(*parts):
    async with asyncio.TaskGroup() as tasks:
        for branch in parts:
            tasks.create_task(branch)


async def limited(*parts):
    semaphore = asyncio.Semaphore(2)

    async def one(branch):
        async with semaphore:
            await branch

    await asyncio.gather(*map(one, parts), one(asyncio.sleep(0)))


@pytest.mark.parametrize("together", [asyncio.gather, group, limited])
@pytest.mark.parametrize("journaled", [True, False])
def test_a_branch_that_waits_does_not_cut_off_a_sibling(site, together, journaled):
    async def effect():
        ledger.write("began")
        await ledger.await_gate()
        ledger.write("ended")

    async def t(ctx: Context):
        await together(ctx.sleep("nap", 600), ctx.step("effect", effect) if journaled else effect())

    run = start(site, t)
    eventually(ledger.entries)
    time.sleep(0.2)  # long enough for the sleep to have been stored
    assert run.status() == "running"
    ledger.open_gate()
    site.reaches(run, "waiting")
    assert ledger.order() == ["began", "ended"]
    site.skip(601)
    run.result(30)
    assert ledger.count("began") == (1 if journaled else 2)


@pytest.mark.parametrize("together", [asyncio.gather, group])
def test_a_branch_that_fails_does_not_cut_off_a_siblings_step(site, together):
    async def effect():
        ledger.write("began")
        await ledger.await_gate()

    async def fail():
        await ledger.await_gate("fail")
        ledger.write("failing")
        raise ToolError("no")

    async def t(ctx: Context):
        await together(ctx.step("effect", effect), fail())

    run = start(site, t)
    eventually(ledger.entries)
    ledger.open_gate("fail")
    eventually(lambda: ledger.count("failing"))
    assert run.status() == "running"
    ledger.open_gate()
    site.reaches(run, "failed")
    assert len(site.events(run, "marker")) == 1


def test_branches_go_on_each_at_its_own_time(both):
    async def branch(ctx, name, seconds):
        await ctx.sleep(name, seconds)
        await ctx.step(f"after {name}", ledger.write, name)

    async def t(ctx: Context):
        try:
            await asyncio.gather(branch(ctx, "late", timedelta(days=3)), branch(ctx, "soon", 3600))
        finally:
            await ctx.step("clean up", ledger.write, "cleaned")

    run = start(both, t)
    both.skip(timedelta(days=1))
    assert ledger.order() == ["soon"]
    both.skip(timedelta(days=2, seconds=1))
    run.result(30)
    assert ledger.order() == ["soon", "late", "cleaned"]


def test_a_race_ends_with_its_winner(both):
    until = datetime.now(UTC) + timedelta(days=9)

    async def t(ctx: Context):
        racers = [asyncio.create_task(ctx.sleep("long", until)), asyncio.create_task(ctx.wait_for("stop"))]
        (winner,), _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0.1)
        return winner.result()

    run = start(both, t)
    both.reaches(run, "waiting")
    run.signal("stop", "won")
    assert run.result(30) == "won"


async def receive(ctx: Context, name: str = "paid", timeout: float | None = None):
    try:
        return await ctx.wait_for(name, timeout=timeout)
    except SignalTimeout:
        return "timed out"


def test_a_signal_wakes_its_wait(site):
    run = start(site, receive, session="s")
    assert site.reaches(run, "waiting").waits_for == "the signal 'paid'"
    site.client.session("s").signal("other")
    site.cli("signal", "s", "paid", '{"cents": 5}')
    assert run.result(30) == {"cents": 5}
    with pytest.raises(Conflict, match="has ended"):
        run.signal("paid")


def test_an_early_signal_is_kept_and_a_keyed_duplicate_is_dropped(both):
    session = both.client.session("s")
    assert session.signal("paid", "x" * 100_000, key="hook-1")
    first, second = (both.client.enqueue("t", session="s") for _ in range(2))
    assert not session.signal("paid", "again", key="hook-1")
    assert session.signal("paid", "spare")
    third = start(both, receive, session="s")
    assert third.signal("paid", "for the third")
    assert first.result(30) == "x" * 100_000
    assert not session.signal("paid", "once more", key="hook-1")
    assert (second.result(30), third.result(30)) == ("spare", "for the third")


def test_signals_of_one_name_go_to_one_wait_each_in_order(memory):
    model = fake_model(lambda r: Reply(calls=[("receive", {})]) if r.turn < 2 else ",".join(r.results))
    run = memory.client.submit("a", "wait")
    for payload in "abc":
        run.signal("paid", payload)
    memory.serve(agents=[Agent("a", model, tools=[tool(receive, replay="safe")])])
    assert run.result(30) == "a,b"


def test_a_signal_after_the_timeout_does_not_count_even_if_no_worker_was_up(both):
    with both.serve(tasks=[tool(receive, replay="safe")]):
        in_time, late = (both.client.enqueue("receive", {"timeout": 60}) for _ in range(2))
        both.reaches(in_time, "waiting")
        both.reaches(late, "waiting")
    in_time.signal("paid", "yes")
    both.skip_time(61)
    late.signal("paid", "yes")
    both.serve(tasks=[tool(receive, replay="safe")])
    assert (in_time.result(30), late.result(30)) == ("yes", "timed out")


def test_signals_that_nothing_takes_are_bounded(site):
    session = site.client.session("s")
    for _ in range(1000):
        session.signal("typo")
    with pytest.raises(Conflict, match="1,000 signals"):
        session.signal("typo")


async def twice(ctx: Context):
    await ctx.step("same", print)
    await ctx.sleep("same", 0)


async def nesting(ctx: Context):
    await ctx.step("outer", lambda: ctx.sleep("inner", 1), replay="safe")


async def bypassing(ctx: Context):
    await ctx.step("wire", effects.wire, 5)


async def misspelt(ctx: Context):
    await ctx.step("x", print, replays="safe")


@pytest.mark.parametrize(
    ("function", "fix"),
    [(nesting, "inside a ctx.step"), (bypassing, "run it with ctx.call"), (misspelt, "no option 'replays'")],
)
def test_misuse_is_a_clear_error(memory, function, fix):
    with pytest.raises(RunFailed, match=fix):
        start(memory, function).result(30)


def test_a_name_that_is_used_twice_parks_the_started_workflow(memory):
    assert "used twice" in memory.reaches(start(memory, twice), "parked").waits_for


def test_a_never_tool_cannot_wait(memory):
    assert (
        'async tool with replay="safe"' in memory.reaches(start(memory, receive, replay="never"), "uncertain").waits_for
    )


def test_a_tool_that_no_longer_comes_to_an_uncertain_step_still_waits_for_its_settling(both):
    async def old(ctx: Context):
        await ctx.step("pay", lambda: 1 / 0, reconcile=lambda: NotDone())

    async def new(ctx: Context):
        return "finished"

    with both.serve(tasks=[tool(old, name="t", replay="safe")]):
        run = both.client.enqueue("t")
        eventually(lambda: both.events(run, "waiting"))
    both.serve(tasks=[tool(new, name="t", replay="safe")])
    both.skip_time(31)
    both.reaches(run, "uncertain")
    both.admin.resolve(both.admin.uncertain()[0].id, "done")
    assert run.result(30) == "finished"


def test_a_task_that_never_ends_does_not_keep_a_tool_awake_for_ever(memory, monkeypatch):
    monkeypatch.setattr(branches, "_PATIENCE_SECONDS", 0.1)

    async def t(ctx: Context):
        pool = asyncio.create_task(asyncio.sleep(3600))  # as a library's connection pool might
        await ctx.sleep("nap", 60)
        pool.cancel()

    assert "nap" in memory.reaches(start(memory, t), "waiting").waits_for
