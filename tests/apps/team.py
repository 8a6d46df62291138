"""A front desk that hands over to billing, whose tool asks the user and starts a reminder that runs for ever."""

from perdure import Agent, App, Context, tool
from perdure.testing import Reply, fake_model
from support import ledger


async def hold(name):
    """The first call waits there, for the test to kill its worker."""
    if not ledger.count(name):
        ledger.write(name)
        await ledger.await_gate("never")


@tool(replay="safe")
async def remind(ctx: Context, secret: str, n: int = 0):
    ctx.progress(n, None, secret)
    if (message := await ctx.wait_for("message")) == "stop":
        return n
    await ctx.step("send", ledger.write, message)
    await hold("before the restart")
    await ctx.restart({"secret": secret, "n": n + 1})


@tool(replay="safe")
async def refund(ctx: Context):
    order = await ctx.ask("order", "Which s3cr3t order?")
    reminder = await ctx.start("remind", remind, {"secret": order})
    await hold("after the start")
    await ctx.step("pay", ledger.write, "pay")
    return reminder


def script(name, call):
    return fake_model(
        lambda r: r.results[-1] if r.turn > 1 else name if r.prompt == "who" else Reply(calls=[(call, {})])
    )


billing = Agent("billing", script("billing", "refund"), tools=[refund])
app = App([Agent("front", script("front", "transfer_to_billing"), handoffs=[billing])], [remind])
