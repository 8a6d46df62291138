"""An app with a database. A file named `die-POINT` makes the first process that comes to that point die."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from perdure import App, Context, Retry, ToolError, tool
from perdure.sql import Outbox
from support import ledger

URL = os.environ["DATABASE_URL"]
IS_ASYNC = "async" in URL or "aio" in URL
if IS_ASYNC:
    from sqlalchemy.ext.asyncio import create_async_engine as create_engine
else:
    from sqlalchemy import create_engine
engine = create_engine(URL)
outbox = Outbox(engine)
INSERT = sa.text("insert into parcels (item) values (:item)")


def point(name):
    with suppress(FileNotFoundError):
        (Path(os.environ[ledger.FOLDER_VARIABLE]) / f"die-{name}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def _commit_with_points(commit, connection):
    """Only of a transaction that has booked or relayed something."""
    kind = connection.info.pop("kind", None)
    point(f"before-{kind}")
    commit(connection)
    point(f"after-{kind}")


inner = getattr(engine, "sync_engine", engine)
inner.dialect.do_commit = lambda connection, commit=inner.dialect.do_commit: _commit_with_points(commit, connection)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def _note(connection, cursor, statement, *_):
    for start, kind in (("insert into parcels", "book"), ("DELETE FROM perdure_outbox", "relay")):
        if statement.startswith(start):
            connection.info["kind"] = kind


def book(connection, item):
    ledger.write("try")
    connection.execute(INSERT, {"item": item})
    return checked(item)


async def book_async(connection, item):
    ledger.write("try")
    await connection.execute(INSERT, {"item": item})
    return checked(item)


def checked(item):
    if item == "bad" and not ledger.is_open("fixed"):
        raise ToolError("It is out of stock.")
    return {"item": item, "try": ledger.count("try")}


@tool(replay="safe", retry=Retry(50, delay=0.05, max_delay=0.5))
async def ship(ctx: Context, item: str):
    return await ctx.transaction("book", engine, book_async if IS_ASYNC else book, item)


def note(number: int):
    ledger.write("note", number=number)


app = App(tasks=[ship, note], outboxes=[outbox])
