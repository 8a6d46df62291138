"""ctx.call and ctx.map."""

import asyncio

import pytest

from apps import tasks
from perdure import Agent, Conflict, Context, NeedsAttention, Retry, RunCancelled, RunFailed, ToolError, Transient, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger


@tool(replay="safe")
async def square(n: int):
    if n < 0:
        raise ToolError("negative")
    return n * n


def start(site, function, *children, **options):
    site.serve(tasks=[tool(function, name="t", replay="safe"), *children], **options)
    return site.client.enqueue("t", session="s", principal="ann", metadata={"desk": 4})


def test_children_run_in_parallel_and_inherit_who_they_act_for(both):
    barrier = asyncio.Barrier(3)

    async def meet(ctx: Context, text: str):
        await barrier.wait()
        return [text, ctx.principal, ctx.metadata, ctx.session_id]

    async def t(ctx: Context):
        return await asyncio.gather(*(ctx.call(str(n), meet, {"text": str(n) * 40_000}) for n in range(3)))

    assert start(both, t, meet).result(30) == [[str(n) * 40_000, "ann", {"desk": 4}, "s"] for n in range(3)]


def test_a_waiting_parent_holds_no_slot(site):
    async def t(ctx: Context):
        return await ctx.call("a", square, {"n": await ctx.call("b", "square", {"n": 2})})

    assert start(site, t, square, concurrency=1).result(30) == 16


def test_an_agent_is_anothers_tool(memory):
    expert = Agent("expert", fake_model(lambda request: request.prompt.upper()), description="Knows things.")
    model = memory.model(lambda r: r.results[0] if r.turn else Reply(calls=[("expert", {"prompt": "why"})]))
    memory.serve(agents=[Agent("front", "openai-chat:scripted", tools=[expert])])
    assert memory.client.submit("front", "ask", session="s").result(30) == "WHY"
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Knows things."
    assert len(memory.client.session("s").messages()) == 4


def test_map_bounds_its_concurrency_and_reports_each_item(both):
    running, peak = set(), []

    async def item(n: int):
        running.add(n)
        peak.append(len(running))
        await ledger.await_gate()
        running.remove(n)
        return await square(n)

    async def t(ctx: Context):
        assert await ctx.map("none", square, []) == []
        results = await ctx.map("all", "item", ({"n": n} for n in range(-1, 9)), concurrency=3)
        return [result.value if result.ok else result.error for result in results]

    run = start(both, t, tool(item, replay="safe"), square)
    eventually(lambda: len(running) == 3)
    assert len(both.client.pending()) == 4
    ledger.open_gate()
    assert run.result(30) == ["negative", *(n * n for n in range(9))]
    assert max(peak) == 3


@pytest.mark.slow
def test_a_map_of_5000_enters_its_tool_twice_and_costs_the_same_for_each_child(site):
    async def t(ctx: Context, size: int):
        ledger.write("entered")
        return sum(item.value for item in await ctx.map("all", square, [{"n": 1}] * size, concurrency=100))

    site.serve(tasks=[tool(t, replay="safe"), square], concurrency=100)
    commands = []
    for size in (500, 5000):
        site.raw.config_resetstat()
        assert site.client.enqueue("t", {"size": size}).result(120) == size
        commands.append(site.raw.info("stats")["total_commands_processed"] / size)
    assert commands[1] < 1.2 * commands[0]
    assert ledger.count() == 4


def test_a_retry_of_the_parent_resumes_the_child_that_failed_and_those_that_stopped_with_it(both):
    @tool(replay="safe")
    async def slow(ctx: Context):
        await ctx.step("once", ledger.write, "once")
        await ctx.wait_for("go")
        return "slow"

    @tool(replay="safe")
    def fail():
        eventually(lambda: ledger.count("once"))
        return tasks.fail()

    async def t(ctx: Context):
        return await asyncio.gather(ctx.call("slow", slow), ctx.call("fail", fail), ctx.call("fine", tasks.pay))

    run = start(both, t, slow, fail, tasks.pay)
    with pytest.raises(RunFailed, match="out of paper") as raised:
        run.result(30)
    assert both.client.pending() == []
    child = both.client.run(raised.value.reason.split()[2])
    assert child.info().parent_id == run.id
    with pytest.raises(Conflict, match="Retry the top run"):
        child.retry()
    ledger.open_gate("fixed")
    run.retry()
    both.client.session("s").signal("go")
    assert run.result(30) == ["slow", "fixed", "receipt"]
    assert (ledger.count("once"), ledger.count("pay")) == (1, 1)


def test_a_client_that_waits_for_the_top_run_is_told_when_a_descendant_parks(both):
    @tool(retry=Retry(1))
    def closed():
        if not ledger.is_open():
            raise Transient("the bank is closed")
        return "open"

    @tool(replay="safe")
    async def middle(ctx: Context):
        return await ctx.call("down", closed)

    async def t(ctx: Context):
        return await ctx.call("down", middle)

    run = start(both, t, middle, closed)
    with pytest.raises(NeedsAttention, match="the bank is closed"):
        run.result(30)
    assert both.admin.parked([run.id]) == both.admin.parked() != []
    ledger.open_gate()
    assert both.client.session("s").retry() == [run.id]
    assert run.result(30) == "open"


def test_a_child_that_its_tool_leaves_behind_is_cancelled(both):
    @tool(replay="safe")
    async def slow(ctx: Context):
        await ctx.sleep("long", 3600)

    async def t(ctx: Context):
        racers = [asyncio.create_task(ctx.call("slow", slow)), asyncio.create_task(ctx.sleep("limit", 60))]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)

    run = start(both, t, slow)
    both.skip(61)
    run.result(30)
    assert both.client.pending() == []


async def recurse(ctx: Context):
    await ctx.call("again", "t")


async def unlisted(ctx: Context):
    await ctx.call("x", tasks.pay)


async def endless(ctx: Context):
    await ctx.map("x", square, iter(dict, None))


async def mistyped(ctx: Context):
    await ctx.call("x", square, "two")


@pytest.mark.parametrize(
    ("function", "fix"), [(unlisted, "not in this App"), (endless, "100,000 items"), (mistyped, "pass a mapping")]
)
def test_misuse_is_a_clear_error(site, function, fix):
    with pytest.raises(RunFailed, match=fix):
        start(site, function, square).result(30)


def test_endless_recursion_parks(site):
    assert "16 deep" in site.reaches(start(site, recurse), "parked").waits_for


def test_a_child_that_is_cancelled_by_itself_tells_its_parent(both):
    async def t(ctx: Context):
        try:
            await ctx.call("child", tasks.note, {"gate": "go"})
        except RunCancelled as error:
            return error.reason

    run = start(both, t, tasks.note)
    eventually(ledger.entries)
    (child,) = [info.id for info in both.client.pending() if info.parent_id]
    both.client.run(child).cancel(by="ann")
    assert "by ann" in run.result(30)
