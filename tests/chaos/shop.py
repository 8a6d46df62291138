"""The app under test. Every order is charged once and shipped once, by an agent or by a workflow."""

import asyncio
import mmap
import os
import random
import struct
import time

from chaos import books
from perdure import Agent, App, Context, Done, Limit, NotDone, Retry, tool
from perdure.state.redis import bundler

# A freeze may last for less than their sum. Past it, only the target's own key could prevent a double.
TIMEOUT, SETTLE = 6, 3
PATIENT = Retry(1000, delay=0.05, max_delay=0.5)


@tool(replay="safe", timeout=TIMEOUT, retry=PATIENT)
async def look_up(ctx: Context, order: int):
    """A repeat is slow, so that an attempt which was given up for dead comes back while it runs."""
    await asyncio.sleep(random.uniform(0, 0.4) if ctx.attempt == 1 else 2.5)
    return {"attempt": ctx.attempt}


def find_charge(ctx: Context, order: int):
    return Done("charged") if ctx.idempotency_key in books.keys("charge", order) else NotDone()


@tool(reconcile=find_charge, timeout=TIMEOUT, settle=SETTLE, retry=PATIENT, limit=Limit(concurrency=20))
def charge(ctx: Context, order: int):
    time.sleep(random.uniform(0, 0.05))
    books.enter("charge", order, ctx.idempotency_key)
    time.sleep(random.uniform(0, 0.05))
    return "charged"


@tool(timeout=TIMEOUT)
async def ship(ctx: Context, order: int):
    """It has no reconciler, so a call that is cut waits for a person."""
    await asyncio.sleep(random.uniform(0, 0.02))
    books.enter("ship", order, ctx.idempotency_key)
    await asyncio.sleep(random.uniform(0, 0.02))
    return "shipped"


@tool(replay="safe", timeout=TIMEOUT, retry=PATIENT)
async def fulfil(ctx: Context, order: int):
    await ctx.step("charge", charge.function, order, reconcile=find_charge, settle=SETTLE)
    await ctx.sleep("packing", 0.2)
    return await ctx.call("ship", ship, {"order": order})


clerk = Agent(
    "clerk", "openai-chat:scripted", tools=[look_up, charge, ship], retry=PATIENT, timeout=30, stall_timeout=3
)
app = App([clerk], [fulfil, ship], tenant_limits={"*": Limit(concurrency=40)})


def _follow_skew(path):
    with open(path, "rb") as file:
        skew, true_time = mmap.mmap(file.fileno(), 8, prot=mmap.PROT_READ), time.time
    time.time = lambda: true_time() + struct.unpack("d", skew)[0]
    time.time_ns = lambda: int(time.time() * 1e9)


def _remove_the_fence():
    read, check = bundler.source, "step.fence == report.fence and step.place"
    assert check in read("lib.steps.attempts")
    bundler.source = lambda module: read(module).replace(check, "step.place")


if "CHAOS_SKEW_FILE" in os.environ:
    _follow_skew(os.environ["CHAOS_SKEW_FILE"])
if os.environ.get("CHAOS_WITHOUT") == "fence":
    _remove_the_fence()
