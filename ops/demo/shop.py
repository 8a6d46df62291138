"""The demo's app: a support agent over a SQLite order book."""

import os
import signal
import sqlite3
from contextlib import closing
from typing import Any

from perdure.consumers.definitions.agent import Agent
from perdure.consumers.definitions.app import App
from perdure.consumers.definitions.context import Context
from perdure.consumers.definitions.tool import tool
from perdure.consumers.errors import ToolError

BOOK_VARIABLE, MODEL_VARIABLE = "PERDURE_DEMO_BOOK", "PERDURE_DEMO_MODEL"

SCHEMA = """
create table orders (id text primary key, item text, cents integer);
create table refunds (order_id text, cents integer, idempotency_key text);
create table printer (jammed integer);
insert into orders values ('7', 'teapot', 2400);
insert into printer values (1);
"""


def query(statement: str, *values: object, book: str | None = None) -> list[Any]:
    with closing(sqlite3.connect(book or os.environ[BOOK_VARIABLE])) as connection, connection:
        return connection.execute(statement, values).fetchall()


@tool(replay="safe")
def find_order(order_id: str) -> dict[str, Any]:
    """Look an order up."""
    for item, cents in query("select item, cents from orders where id = ?", order_id):
        return {"item": item, "cents": cents}
    raise ToolError(f"There is no order {order_id}.")


@tool(replay="never")
def refund(ctx: Context, order_id: str, cents: int) -> str:
    """Pay an order's price back to the customer."""
    # The ledger takes duplicates, so a repeated call would show.
    query("insert into refunds values (?, ?, ?)", order_id, cents, ctx.idempotency_key)
    return f"Refunded {cents} cents."


@tool(replay="safe")
def print_label(ctx: Context, order_id: str) -> str:
    """Print a return label."""
    ctx.output(f"Sending the label for order {order_id} to the printer")
    if query("select jammed from printer") == [(1,)]:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Label printed."


support = Agent(
    "support",
    os.environ.get(MODEL_VARIABLE) or "openai-chat:scripted",
    instructions="You work at a shop's support desk. Look an order up, refund its price once, and say so.",
    tools=[find_order, refund],
    max_turns=8,
)
app = App(agents=[support], tasks=[print_label])
