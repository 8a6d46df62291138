"""Steps that do no work of their own, for perdure and for stock RQ."""

from perdure import App, Context, tool


def plain():
    return None


async def step():
    return None


@tool(replay="safe")
async def sleeper(ctx: Context, customer: str):
    await ctx.sleep("trial", 30 * 86400)


@tool(replay="safe")
async def fan_out(ctx: Context, size: int):
    return sum(item.ok for item in await ctx.map("all", step, [{}] * size, concurrency=100))


app = App(tasks=[step, plain, sleeper, fan_out])
