"""Tools whose business keys and limits span the partitions of a cluster."""

import asyncio

from perdure import App, Context, Limit, Retry, Schedule, ToolError, tool
from support import ledger


def refund(order: str):
    ledger.write("refund", order=order)


@tool(key=lambda order: order, compensate=refund)
async def charge(ctx: Context, order: str, gate: str | None = None, size: int = 1):
    ledger.write("charge", order=order, key=ctx.idempotency_key)
    await ledger.await_gate(gate)
    return ctx.run_id * size


@tool(replay="safe", key=lambda order: order, retry=Retry(1), timeout=0.5, compensate=refund)
async def send(ctx: Context, order: str, hangs: bool = False):
    ledger.write("send", key=ctx.idempotency_key)
    if hangs:
        await asyncio.Event().wait()


@tool(replay="safe")
async def regret(ctx: Context, task: str, order: str):
    await ctx.call("first", task, {"order": order})
    raise ToolError("It was a mistake.")


@tool(replay="safe", limit=[Limit(concurrency=3), Limit(rate=20, per=0.5)])
async def narrow(ctx: Context, gate: str | None = None):
    ledger.write("in", key=ctx.idempotency_key)
    await ledger.await_gate(gate)
    await asyncio.sleep(0.02)
    ledger.write("out", key=ctx.idempotency_key)


@tool(replay="safe", limit=Limit(concurrency=1))
async def single(gate: str | None = None):
    ledger.write("single")
    await ledger.await_gate(gate)


@tool(replay="safe", limit=Limit(concurrency=4))
async def turnstile(gate: str):
    ledger.write(gate)
    await ledger.await_gate(gate)


@tool(replay="never")
async def pay(ctx: Context, gate: str | None = None):
    ledger.write("pay", key=ctx.idempotency_key)
    await ledger.await_gate(gate)
    await asyncio.sleep(0.01)


@tool(replay="safe")
async def flow(ctx: Context):
    await ctx.step("one", ledger.write, "pay", kwargs={"key": ctx.run_id})
    await ctx.sleep("nap", 0.02)
    return await ctx.call("two", pay)


@tool(replay="safe")
async def tick(ctx: Context):
    ledger.write("tick", tick=ctx.metadata["tick"])
    await ctx.wait_for("over")


app = App(tasks=[charge, send, regret, narrow, single, turnstile, pay, flow])
scheduled = App(tasks=[tick], schedules=[Schedule("daily", "0 9 * * *", tick)])
