"""What a workflow has seen is history: races, timeouts and repeated waits come out the same at every entry."""

import asyncio
import contextlib
import random
from itertools import pairwise

import anyio
import pytest

from perdure import Context, RunFailed, SignalTimeout, Transient, tool
from perdure.consumers.execution.workflows import branches
from support import eventually, ledger


def serve(site, function):
    return site.serve(tasks=[tool(function, name="t", replay="safe")])


def start(site, function):
    serve(site, function)
    return site.client.enqueue("t")


def waits_for(run, words):
    eventually(lambda: (info := run.info()).status == "waiting" and words in info.waits_for)


async def first_of(*racers):
    tasks = list(map(asyncio.ensure_future, racers))
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return min(map(tasks.index, done)), tasks


@pytest.mark.parametrize("cancels", [False, True])
def test_a_sleep_that_won_wins_at_every_entry(both, cancels):
    async def t(ctx: Context):
        winner, (reply, _) = await first_of(ctx.wait_for("reply"), ctx.sleep("patience", 60))
        if winner == 0:
            return await ctx.step("ship", ledger.write, "ship")
        if cancels:
            reply.cancel()
        await ctx.step("refund", ledger.write, "refund")
        await ctx.wait_for("close")
        return await (ctx.wait_for("reply") if cancels else reply)

    run = start(both, t)
    both.skip(61)
    waits_for(run, "close")
    run.signal("reply", "late")
    both.skip(1)
    run.signal("close")
    assert (run.result(30), ledger.order()) == ("late", ["refund"])


def test_what_finished_while_no_worker_ran_comes_in_the_order_in_which_it_finished(site):
    async def t(ctx: Context):
        return (await first_of(ctx.sleep("patience", 60), ctx.wait_for("b"), ctx.wait_for("a")))[0]

    with serve(site, t):
        early, late = site.client.enqueue("t"), site.client.enqueue("t")
        site.reaches(early, "waiting")
        site.reaches(late, "waiting")
    early.signal("a")
    site.skip_time(1)
    early.signal("b")
    site.skip_time(60)
    late.signal("a")
    serve(site, t)
    assert (early.result(30), late.result(30)) == (2, 0)


def test_a_signal_that_was_given_to_the_loser_goes_to_the_next_wait(site):
    async def t(ctx: Context):
        _, (reply, _) = await first_of(ctx.wait_for("reply"), ctx.sleep("patience", 60))
        reply.cancel()
        got = [await ctx.wait_for("reply"), await ctx.wait_for("reply")]
        await ctx.sleep("again", 60)
        return got

    with serve(site, t):
        site.reaches(run := site.client.enqueue("t"), "waiting")
    site.skip_time(61)
    run.signal("reply", "x" * 50_000)
    run.signal("reply", 2)
    serve(site, t)
    site.skip(61)
    assert run.result(30) == ["x" * 50_000, 2]


def test_the_slower_step_never_wins_although_both_are_stored(site):
    async def slow():
        await ledger.await_gate()

    async def t(ctx: Context):
        winner, tasks = await first_of(ctx.step("slow", slow), ctx.step("fast", asyncio.sleep, 0))
        await ctx.step("note", ledger.write, f"{winner} won")
        await ctx.sleep("nap", 60)
        await tasks[0]
        return winner

    run = start(site, t)
    eventually(ledger.entries)
    ledger.open_gate()
    site.skip(61)
    assert (run.result(30), ledger.order()) == (1, ["1 won"])


def test_a_worker_that_drains_during_a_replay_gives_the_race_no_other_winner(site):
    site.worker(app="effects")
    run = site.client.enqueue("ship_or_refund")
    eventually(ledger.entries)
    run.signal("reply")
    waits_for(run, "close")
    ledger.open_gate()
    run.signal("close")
    assert (run.result(30), ledger.order()) == ("refund", ["refund", "drained"])


