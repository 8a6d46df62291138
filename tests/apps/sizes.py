"""Work whose size is an argument."""

import asyncio

from perdure import Agent, App, Context, ToolError, tool
from perdure.testing import Reply, fake_model
from support import ledger


async def nothing():
    return None


async def forever():
    await asyncio.Event().wait()


@tool(replay="safe")
async def sleeper(ctx: Context):
    await ctx.sleep("nap", 3600)
    ledger.write("woke")


@tool(replay="safe")
async def listener(ctx: Context, name: str):
    return await ctx.wait_for(name)


@tool(docs=["plan"], replay="safe")
async def edit(ctx: Context, doc: str = "plan"):
    ctx.doc(doc)["count"] = ctx.doc(doc).get("count", 0) + 1


@tool(key=lambda: "the one order")
async def refuse():
    raise ToolError("no")


async def unbook(number: int):
    ledger.write(f"unbook {number}")


@tool(replay="safe", compensate=unbook)
async def book(number: int):
    return number


@tool(replay="safe")
async def loop(ctx: Context, size: int):
    total = 0
    for number in range(size):
        total += await ctx.step(f"step {number}", asyncio.sleep, 0, 1, replay="safe")
        await ctx.sleep(f"sleep {number}", 0.001)
    return total


@tool(replay="safe")
async def call_loop(ctx: Context, size: int):
    return len([await ctx.call(str(number), nothing, {}) for number in range(size)])


@tool(replay="safe")
async def gather_steps(ctx: Context, size: int, hang: bool = False):
    steps = (ctx.step(str(number), forever if hang else nothing, replay="safe") for number in range(size))
    return len(await asyncio.gather(*steps))


@tool(replay="safe")
async def gather_calls(ctx: Context, size: int, target: str = "nothing"):
    return len(await asyncio.gather(*(ctx.call(str(number), target, {}) for number in range(size))))


@tool(replay="safe")
async def gather_waits(ctx: Context, size: int):
    return sum(await asyncio.gather(*(ctx.wait_for(f"s{number}") for number in range(size))))


@tool(replay="safe")
async def take_last_first(ctx: Context, size: int):
    return [len(await ctx.wait_for(f"s{number}")) for number in reversed(range(size))]


@tool(replay="safe")
async def fan(ctx: Context, size: int, target: str = "sleeper", then: str = "return"):
    """Maps of up to 10,000 at once. Beside them it can fail, or return, on the signal 'go'."""
    inputs = [
        {"name": f"s{n}"} if target == "listener" else {"number": n} if target == "book" else {} for n in range(size)
    ]
    maps = [ctx.map(str(n), target, inputs[n : n + 10_000], concurrency=10_000) for n in range(0, size, 10_000)]
    if then == "return":
        return sum(item.ok for each in await asyncio.gather(*maps) for item in each)
    everything = asyncio.gather(*maps)
    await ctx.wait_for("go")
    if then == "fail once" and ledger.count("failed"):
        return sum(item.ok for each in await everything for item in each)
    everything.cancel()
    if then != "leave":
        ledger.write("failed")
        raise ToolError("no")


def _calls(request):
    """The prompt is a tool's name and how many calls of it to make."""
    name, size = request.prompt.split()
    return "done" if request.turn else Reply(calls=[(name, {})] * int(size))


caller = Agent("caller", fake_model(_calls), tools=[edit, refuse, sleeper])
TASKS = [
    nothing,
    sleeper,
    listener,
    book,
    loop,
    call_loop,
    gather_steps,
    gather_calls,
    gather_waits,
    take_last_first,
    fan,
]
app = App(agents=[caller], tasks=TASKS)
