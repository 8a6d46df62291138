import os
import signal
import time

from perdure import App, Context, Limit, tool
from support import ledger


async def charge(item):
    ledger.write("charge", item=item)
    return item


@tool(replay="safe")
async def charges(ctx: Context, count: int, then: str | None = None):
    """After each step, and before the event loop turns again, it may end its own process or wait to be killed."""
    for item in range(count):
        await ctx.step(str(item), charge, item)
        if then and item == ledger.count("after"):
            ledger.write("after")
            os.kill(os.getpid(), signal.SIGKILL) if then == "die" else time.sleep(600)
    return count


@tool(replay="safe")
async def held(ctx: Context, replay: str):
    async def work():
        ledger.write(f"{replay} step")
        await ledger.await_gate()

    await ctx.step("work", work, replay=replay)


@tool(replay="never")
async def pay():
    ledger.write("pay")
    await ledger.await_gate()


@tool(replay="safe")
async def read():
    ledger.write("read")
    await ledger.await_gate()


@tool(replay="safe", limit=Limit(concurrency=1))
async def limited():
    ledger.write("limited")
    await ledger.await_gate()


app = App(tasks=[charges, held, pay, read, limited])
