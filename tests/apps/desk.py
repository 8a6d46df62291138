"""An app with one of everything that an operator meets."""

import logging
import os

from apps import effects, tasks
from perdure import Agent, App, Context, Retry, Transient, tool
from perdure.testing import Reply, fake_model
from support import ledger


@tool(replay="safe", docs=["notes"])
def echo(ctx: Context, text: str):
    logging.getLogger("desk").info("echoing with the key %s", os.environ.get("BANK_KEY"))
    ctx.doc("notes")["last"] = text
    return text


@tool(replay="safe")
async def listen(ctx: Context):
    return await ctx.wait_for("go")


@tool(replay="safe", retry=Retry(2, delay=0.01))
def flaky(label: str = ""):
    if not ledger.is_open("fixed"):
        raise Transient(f"the bank is away {label}")
    return "fixed"


@tool
def doubtful(label: str = ""):
    ledger.write("doubtful")
    if not ledger.is_open("fixed"):
        raise ConnectionError(f"502 {label}")
    return "paid"


@tool(replay="safe")
async def family(ctx: Context, child: str = "note"):
    await ctx.step("inside", ledger.write, "inside")
    return await ctx.call("child", child)


@tool(replay="safe")
async def held_safely():
    ledger.write("held")
    await ledger.await_gate()
    return "let go"


def repeat(request):
    return request.results[0] if request.turn else Reply("Let me see.", [("echo", {"text": request.prompt})])


parrot = Agent("parrot", fake_model(repeat), tools=[echo], prices={"fake": (3, 15)})
crasher = Agent("crasher", fake_model([Reply(calls=[("crash", {})]), "all well"]), tools=[tasks.crash])
app = App(
    [parrot, crasher],
    [listen, flaky, doubtful, family, held_safely, effects.wire, tasks.note, tasks.pay, tasks.crash, tasks.fail],
)
