import asyncio
import os
import signal

from apps import tasks
from perdure import Agent, App, Context, Done, NotDone, Notice, Retry, Schedule, tool
from perdure.testing import Reply, fake_model
from support import ledger

QUICK = Retry(delay=0.01)


def find_charge(ctx: Context):
    ledger.write("checked")
    return (
        Done("found") if any(entry["key"] == ctx.idempotency_key for entry in ledger.entries("charge")) else NotDone()
    )


@tool(reconcile=find_charge, retry=QUICK)
def charge(ctx: Context, before: str | None = None, after: str | None = None):
    ledger.write("entered")
    ledger.pass_gate(before)
    ledger.write("charge", key=ctx.idempotency_key)
    ledger.pass_gate(after)
    return "charged"


@tool(replay="safe")
async def nap(ctx: Context, seconds: float):
    await ctx.step("before", ledger.write, "before")
    await ctx.sleep("nap", seconds)
    await ctx.step("after", ledger.write, "after")
    return ctx.attempt


@tool(replay="safe", retry=QUICK)
async def batch(ctx: Context, size: int, die_at: list[int], reconciled: bool = True):
    async def send(item):
        ledger.write("charge", key=ctx.idempotency_key, item=item)
        if item in die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    reconcile = (lambda item: find_charge(ctx)) if reconciled else None
    return [await ctx.step(f"item {item}", send, item, reconcile=reconcile) for item in range(size)]


@tool
def email():
    ledger.write("email")


@tool(approval=True)
def wire(ctx: Context, cents: int):
    ledger.write("wire", principal=ctx.principal, metadata=ctx.metadata)
    return f"sent {cents}"


@tool(replay="safe")
async def spread(ctx: Context, depth: int):
    """A tree of runs, whose leaves each do two things in turn."""
    if depth:
        return await asyncio.gather(*(ctx.call(side, spread, {"depth": depth - 1}) for side in "lr"))
    await ctx.call("first", tasks.pay, {"gate": "go"})
    await ctx.call("second", tasks.note)


def settle(outcome: str):
    ledger.write(outcome)


@tool(replay="safe")
async def ship_or_refund(ctx: Context):
    """Once the gate is open, its process is told to drain at the top of one entry."""
    if ledger.is_open() and not ledger.entries("drained"):
        ledger.write("drained")
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.1)
    reply, quote = asyncio.create_task(ctx.wait_for("reply")), asyncio.create_task(ctx.step("quote", int))
    done, _ = await asyncio.wait([reply, quote], return_when=asyncio.FIRST_COMPLETED)
    outcome = "ship" if reply in done else "refund"
    await ctx.call(outcome, settle, {"outcome": outcome})
    await reply
    await ctx.wait_for("close")
    return outcome


def tell(notice: Notice):
    ledger.write("told", event=notice.event, id=notice.id)


clerk = Agent(
    "clerk",
    fake_model([Reply(calls=[("email", {})]), Reply(calls=[("wire", {"cents": 5})]), "wired"]),
    tools=[email, wire],
)
boss = Agent(
    "boss", fake_model(lambda r: r.results[0] if r.turn else Reply(calls=[("clerk", {"prompt": "pay"})])), tools=[clerk]
)

app = App(
    [boss], [charge, nap, batch, spread, wire, settle, ship_or_refund, tasks.pay, tasks.note], on={"approval": tell}
)


@tool(replay="safe")
def tick(ctx: Context):
    ledger.write("tick", tick=ctx.metadata["tick"])


ticking = App(tasks=[tick], schedules=[Schedule("often", "* * * * * *", tick, overlap="allow")])
