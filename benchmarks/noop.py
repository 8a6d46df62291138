"""Steps that do no work of their own, for perdure and for stock RQ."""

from perdure import App, Context, Limit, tool

STEPS, RESULT = 10, "x" * 1024


def plain():
    return RESULT


async def step():
    return RESULT


@tool(limit=Limit(concurrency=1000))
async def limited():
    return RESULT


async def nothing():
    return None


@tool(replay="safe")
async def workflow(ctx: Context):
    for number in range(STEPS):
        result = await ctx.step(str(number), step)
    return result


@tool(replay="safe")
async def sleeper(ctx: Context, customer: str):
    await ctx.sleep("trial", 30 * 86400)


@tool(replay="safe")
async def fan_out(ctx: Context, size: int):
    return sum(item.ok for item in await ctx.map("all", nothing, [{}] * size, concurrency=100))


app = App(tasks=[step, limited, plain, nothing, workflow, sleeper, fan_out])
