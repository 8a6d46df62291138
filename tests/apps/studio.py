"""An app whose runs have everything that the dashboard must show."""

import asyncio
import base64
from contextlib import suppress

import pydantic_ai

from apps import desk, effects, tasks
from perdure import Agent, App, Context, File, Retry, ToolError, Transient, ask_user, tool
from perdure.harnesses import PydanticAI
from perdure.testing import Reply, fake_model
from perdure.workspaces import Virtual
from support import ledger
from support.harnesses import calling

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PRICES = {"fake": (3, 15)}


@tool(replay="safe", docs=["notes"])
def chart(ctx: Context, title: str):
    ctx.doc("notes")["drawn"] = title
    drawing = b"<svg xmlns='http://www.w3.org/2000/svg' onload='window.hit=1'/>"
    return ["The chart:", File(PIXEL, "image/png", "chart.png"), File(drawing, "image/svg+xml", "chart.svg")]


@tool
async def slow(ctx: Context):
    """It prints for as long as it is left to."""
    for line in range(60):
        ctx.output(f"line {line}\n")
    while not ledger.is_open("finish"):
        line += 1
        ctx.output(f"line {line}\n")
        await asyncio.sleep(0.1)
    ledger.write("slow")
    return "printed"


@tool(replay="safe")
def item(number: int):
    if number % 40 == 7:
        raise ToolError(f"item {number} is bad")
    return number


def shaky():
    ledger.write("shaky")
    if ledger.count("shaky") == 1:
        raise Transient("not yet")
    return "steady"


@tool(replay="safe")
async def survey(ctx: Context, size: int = 0):
    await ctx.step("shaky", shaky, replay="safe", retry=Retry(3, delay=0.01))
    await ctx.call("lead", lead, "Plan it")
    await ctx.map("asked", "parrot", ["one", "two", "three"])
    items = await ctx.map("items", item, [{"number": number} for number in range(size)], concurrency=200)
    await ctx.step("report", ledger.write, "report")
    return sum(each.ok for each in items)


def refuse():
    raise Transient("the depot is away")


@tool(replay="safe", retry=Retry(5, delay=600))
def backing_off():
    refuse()


@tool(replay="safe")
async def backing_off_inside(ctx: Context):
    await ctx.step("fetch", refuse, replay="safe", retry=Retry(5, delay=600))


@tool(replay="safe")
async def asking(ctx: Context, choices: list[str] | None = None):
    return await ctx.ask("colour", "Which colour?", choices=choices)


@tool(replay="safe")
async def changing(ctx: Context):
    await ctx.step("price", str, 2 if ledger.is_open("deployed") else 1, replay="safe")
    return await ctx.wait_for("go")


@tool(replay="safe")
async def forgiving(ctx: Context):
    with suppress(Exception):
        await ctx.step("bad", int, "x", replay="safe")
    await ctx.step("good", int, "1", replay="safe")
    await ctx.wait_for("go")


@tool(replay="safe")
async def wide(ctx: Context):
    steps = (ctx.step(str(number), refuse, replay="safe", retry=Retry(5, delay=600)) for number in range(150))
    await asyncio.gather(*steps)


@tool(replay="safe")
async def fan(ctx: Context, child: str, size: int = 1, arguments: dict | None = None):
    await ctx.map("all", child, [arguments or {}] * size, concurrency=size)


@tool(replay="safe")
async def long(ctx: Context, size: int):
    for number in range(size):
        with suppress(Exception):
            await ctx.step(f"step {number}", int, "x" if number == size // 2 else "1", replay="safe")


@tool(replay="safe")
async def nested_doubt(ctx: Context):
    await ctx.step("charge", refuse_rudely)


@tool(replay="safe")
async def mixed(ctx: Context):
    await asyncio.gather(ctx.map("ask", asking, [{}] * 30, concurrency=30), ctx.call("doubt", nested_doubt))


def refuse_rudely():
    raise ConnectionError("502")


@tool(replay="safe")
async def looping(ctx: Context, number: int = 1):
    await ctx.call("child", tasks.note)
    await ctx.ask("again", f"Again after {number}?")
    await ctx.restart({"number": number + 1})


@tool(compensate=tool(lambda what: None, name="refund", replay="safe"))
def book(what: str):
    return "booked"


def parking(name):
    def fail():
        ledger.write(name)
        if not ledger.is_open("fixed"):
            raise Transient(f"{name} is away")

    fail.__name__ = name
    return tool(replay="safe", retry=Retry(1))(fail)


def front_desk(request):
    if request.prompt == "Bill me":
        return Reply("Billing will help.", [("transfer_to_billing", {})])
    steps = [
        Reply("I will draw it.", [("chart", {"title": "Sales"})]),
        Reply(calls=[("ask_user", {"question": "Which year?", "choices": ["2025", "2026"]})]),
        Reply(calls=[("slow", {})]),
    ]
    return "Noted, in euros." if request.prompt == "In euros" else steps[request.turn]


parked = [parking(f"depot{number}") for number in range(7)]
billing = Agent("billing", fake_model(lambda _: Reply("Your bill is 5.", delay=600)), prices=PRICES)
front = Agent("front", fake_model(front_desk), tools=[chart, ask_user, slow], handoffs=[billing], prices=PRICES)
lead = Agent(
    "lead", fake_model([Reply(calls=[("parrot", {"prompt": "hi"})]), "Planned."]), tools=[desk.parrot], prices=PRICES
)
both = Agent("both", fake_model([Reply(calls=[("depot0", {}), ("depot1", {})]), "ok"]), tools=parked[:2])
booker = Agent(
    "booker", fake_model(calling([("book", {"what": "a room"})], [("listen", {})])), tools=[book, desk.listen]
)
coder = PydanticAI(
    "coder",
    pydantic_ai.Agent(fake_model(calling([("bash", {"command": "echo '<b>new</b>' >> notes.txt"})]))),
    workspace=Virtual(seed={"notes.txt": "old\n", "logo.png": PIXEL}),
    builtins=True,
)
own = [slow, item, survey, backing_off, backing_off_inside, asking, changing, forgiving, wide, fan, long, nested_doubt]
borrowed = [desk.flaky, desk.doubtful, desk.listen, desk.family, effects.wire, tasks.note, tasks.fail]
app = App([front, billing, lead, both, booker, coder, desk.parrot], [*own, mixed, looping, *parked, *borrowed])
