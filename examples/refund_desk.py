"""A refund desk: large refunds need approval, an order is refunded once, and a cut payment is looked up.

    perdure drill examples.refund_desk:app support "Please refund order 7"        # passes
    perdure drill examples.refund_desk:careless support "Please refund order 7"   # pays twice, and fails

It runs on a scripted model. Set MODEL, such as to openai:gpt-6.2-sol, for a real one.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from perdure import Agent, App, Context, Done, NotDone, Notice, ToolError, tool
from perdure.testing import Reply, fake_model

ORDERS = {"7": {"item": "teapot", "cents": 2400}, "8": {"item": "spoon", "cents": 300}}
BANK = Path("example-data/bank.db")


def bank(statement, *values):
    """The bank takes duplicates, but keeps the reference of each payment."""
    BANK.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(BANK)) as connection, connection:
        connection.execute("create table if not exists payments (order_id, cents, reference)")
        return connection.execute(statement, values).fetchall()


@tool(replay="safe")
def find_order(order_id: str) -> dict:
    """Look an order up."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


def find_refund(ctx: Context) -> Done | NotDone:
    found = bank("select cents from payments where reference = ?", ctx.idempotency_key)
    return Done(f"Refunded {found[0][0]} cents.") if found else NotDone()


@tool(key=lambda order_id: f"refund:order-{order_id}", approval=lambda cents: cents > 1000, reconcile=find_refund)
def refund(ctx: Context, order_id: str, cents: int) -> str:
    """Pay an order's price back to the customer."""
    bank("insert into payments values (?, ?, ?)", order_id, cents, ctx.idempotency_key)
    return f"Refunded {cents} cents."


@tool(replay="safe")
def tell_staff(notice: Notice) -> None:
    print(f"{notice.tool}({notice.arguments}) waits for: perdure approvals approve {notice.id}", flush=True)


def script(request):
    order_id = request.prompt.split()[-1]
    if request.turn == 0:
        return Reply(calls=[("find_order", {"order_id": order_id})])
    if request.turn == 1 and order_id in ORDERS:
        return Reply(calls=[("refund", {"order_id": order_id, "cents": ORDERS[order_id]["cents"]})])
    return request.results[-1]


def support(*tools):
    model = os.environ.get("MODEL") or fake_model(script)
    return Agent("support", model, instructions="Look the order up, refund its price, and say so.", tools=tools)


app = App(agents=[support(find_order, refund)], on={"approval": tell_staff})

# The mistake that the drill is there to catch: a payment is not safe to repeat.
careless = App(agents=[support(find_order, tool(refund.function, replay="safe"))])


def drill_reset():
    bank("delete from payments")


def drill_check():
    payments = bank("select order_id, cents from payments")
    assert len(payments) == 1, f"the bank made {len(payments)} payments"