def test_a_result_is_not_seen_earlier_than_it_first_was(site):
    async def t(ctx: Context):
        stop, rounds = asyncio.create_task(ctx.wait_for("stop")), 0
        while not stop.done():
            await ctx.sleep(f"round {rounds}", 60)
            rounds += 1
        await ctx.sleep("again", 60)
        return rounds

    run = start(site, t)
    site.skip(61)
    site.skip(61)
    run.signal("stop")
    site.skip(61)
    site.skip(61)
    assert run.result(30) == 3


def test_a_race_that_a_plain_sleep_won_keeps_its_winner(site):
    async def t(ctx: Context):
        winner, _ = await first_of(ctx.wait_for("reply"), asyncio.sleep(0.1))
        await ctx.step("note", ledger.write, f"{winner} won")
        await ctx.wait_for("close")
        return winner

    run = start(site, t)
    waits_for(run, "close")
    run.signal("reply")
    run.signal("close")
    assert run.result(30) == 1


def test_a_name_can_be_awaited_again_and_each_wait_takes_the_next_signal(both):
    async def t(ctx: Context):
        got = []
        while len(got) < 8:
            try:
                got.append(await ctx.wait_for("message", timeout=60))
            except SignalTimeout:
                got.append("silence")
        return got

    run = both.client.enqueue("t")
    for payload in "abc":
        run.signal("message", payload)
    serve(both, t)
    both.skip(61)
    for payload in "defg":
        both.reaches(run, "waiting")
        run.signal("message", payload)
    assert run.result(30) == ["a", "b", "c", "silence", "d", "e", "f", "g"]


async def by_timeout(work, seconds):
    async with asyncio.timeout(seconds):
        return await work


async def by_wait(work, seconds):
    done, pending = await asyncio.wait([asyncio.ensure_future(work)], timeout=seconds)
    if pending:
        pending.pop().cancel()
        raise TimeoutError
    return done.pop().result()


async def by_as_completed(work, seconds):
    task = asyncio.ensure_future(work)
    try:
        return await next(iter(asyncio.as_completed([task], timeout=seconds)))
    finally:
        task.cancel()


async def by_anyio(work, seconds):
    with anyio.fail_after(seconds):
        return await work


@pytest.mark.parametrize("within", [by_timeout, asyncio.wait_for, by_wait, by_as_completed, by_anyio])
def test_a_timeout_around_a_wait_is_durable(site, within):
    async def t(ctx: Context):
        got = []
        for _ in range(4):
            try:
                got.append(await within(ctx.wait_for("reply"), 3600))
            except TimeoutError:
                got.append("timed out")
        return got

    with serve(site, t):
        run = site.client.enqueue("t")
        site.skip(3601)
        run.signal("reply", "in time")
        site.skip(3000)
    site.skip_time(601)
    run.signal("reply", "late")
    serve(site, t)
    assert run.result(30) == ["timed out", "in time", "timed out", "late"]


@pytest.mark.parametrize("within", [by_timeout, asyncio.wait_for, by_as_completed, by_anyio])
def test_a_durable_timeout_that_is_not_caught_fails_the_run_at_once(site, within):
    async def t(ctx: Context):
        try:
            await within(ctx.wait_for("reply"), 3600)
        except TimeoutError:
            await ctx.step("note", ledger.write, "too late")
            raise

    run = start(site, t)
    site.skip(3601)
    with pytest.raises(RunFailed, match="TimeoutError"):
        run.result(30)


def test_another_timeout_after_a_durable_one_is_retried(site):
    async def t(ctx: Context):
        with contextlib.suppress(TimeoutError):
            await by_timeout(ctx.wait_for("reply"), 3600)
        if ctx.attempt == 1:
            await by_timeout(asyncio.sleep(30), 0.01)
        return ctx.attempt

    run = start(site, t)
    site.skip(3700)
    assert run.result(30) == 2


def test_a_workflow_that_waits_for_an_event_of_its_own_branch_is_put_to_sleep(site, monkeypatch):
    monkeypatch.setattr(branches, "_PATIENCE_SECONDS", 0.1)

    async def t(ctx: Context):
        replied, reply = asyncio.Event(), asyncio.create_task(ctx.wait_for("reply"))
        reply.add_done_callback(lambda _: replied.set())
        await replied.wait()
        return reply.result()

    site.reaches(run := start(site, t), "waiting")
    run.signal("reply", 7)
    assert run.result(30) == 7


