"""An effect for each order, in a ledger that takes duplicates."""

import asyncio

from apps import tasks
from perdure import App, Context, Done, NotDone, Retry, tool
from support import ledger


def find_order(ctx: Context):
    return Done("found") if any(entry["key"] == ctx.idempotency_key for entry in ledger.entries("order")) else NotDone()


@tool(reconcile=find_order, timeout=8, settle=1, retry=Retry(delay=0.01))
async def order(ctx: Context, number: int, gate: str | None = None):
    ledger.write("order", number=number, key=ctx.idempotency_key)
    await ledger.await_gate(gate)
    return "placed"


@tool(replay="safe")
async def hand_on(ctx: Context):
    """It stays in one entry while the test fails over."""
    ledger.write("entered")
    await ledger.await_gate("behind")
    started, first = await asyncio.gather(ctx.start("order", order, {"number": 1}), ctx.wait_for("note"))
    await ledger.await_gate("failed over")
    return [started, first, await ctx.wait_for("note")]


app = App(tasks=[hand_on, order, tasks.note, tasks.pay])
