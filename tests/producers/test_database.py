"""`Outbox` and `ctx.transaction`, on SQLite. tests/stack runs them on PostgreSQL and with async engines."""

import os
import threading
import time
from typing import NamedTuple

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from perdure import Admin, App, Client, Context, InvalidInput, Retry, RunFailed, ToolError, Transient, tool
from perdure.consumers.execution import transactions
from perdure.sql import Outbox
from perdure.state.common import encryption
from perdure.state.model.events import entry_order
from support import eventually, ledger

INSERT = sa.text("insert into parcels (item) values (:item)")


class Database(NamedTuple):
    engine: sa.Engine
    workers_url: str

    def sql(self, statement):
        with self.engine.begin() as connection:
            found = connection.execute(sa.text(statement))
            return [row[0] for row in found] if found.returns_rows else None

    def parcels(self):
        return self.sql("select item from parcels order by item")

    def worker(self, site, *flags):
        return site.worker(*flags, app="booking", DATABASE_URL=self.workers_url)


@pytest.fixture
def urls(tmp_path):
    return [f"sqlite:///{tmp_path}/shop.db"] * 2


@pytest.fixture
def database(urls):
    database = Database(sa.create_engine(urls[0]), urls[1])
    database.sql("create table parcels (item text)")
    yield database
    database.engine.dispose()


def notes():
    return [entry["number"] for entry in ledger.entries("note")]


@pytest.mark.parametrize("point", ["before-relay", "after-relay"])
def test_a_run_exists_if_and_only_if_its_transaction_commits_though_the_relay_dies(database, site, point):
    outbox = Outbox(database.engine)
    (site.folder / f"die-{point}").touch()
    for number in range(12):
        with Session(database.engine) if number % 4 < 2 else database.engine.connect() as connection:
            connection.execute(INSERT, {"item": f"{number:02}"})
            key = outbox.enqueue(connection, "note", {"number": number}, session="s")
            connection.commit() if number % 2 else connection.rollback()
    database.worker(site, "--processes", 2)
    eventually(
        lambda: not database.sql("select id from perdure_outbox") and not (site.folder / f"die-{point}").exists()
    )
    last = site.client.enqueue("note", {"number": 11}, session="s", key=key)
    inputs = sorted((site.events(run, "input")[0] for run in site.client.runs().runs), key=lambda e: entry_order(e.id))
    assert [entry.data["number"] for entry in inputs] == list(map(int, database.parcels())) == [1, 3, 5, 7, 9, 11]
    assert site.events(last, "input") == inputs[-1:]


@pytest.mark.parametrize(("point", "tries"), [("before-book", 2), ("after-book", 1)])
def test_a_transaction_commits_once_whichever_side_of_the_commit_its_process_dies(database, site, point, tries):
    (site.folder / f"die-{point}").touch()
    database.worker(site)
    run = site.client.enqueue("ship", {"item": "teapot"})
    assert (run.result(60), database.parcels()) == ({"item": "teapot", "try": tries}, ["teapot"])
    assert site.events(run, "aborted") and not site.events(run, "uncertain")


def test_a_failure_rolls_back_and_a_retry_commits_and_many_share_a_new_table(database, site):
    database.worker(site, "--processes", 2)
    bad, *others = [site.client.enqueue("ship", {"item": item}) for item in ("bad", *"abcdefghij")]
    with pytest.raises(RunFailed, match="out of stock"):
        bad.result(60)
    assert [run.result(60)["item"] for run in others] == database.parcels()
    ledger.open_gate("fixed")
    bad.retry()
    assert bad.result(60)["item"] == "bad" and len(database.parcels()) == 11


@pytest.fixture
def key():
    os.environ[encryption.VARIABLE] = encryption.new_key()


def test_a_burst_worker_relays_first_and_a_refused_row_holds_up_no_other(key, database, site):
    outbox = Outbox(database.engine)
    with database.engine.begin() as connection:
        for number in (1, 1, 2):
            outbox.enqueue(connection, "note", {"number": number}, key="k", metadata={"card": "private"})
        outbox.enqueue(connection, "note", {"number": 3}, delay=1000)
        Outbox(database.engine, namespace="other").enqueue(connection, "note", {"number": 4})
        outbox.enqueue(connection, "note", {"number": 5}, delay=0.01)
    assert not any(b"private" in bytes(each) for each in database.sql("select submission from perdure_outbox"))
    worker = database.worker(site, "--burst").wait()
    assert (sorted(notes()), len(site.client.pending())) == ([1, 5], 1)
    refused, others = database.sql("select error from perdure_outbox order by id")
    assert "Use a new key" in refused and refused in worker.err and others is None


def flow(engine, function, **options):
    @tool(replay="safe", name="flow", retry=Retry(20, delay=0.01, max_delay=0.1))
    async def run(ctx: Context):
        return await ctx.transaction("book", engine, function, **options)

    return run


