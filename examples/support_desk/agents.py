"""A support desk's agents. The front desk asks which order is meant and hands over to billing, which refunds it.

    perdure worker examples.support_desk.agents:app
    uvicorn examples.support_desk.web:web      # then open http://127.0.0.1:8000

Ask for a refund, and kill -9 the worker in mid-answer. The sofa's refund waits for staff: perdure approvals list.
The lamp's is cut short by the bank, and the page says so: perdure uncertain list.

It runs on scripted models. Set MODEL, such as to openai:gpt-6.2-sol, for a real one.
"""

import asyncio
import os
from pathlib import Path

from perdure import Agent, App, Context, RunFailed, ToolError, ask_user, tool
from perdure.testing import Reply, fake_model

CENTS = {"teapot": 2400, "sofa": 89000, "lamp": 3100}
PAYMENTS = Path("example-data/payments.txt")
PAUSE = float(os.environ.get("PAUSE", 2))


@tool(approval=True, key=lambda ctx, item: f"refund:{ctx.principal}:{item}")
def pay(ctx: Context, item: str, cents: int) -> str:
    """Send the money. Each customer gets it once for an item, however often they ask."""
    if item == "lamp":
        raise ConnectionError("bank.internal closed the connection")
    PAYMENTS.parent.mkdir(exist_ok=True)
    with PAYMENTS.open("a") as payments:
        print(ctx.principal, item, cents, file=payments)
    return f"I have refunded {cents / 100:.2f} for the {item}."


@tool(replay="safe")
async def refund(ctx: Context, item: str) -> str:
    """Check the customer's invoices, and pay an item's price back."""
    if item not in CENTS:
        raise ToolError(f"The customer has not ordered a {item}.")
    for month in range(3):
        await ctx.step(f"invoice {month}", asyncio.sleep, PAUSE / 3, replay="safe")
        ctx.progress(month + 1, 3, "Checking your invoices")
    try:
        return await ctx.call("pay", pay, {"item": item, "cents": CENTS[item]})
    except RunFailed:  # it was declined, or staff found that the bank had not paid
        return f"The {item} has not been refunded."


def front_script(request):
    if "refund" not in request.prompt.lower():
        return Reply("Hello! I can help with a refund.", delay=PAUSE)
    if "none of them" in request.results:
        return "Then I cannot refund it. Is there anything else?"
    if not CENTS.keys() & request.results:
        return Reply(
            calls=[("ask_user", {"question": "Which order is it about?", "choices": [*CENTS, "none of them"]})]
        )
    return Reply("Billing will take it from here.", calls=[("transfer_to_billing", {})])


def billing_script(request):
    if request.turn == 0:
        return Reply(calls=[("transfer_to_front", {})])  # billing keeps the chat until it hands it back
    if request.results[-1].startswith("billing"):
        return Reply(calls=[("refund", {"item": next(each for each in request.results if each in CENTS)})])
    return Reply(request.results[-1], delay=PAUSE)


billing = Agent(
    "billing",
    os.environ.get("MODEL") or fake_model(billing_script),
    description="Refunds orders.",
    instructions="Refund the item that the customer chose, and say how it went. Hand anything else back.",
    tools=[refund],
)
front = Agent(
    "front",
    os.environ.get("MODEL") or fake_model(front_script),
    instructions=f"Greet the customer. For a refund, ask which order it is ({', '.join(CENTS)}), then hand over.",
    tools=[ask_user],
    handoffs=[billing],
)
app = App(agents=[front, billing], tasks=[pay])
