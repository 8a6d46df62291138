"""The app in the README's screenshot."""

import asyncio
import ctypes
import random

from perdure import Agent, App, Context, Retry, Transient, tool
from perdure.testing import Reply, fake_model


@tool(replay="safe", docs=["case"])
async def find_order(ctx: Context, order_id: int):
    await asyncio.sleep(random.uniform(0.2, 2))
    ctx.doc("case")["order"] = order_id
    return {"item": "teapot", "cents": 2400 if order_id % 97 == 0 else 600}


@tool(approval=lambda cents: cents > 1000)
async def refund(order_id: int, cents: int):
    await asyncio.sleep(random.uniform(0.2, 1))
    if order_id == 55:
        raise ConnectionError("502 Bad Gateway from the bank")
    return f"Refunded {cents} cents."


@tool(replay="safe", queue="reports")
def render_invoice(ctx: Context, invoice: int):
    ctx.output(f"laying out invoice {invoice}, page 3")
    ctypes.string_at(0)


@tool(replay="safe", retry=Retry(2))
def sync_crm(customer: int):
    raise Transient("503 Service Unavailable")


def script(request):
    order = int(request.prompt.split()[-1])
    calls = [
        ("find_order", {"order_id": order}),
        ("refund", {"order_id": order, "cents": 2400 if order % 97 == 0 else 600}),
    ]
    return Reply(calls=[calls[request.turn]], delay=0.4) if request.turn < 2 else "Your refund is on its way."


support = Agent("support", fake_model(script), tools=[find_order, refund], prices={"fake": (3, 15)})
app = App([support], [render_invoice, sync_crm])
