"""An app that puts its input into every place where users' content is stored."""

from perdure import Agent, App, Context, Document, Notice, Retry, ToolError, Transient, tool
from perdure.testing import Reply, fake_model
from support import ledger

MONTH = 30 * 86400
NOTES = Document("notes")


@tool(replay="safe", docs=[NOTES])
def jot(ctx: Context, text: str):
    ctx.output(text)
    ctx.doc(NOTES)[text] = ctx.doc(NOTES).get(text, 0) + 1
    return [text] * 5000  # too long to lie in the journal


def take_back(text: str, result: str):
    ledger.write("taken back", result=result)


@tool(key=lambda text: text, compensate=take_back)
def pay(text: str):
    ledger.write("pay")
    return f"paid {text}"


@tool(replay="safe")
async def nap(ctx: Context, text: str):
    kept = await ctx.step(text, lambda: ledger.write("before the nap") or text * 3000)
    await ctx.sleep(f"nap of {text}", MONTH)
    return kept[: len(text)]


@tool(replay="safe")
async def saga(ctx: Context, text: str):
    await ctx.call("pay", pay, {"text": text})
    return await ctx.wait_for(text)


@tool(replay="safe")
async def brood(ctx: Context, text: str):
    return [item.value for item in await ctx.map(text, nap, [{"text": text}] * 3, concurrency=2)]


@tool(approval=True)
def ask(text: str):
    return text


@tool(replay="safe", retry=Retry(1))
def stumble(text: str):
    if not ledger.is_open("fixed"):
        raise Transient(text)
    return text


@tool
def waver(text: str):
    if not ledger.is_open("fixed"):
        raise ConnectionError(text)
    return text


@tool(replay="safe")
def refuse(text: str):
    if not ledger.is_open("fixed"):
        raise ToolError(text)
    return text


@tool
def linger(ctx: Context, text: str):
    ctx.output(text)
    ledger.write("linger")
    ledger.pass_gate()
    return text


@tool(replay="safe", docs=[NOTES])
def dawdle(ctx: Context, text: str):
    ctx.doc(NOTES)["late"] = text
    return linger(ctx, text)


def tell(notice: Notice):
    return notice.arguments


def script(request):
    return f"noted {request.prompt}" if request.turn else Reply(request.prompt, [("jot", {"text": request.prompt})])


scribe = Agent("scribe", fake_model(script), tools=[jot])
app = App([scribe], [pay, nap, saga, brood, ask, stumble, waver, refuse, linger, dawdle], on={"approval": tell})
