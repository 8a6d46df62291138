"""Trees of runs whose effects can be undone, and a workflow that waits for signals."""

import asyncio
import os

from perdure import App, Context, ToolError, tool
from support import ledger


def refund(what: str):
    ledger.write(f"refund {what}")


@tool(compensate=tool(refund, replay="safe"))
async def charge(what: str, gate: str | None = None):
    ledger.write(f"begin {what}")
    await ledger.await_gate(gate)
    ledger.write(f"charge {what}")


@tool(replay="safe")
async def traveller(ctx: Context, name: str):
    for leg in "12":
        await ctx.wait_for(name + leg)
        await ctx.call(f"leg {leg}", charge, {"what": name + leg})
    await ctx.wait_for("never")


@tool(replay="safe")
async def hasty(ctx: Context):
    """It returns while its child is in the middle of a charge."""
    racers = [ctx.call("slow", charge, {"what": "slow", "gate": "go"}), ctx.wait_for("hurry")]
    await asyncio.wait(map(asyncio.ensure_future, racers), return_when=asyncio.FIRST_COMPLETED)


@tool(replay="safe")
async def trip(ctx: Context):
    async def give_up():
        await ctx.call("hasty", hasty)
        await ctx.wait_for("give up")
        raise ToolError("no trip")

    await asyncio.gather(ctx.map("all", traveller, [{"name": name} for name in "ab"]), give_up())


@tool(replay="safe")
async def reply(ctx: Context):
    if not ledger.is_open("fixed"):
        raise ToolError("broken")
    return await ctx.wait_for("reply")


@tool(replay="safe")
async def impatient(ctx: Context):
    """Its wait races the end of its run."""
    waiting = asyncio.ensure_future(ctx.wait_for("reply"))
    await asyncio.wait([waiting, asyncio.ensure_future(ctx.wait_for("leave"))], return_when=asyncio.FIRST_COMPLETED)
    return waiting.result() if waiting.done() else None


@tool(queue=os.environ.get("ERRAND_QUEUE", "default"))
def errand():
    return os.environ.get("ERRAND_QUEUE")


def tell(event: str):
    ledger.write(f"told {event}")


TASKS = [charge, traveller, hasty, trip, reply, impatient, errand]
app = App(tasks=TASKS, on={"finished": tell} if "TELL" in os.environ else {})