@pytest.mark.parametrize("second", ["commits", "fails"])
def test_an_attempt_that_was_given_up_cannot_act_after_the_next(database, site, second):
    stalled, late = [], threading.Event()

    @sa.event.listens_for(database.engine, "before_cursor_execute")
    def stall_the_first(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO perdure_transactions") and not stalled:
            stalled.append(connection)
            late.wait(60)

    def book(connection):
        connection.execute(INSERT, {"item": "late" if connection in stalled else "teapot"})
        if second == "fails" and connection not in stalled:
            raise ToolError("No.")

    site.stack.callback(late.set)
    site.serve(tasks=[flow(database.engine, book, timeout=1)])
    site.reaches(site.client.enqueue("flow"), "done" if second == "commits" else "failed")
    late.set()
    eventually(lambda: stalled[0].closed)
    assert database.parcels() == ["teapot"] * (second == "commits")


def test_a_commit_whose_answer_is_lost_counts(database, site, monkeypatch):
    commit = database.engine.dialect.do_commit

    def lose_the_answer(connection):
        commit(connection)
        if connection.info.pop("booked", False):
            raise RuntimeError("The answer is lost.")

    def book(connection):
        connection.info["booked"] = True
        return connection.execute(INSERT, {"item": "teapot"}) and 7

    monkeypatch.setattr(database.engine.dialect, "do_commit", lose_the_answer)
    site.serve(tasks=[flow(database.engine, book, returns=int)])
    assert (site.client.enqueue("flow").result(40), database.parcels()) == (7, ["teapot"])


def test_old_rows_go_unless_their_step_may_run_again(database, site):
    @tool(replay="safe")
    async def stuck(ctx: Context):
        await ctx.transaction("book", database.engine, fail, retry=Retry(1))

    def fail(connection):
        raise ConnectionError

    site.serve(tasks=[stuck, flow(database.engine, lambda connection: 1)])
    site.reaches(parked := site.client.enqueue("stuck"), "parked")
    site.client.enqueue("flow").result(40)
    database.sql(f"update perdure_transactions set written = {int(time.time()) - transactions.KEPT_SECONDS - 5}")
    transactions._next_pruning.clear()
    (fresh := site.client.enqueue("flow")).result(40)
    assert {step.partition(":")[0] for step in database.sql("select step from perdure_transactions")} == {
        parked.id,
        fresh.id,
    }


def commits(connection):
    connection.execute(INSERT, {"item": "early"})
    connection.commit()


def goes_on_after_a_rollback(connection):
    connection.rollback()
    connection.execute(INSERT, {"item": "unmarked"})


def breaks_a_rule(connection):
    connection.execute(sa.text("insert into perdure_transactions (result) values (:card)"), {"card": b"s3cr3t"})


async def awaits(connection): ...


@pytest.mark.parametrize(
    ("function", "options", "why"),
    [
        (commits, {}, "must not commit"),
        (goes_on_after_a_rollback, {}, "closed transaction"),
        (breaks_a_rule, {}, "(?i)not.null"),
        (awaits, {}, "a plain one for an Engine"),
        (commits, {"replay": "never"}, "no option"),
        (commits, {"isolation_level": "AUTOCOMMIT"}, "needs a transaction"),
    ],
)
def test_what_would_break_the_guarantee_fails_and_writes_nothing(database, memory, function, options, why):
    is_engines = "isolation_level" in options
    engine = database.engine.execution_options(**options) if is_engines else database.engine
    memory.serve(tasks=[flow(engine, function, **({} if is_engines else options))])
    with pytest.raises(RunFailed, match=why) as failed:
        memory.client.enqueue("flow").result(40)
    assert database.parcels() == [] and "s3cr3t" not in str(failed.value)


def test_an_outbox_refuses_what_it_could_not_relay(database, tmp_path):
    outbox, other = Outbox(database.engine), sa.create_engine(f"sqlite:///{tmp_path}/other.db")
    with database.engine.connect() as own, other.connect() as elsewhere:
        for wrong, fix in (
            (lambda: Outbox("sqlite:///shop.db"), "pass a SQLAlchemy Engine"),
            (lambda: Outbox(sa.create_engine("sqlite://")), "Use a file"),
            (lambda: App(outboxes=[database.engine]), "pass perdure.sql.Outbox"),
            (lambda: outbox.enqueue(database.engine, "note"), "pass your Connection"),
            (lambda: outbox.enqueue(elsewhere, "note"), "another database"),
            (lambda: outbox.enqueue(own, "note", busy="reject"), "Leave it out"),
            (lambda: outbox.submit(own, "clerk", {"not": "a prompt"}), "pass text"),
            (
                lambda: outbox.enqueue(own.execution_options(isolation_level="AUTOCOMMIT"), "note"),
                "needs a transaction",
            ),
        ):
            with pytest.raises(InvalidInput, match=fix):
                wrong()
    other.dispose()


def test_a_function_that_commits_past_sqlalchemy_is_not_run_again_and_rows_are_data(database, site):
    def sneaky(connection):
        connection.execute(INSERT, {"item": "once"})
        connection.connection.commit()
        raise Transient("try again")

    async def t(ctx: Context):
        with pytest.raises(ToolError, match="committed by itself"):
            await ctx.transaction("sneaky", database.engine, sneaky)
        return await ctx.transaction(
            "read", database.engine, lambda c: c.execute(sa.text("select * from parcels")).all()
        )

    site.serve(tasks=[tool(t, replay="safe")])
    run = site.client.enqueue("t")
    assert run.result(40) == [["once"]]
    assert [(each.name, each.is_unknown) for each in run.effects()] == [("sneaky", True), ("read", False)]


def test_the_relay_warns_of_a_writer_that_has_no_key(database, site):
    with database.engine.begin() as connection:
        Outbox(database.engine).enqueue(connection, "note", {"number": 1}, labels={"plan": "pro"}, key="k")
    os.environ[encryption.VARIABLE] = site.cli("encryption", "new-key").out.strip()
    database.worker(site).wait_for_log("rows that are not encrypted")
    encryption.load()
    with Client(site.url) as client:
        assert eventually(lambda: client.runs(key="k", labels={"plan": "pro"}).runs)
    site.admin = Admin(site.url)
