"""The app of the rolling deploy. Each worker serves `default`, and a queue that is named after its version."""

import asyncio

from perdure import Agent, App, Context, Document, Limit, tool
from perdure.testing import Reply, fake_model
from releases.effects import act
from support import ledger

LEGS = 4
TALLY = Document("tally")


@tool(replay="safe")
async def occupy(gate: str):
    await ledger.await_gate(gate)


def unbook(ctx: Context, what: str):
    act(ctx, f"undo {what}")


@tool(compensate=unbook)
def book(ctx: Context, what: str):
    return act(ctx, what)


@tool(replay="safe")
async def legs(ctx: Context, what: str):
    """Each leg is entered after a signal, so a different worker may run it."""
    heard = []
    for leg in range(LEGS):
        await ctx.step(f"step {leg}", act, f"{what} step {leg}")
        await ctx.sleep(f"sleep {leg}", 0.01)
        await ctx.call(f"call {leg}", book, {"what": f"{what} call {leg}"})
        items = await ctx.map(f"map {leg}", book, [{"what": f"{what} item {leg}.{n}"} for n in (0, 1)], concurrency=1)
        assert [item.value for item in items] == [f"{what} item {leg}.{n}" for n in (0, 1)]
        heard.append(await ctx.wait_for(f"leg {leg}"))
    return heard


@tool(replay="safe", docs=[TALLY])
def count(ctx: Context, what: str):
    ctx.doc(TALLY)[what] = ctx.doc(TALLY).get(what, 0) + 1
    return act(ctx, what)


@tool(approval=True, key=lambda what: what)
def sign(ctx: Context, what: str):
    return act(ctx, what)


@tool(limit=Limit(concurrency=1))
async def narrow(ctx: Context, what: str, gate: str | None = None):
    act(ctx, f"enter {what}")
    await ledger.await_gate(gate)
    await asyncio.sleep(0.005)
    return act(ctx, f"leave {what}")


@tool
def novel(ctx: Context):
    return act(ctx, "novel")


@tool(replay="safe")
async def listen(ctx: Context, what: str):
    return act(ctx, f"{what} {await ctx.wait_for(what)}")


@tool(replay="safe")
async def crowd(ctx: Context, size: int):
    inputs = [{"what": f"member {number}"} for number in range(size)]
    return sum(item.ok for item in await ctx.map("all", listen, inputs, concurrency=size))


@tool(replay="safe")
async def collect(ctx: Context, legs: list[list[str]]):
    heard = []
    for leg, names in enumerate(legs):
        await ctx.wait_for(f"leg {leg}")
        heard += [await ctx.wait_for(name) for name in names]
        await ctx.step(f"note {leg}", act, f"collect {leg}")
    return heard


def script(request):
    if request.prompt == "many":
        return "counted" if request.turn else Reply(calls=[("count", {"what": "many"})] * 200)
    what, turn = request.prompt, request.turn
    act(None, f"{what} request {turn}")
    if turn == LEGS:
        return f"{len(request.results)} results"
    return Reply(calls=[("count", {"what": f"{what} count {turn}"}), ("sign", {"what": f"{what} sign {turn}"})])


TASKS = [occupy, book, legs, narrow, listen, crowd, collect]
courier = Agent("courier", fake_model(script), tools=[count, sign])
app = App([courier], TASKS)
newer_app = App([courier], [*TASKS, novel])
