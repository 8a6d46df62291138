"""An app whose runs can be left in every state. They go on once the gate "fixed" is open."""

import asyncio
import os

import pydantic_ai

from perdure import (
    Agent,
    App,
    Context,
    Document,
    Done,
    Limit,
    NotDone,
    Notice,
    Retry,
    Schedule,
    ToolError,
    Transient,
    Unknown,
    tool,
)
from perdure.harnesses import PydanticAI
from perdure.testing import Reply, fake_model
from perdure.workspaces import Virtual
from releases.effects import DAY, act
from support import ledger

NOTES = Document("notes")
TOMORROW = Retry(delay=DAY, max_delay=DAY)
LONG = "long " * 8000  # too long to lie in the journal


def fixed():
    return ledger.is_open("fixed")


async def hang(ctx, what):
    """Stay in the call until the worker is killed."""
    if not fixed():
        ctx.output("under way")
        act(ctx, f"{what}: hung")
        await asyncio.Event().wait()


@tool
def pay(ctx: Context, what: str):
    return act(ctx, what)


@tool(replay="safe")
async def nap(ctx: Context, what: str):
    kept = await ctx.step("before", lambda: act(ctx, f"{what}: before") and LONG)
    await ctx.sleep("nap", DAY)
    assert kept == LONG
    return await ctx.step("after", act, f"{what}: after")


@tool(replay="safe")
async def listen(ctx: Context, what: str, nap: bool = False):
    if nap:
        await ctx.sleep("nap", DAY)
    return await ctx.step("heard", act, f"{what}: {await ctx.wait_for('go', timeout=1000 * DAY)}")


@tool(approval=True)
def ask(ctx: Context, what: str, cents: int = 5, tags: dict | None = None):
    return act(ctx, what)


@tool(replay="safe")
async def item(ctx: Context, number: int):
    if number:
        await ctx.sleep("nap", DAY)
    return await ctx.step("item", act, f"item {number}")


@tool(replay="safe")
async def spread(ctx: Context):
    items = await ctx.map("items", item, [{"number": number} for number in range(5)], concurrency=2)
    return [each.value for each in items]


def when_fixed(ctx, what, *_):
    if not fixed():
        raise Transient("not yet")
    return act(ctx, what)


@tool(replay="safe")
async def climb(ctx: Context):
    # Each kind of argument goes into the step's digest, which the next version must work out alike.
    odd = ({"b": 1.5, "a": [None, True]}, "é\U0001f600", b"\xff", 10**20 + ("CHANGED_ARGUMENT" in os.environ))
    first = await ctx.step("first é", lambda *_: act(ctx, "climb: first"), *odd)
    return [first, await ctx.step("second", when_fixed, "climb: second", *odd, retry=TOMORROW)]


@tool(replay="safe")
async def cut_safe(ctx: Context, what: str):
    await hang(ctx, what)
    return act(ctx, what)


@tool
async def cut_never(ctx: Context, what: str):
    act(ctx, what)
    await hang(ctx, what)


def look_up(ctx: Context, what: str):
    if not fixed():
        return Unknown("the books are closed")
    return Done("found") if any(each["key"] == ctx.idempotency_key for each in ledger.entries(what)) else NotDone()


@tool(reconcile=look_up)
async def cut_reconciled(ctx: Context, what: str):
    await cut_never(ctx, what)


@tool(replay="safe")
async def cut_inside(ctx: Context, what: str):
    return await ctx.step("inside", cut_never, what)


@tool(replay="safe", limit=Limit(concurrency=1))
async def narrow(ctx: Context, what: str):
    return await cut_safe(ctx, what)


@tool(limit=Limit(rate=1, per=DAY))
def daily(ctx: Context, what: str):
    return act(ctx, what)


@tool
def waver(ctx: Context, what: str):
    act(ctx, what)
    raise ConnectionError("no reply")


@tool(reconcile=look_up, retry=TOMORROW)
def doubt(ctx: Context, what: str):
    waver(ctx, what)


@tool(key=lambda what: f"order:{what}")
def keyed(ctx: Context, what: str, lost: bool = False):
    return waver(ctx, what) if lost else act(ctx, what)


@tool(replay="safe", retry=Retry(1))
def stumble(ctx: Context, what: str):
    return when_fixed(ctx, what)


def refuse(ctx):
    if not fixed():
        raise ToolError("refused")
    return act(ctx, "failed: mended")


@tool(replay="safe")
async def family(ctx: Context):
    async def fail():
        await ctx.wait_for("fail")
        return await ctx.step("refuse", refuse)

    return await asyncio.gather(ctx.call("child", nap, {"what": "halted"}), fail())


@tool(replay="safe", retry=TOMORROW)
def unbook(ctx: Context, result: str):
    return (when_fixed if result == "book 2" else act)(ctx, f"undo {result}")


@tool(compensate=unbook)
def book(ctx: Context, what: str):
    return act(ctx, what)


@tool(replay="safe")
async def trip(ctx: Context):
    for number in (1, 2, 3):
        await ctx.call(f"book {number}", book, {"what": f"book {number}"})
    await ctx.wait_for("never")


@tool(replay="safe", docs=[NOTES])
async def jot(ctx: Context, what: str, slowly: bool = False):
    if slowly:
        await hang(ctx, what)
    ctx.doc(NOTES)[what] = ctx.doc(NOTES).get(what, 0) + 1
    return act(ctx, what)


@tool
def tick(ctx: Context):
    return act(ctx, "tick")


@tool
def tell(ctx: Context, notice: Notice):
    return act(ctx, f"told of {notice.arguments['what']}")


def script(request):
    what = request.prompt
    if request.turn:
        return f"{what}: {', '.join(request.results)}"
    if what == "cut request" and not fixed():
        act(None, "cut request: hung")
        return Reply("Let me", delay=DAY)
    calls = {
        "document": [("jot", {"what": "writer 1", "slowly": True}), ("jot", {"what": "writer 2"})],
        "steered": [("listen", {"what": what})],
    }
    return Reply(calls=calls.get(what, [("jot", {"what": what})]))


def stamp() -> str:
    act(None, "stamp")
    return "stamped"


def harness_script(request):
    calls = [
        ("stamp", {}),
        ("bash", {"command": "echo line >> log"}),
        ("listen", {"what": "harness"}),
        ("read", {"path": "log"}),
    ]
    return Reply(calls=[calls[request.turn]]) if request.turn < len(calls) else request.results[-1]


clerk = Agent("clerk", fake_model(script), tools=[jot, listen])
wrapped = PydanticAI(
    "wrapped",
    pydantic_ai.Agent(fake_model(harness_script), tools=[stamp]),
    tools=[listen],
    workspace=Virtual(seed={"log": "seed\n"}),
    builtins=True,
)
app = App(
    [clerk, wrapped],
    [
        pay, nap, listen, ask, item, spread, climb, cut_safe, cut_never, cut_reconciled, cut_inside, narrow, daily,
        waver, doubt, keyed, stumble, family, book, trip, tick,
    ],
    on={"approval": tell},
    schedules=[Schedule("yearly", f"0 0 1 {os.environ['TICK_MONTH']} *", tick, session="ticks")],
    tenant_limits={"acme": Limit(concurrency=4)},
)  # fmt: skip