def test_a_step_that_timed_out_times_out_at_every_entry(site):
    async def t(ctx: Context):
        try:
            await asyncio.wait_for(ctx.step("slow", ledger.await_gate), 0.2)
        except TimeoutError:
            await ctx.step("fallback", ledger.write, "fallback")
            await ctx.sleep("nap", 60)
            return "timed out"

    run = start(site, t)
    eventually(ledger.entries)
    ledger.open_gate()
    site.skip(61)
    assert run.result(30) == "timed out"


def test_a_librarys_own_timeout_does_not_wake_the_workflow(site, monkeypatch):
    monkeypatch.setattr(branches, "_PATIENCE_SECONDS", 0.1)

    async def t(ctx: Context):
        pool = asyncio.create_task(asyncio.wait_for(asyncio.Event().wait(), 30))
        await ctx.wait_for("reply")
        pool.cancel()

    assert site.reaches(start(site, t), "waiting").waits_for == "the signal 'reply'"


def test_a_wait_in_a_sync_tool_is_an_error_unless_it_is_returned(memory):
    def forgets(ctx: Context):
        ctx.sleep("nap", 60)
        ledger.write("too early")

    async def in_a_step(ctx: Context):
        await ctx.step("inner", lambda: [ctx.sleep("nap", 60)], replay="safe")

    returns = tool(lambda ctx: ctx.wait_for("reply"), name="returns", replay="safe")
    memory.serve(tasks=[tool(forgets, replay="safe"), tool(in_a_step, replay="safe"), returns])
    for name in ("forgets", "in_a_step"):
        with pytest.raises(RunFailed, match=r"ctx.sleep was called in a sync function"):
            memory.client.enqueue(name).result(30)
    (run := memory.client.enqueue("returns")).signal("reply", 7)
    assert (run.result(30), ledger.count()) == (7, 0)


@pytest.mark.parametrize("seed", range(6))
def test_each_entry_of_a_random_workflow_sees_what_the_one_before_saw(site, seed):
    entries, chance = [], random.Random(seed)

    async def work(seconds):
        await asyncio.sleep(seconds)
        if chance.random() < 0.15:
            raise Transient(after=5)

    async def branch(ctx, plan, path, depth):
        seen = entries[-1]
        for number in range(plan.randint(2, 4)):
            name, kind = f"{path}{number}", plan.choice("ssnwcrgt" if depth else "ssnwc")
            parts = (branch(ctx, random.Random(plan.random()), f"{name}{side}", depth - 1) for side in "ab")
            if kind == "s":
                result = await ctx.step(name, work, plan.random() / 100)
            elif kind == "n":
                result = await ctx.sleep(name, plan.randint(0, 30))
            elif kind == "w":
                result = await ctx.wait_for("m")
            elif kind == "c":
                result = await ctx.call(name, "child", {"value": name})
            elif kind == "g":
                result = await asyncio.gather(*parts)
            elif kind == "r":
                result, racers = await first_of(*parts)
                for racer in racers:
                    racer.cancel()
            else:
                try:
                    result = await by_timeout(next(parts), plan.randint(20, 60))
                except TimeoutError:
                    result = "timed out"
            seen.append((name, kind, result))

    async def t(ctx: Context):
        entries.append([])
        await asyncio.gather(*(branch(ctx, random.Random(f"{seed}{side}"), side, 2) for side in "xy"))
        await ctx.sleep("once more", 1)

    site.serve(tasks=[tool(t, replay="safe"), tool(lambda value: value, name="child")])
    run, sent = site.client.enqueue("t", session="s"), 0
    while run.status() != "done":
        if chance.random() < 0.5:
            site.client.session("s").signal("m", sent := sent + 1)
        site.skip(chance.randint(1, 20))
        assert run.status() not in ("failed", "parked"), run.info()
    assert len(entries) > 3
    for earlier, later in pairwise(entries):
        assert later[: len(earlier)] == earlier
    received = [result for _, kind, result in entries[-1] if kind == "w"]
    assert sorted(received) == list(range(1, len(received) + 1))
