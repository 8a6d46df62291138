"""What a tool is given, and what follows from what it returns or raises."""

import asyncio
import dataclasses
import datetime
import decimal
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import sqlalchemy
from pydantic import BaseModel

from apps import tasks
from perdure import Agent, Conflict, Context, NeedsAttention, NotFound, Retry, RunFailed, ToolError, Transient, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("replay", "error", "status", "calls"),
    [
        ("safe", ToolError("no"), "failed", 1),
        ("never", ToolError("no"), "failed", 1),
        ("safe", Transient(), "parked", 3),
        ("never", Transient(after=0.01), "parked", 3),
        ("safe", TimeoutError(), "parked", 3),
        ("safe", ConnectionResetError(), "parked", 3),
        ("safe", KeyError("listed"), "parked", 3),
        ("safe", ValueError("bug"), "failed", 1),
        ("safe", SystemExit(3), "failed", 1),
        ("safe", Unprintable(), "failed", 1),
        ("safe", asyncio.CancelledError(), "failed", 1),
        ("never", ConnectionResetError(), "uncertain", 1),
        ("never", KeyError("listed"), "uncertain", 1),
        ("never", KeyboardInterrupt(), "uncertain", 1),
    ],
    ids=lambda value: value if isinstance(value, str | int) else type(value).__name__,
)
def test_what_follows_an_exception(site, replay, error, status, calls, is_async):
    def act():
        ledger.write("act")
        raise error

    async def act_async():
        act()

    retry = Retry(3, delay=0, on=KeyError)
    site.serve(tasks=[tool(act_async if is_async else act, name="act", replay=replay, retry=retry)])
    info = site.reaches(site.client.enqueue("act"), status)
    assert ledger.count() == calls
    assert status != "uncertain" or "can raise ToolError" in info.waits_for


class Order(BaseModel):
    day: datetime.date


@dataclasses.dataclass
class Point:
    x: object


def circular():
    value = []
    value.append(value)
    return value


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def doubling():
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: None, None),
        (lambda: [[], {}, 2**80, 0.1234567890123456, float("inf")], [[], {}, 2**80, 0.1234567890123456, float("inf")]),
        (lambda: "\x00\udc80@", "\x00\udc80@"),
        (lambda: Order(day="2030-01-02"), {"day": "2030-01-02"}),
        (lambda: Point({2, 1}), {"x": [1, 2]}),
        (lambda: {(1, 2): decimal.Decimal("1.10")}, {"[1,2]": "1.10"}),
        (lambda: b"\xff", "/w=="),
        (lambda: (n for n in range(3)), [0, 1, 2]),
        (lambda: sys, repr(sys)),
        (Unprintable, "<Unprintable>"),
        (circular, ["<circular reference>"]),
        (lambda: 10**5000, hex(10**5000)),
        (lambda: nested(5000), lambda result: "nested too deeply" in str(result)),
        (doubling, lambda result: "not kept" in result),
    ],
    ids=range(14),
)
def test_an_awkward_result_is_recorded_and_never_runs_the_tool_again(site, make, expected):
    def act():
        ledger.write("act")
        return make()

    site.serve(tasks=[act])
    result = site.client.enqueue("act").result(30)
    assert expected(result) if callable(expected) else result == expected
    assert ledger.count() == 1


def test_a_tool_gets_typed_arguments_and_its_context(both):
    def describe(ctx: Context, order: Order, /, schema: str = "default", **more):
        assert isinstance(order.day, datetime.date)
        return [ctx.idempotency_key, ctx.run_id, ctx.session_id, ctx.attempt, ctx.principal, ctx.metadata, schema, more]

    both.serve(tasks=[describe])
    arguments = {"order": Order(day="2030-01-02"), "x": 1}
    run = both.client.enqueue("describe", arguments, session="s", principal="ann", metadata={"plan": []})
    assert run.result(30) == [f"{run.id}:1", run.id, "s", 1, "ann", {"plan": []}, "default", {"x": 1}]


def test_a_tool_stays_a_plain_function():
    assert tool(lambda x: x + 1, name="t")(1) == 2


def test_a_task_with_bad_arguments_fails_without_running(memory):
    memory.serve(tasks=[tasks.pay])
    with pytest.raises(RunFailed, match="gate: Input should be a valid string"):
        memory.client.enqueue("pay", {"gate": 7}).result(30)
    assert ledger.count() == 0


def test_a_thread_that_ends_after_its_deadline_still_says_what_happened(site):
    site.serve(tasks=[tool(tasks.pay.function, timeout=0.2)])
    run = site.client.enqueue("pay", {"gate": "go"})
    (step,) = site.reaches(run, "uncertain").steps
    assert step.output == "contacting the bank"
    ledger.open_gate()
    site.reaches(run, "done")
    with pytest.raises(Conflict, match="not held for a person"):
        site.admin.resolve(step.id, "not_done")


def test_an_uncertain_attempt_is_decided_once(both):
    def charge(ctx: Context):
        ledger.write("charge", key=ctx.idempotency_key)
        raise OSError("502")

    both.serve(tasks=[charge])
    run = both.client.enqueue("charge")
    with pytest.raises(NeedsAttention, match="perdure uncertain resolve"):
        run.result(30)
    with pytest.raises(Conflict, match="only a failed or parked"):
        run.retry()
    (first,) = both.admin.uncertain()
    both.admin.resolve(first.id, "not_done", by="ann", reason="not in the statement")
    second = eventually(lambda: [step for step in both.admin.uncertain() if step.attempts == 2])[0]
    with pytest.raises(Conflict, match=r"not_done by ann \(not in the statement\)"):
        both.admin.resolve(first.id, "done", "stale")
    for wrong in ("", "x", f"{run.id}:1:9", f"{run.id}:1:²"):
        with pytest.raises(NotFound):
            both.admin.resolve(wrong, "fail")
    both.admin.resolve(second.id, "done", {"receipt": 12})
    assert run.result(30) == {"receipt": 12}
    assert [entry["key"] for entry in ledger.entries()] == [first.idempotency_key] * 2


def test_sync_tools_share_a_database_pool_from_the_lifespan(site, tmp_path):
    threads = set()

    @contextmanager
    def lifespan():
        engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db", pool_size=3, max_overflow=0)
        with engine.begin() as connection:
            connection.execute(sqlalchemy.text("create table rows (key text)"))
        yield engine
        with engine.begin() as connection:
            ledger.write("closed", rows=connection.scalar(sqlalchemy.text("select count(distinct key) from rows")))
        engine.dispose()

    def insert(ctx: Context):
        threads.add(threading.get_ident())
        with ctx.deps.begin() as connection:
            time.sleep(0.002)
            connection.execute(sqlalchemy.text("insert into rows values (:key)"), {"key": ctx.idempotency_key})
            return ctx.deps.pool.checkedout()

    runs = [site.client.enqueue("insert") for _ in range(60)]
    with site.serve(tasks=[insert], lifespan=lifespan, concurrency=10):
        assert max(run.result(60) for run in runs) == 3
    assert 3 < len(threads) <= 26
    assert ledger.entries("closed")[0]["rows"] == 60


@pytest.mark.one_server("order holds within a partition")
def test_queues_are_served_in_priority_order(both):
    runs = [both.client.enqueue("note", {"what": queue}, queue=queue) for queue in ("low", "high") * 3]
    both.serve(tasks=[tasks.note], queues=["high", "low"], concurrency=1)
    for run in runs:
        run.result(30)
    assert ledger.order() == ["high"] * 3 + ["low"] * 3


@pytest.mark.one_server("order holds within a partition")
def test_a_worker_claims_no_more_than_it_can_start(site):
    runs = [site.client.enqueue("pay", {"gate": "go"}) for _ in range(5)]
    site.serve(tasks=[tasks.pay], concurrency=2)
    eventually(lambda: ledger.count() == 2)
    assert [run.status() for run in runs] == ["running"] * 2 + ["queued"] * 3
    ledger.open_gate()
    assert runs[-1].result(30) == "receipt"


def test_an_unknown_name_is_visible_waits_out_a_deploy_and_then_parks(both):
    both.serve(tasks=[tasks.pay])
    deployed, typo = both.client.enqueue("note"), both.client.submit("suport", "hi")
    assert "no worker on queue 'default' knows the task 'note'" in both.reaches(deployed, "waiting").waits_for
    both.reaches(typo, "waiting")
    both.serve(tasks=[tasks.note])
    assert deployed.result(30) == "note 1"
    assert typo.status() != "parked"
    both.skip_time(301)
    with pytest.raises(NeedsAttention, match="knows the agent 'suport'"):
        typo.result(30)
    assert both.events(typo, "intent") == []


def test_a_plain_bug_in_a_never_tool_says_what_would_avoid_the_doubt_but_not_to_a_model(memory):
    def look_up():
        return {}["order"]

    model = fake_model(lambda request: request.results[-1] if request.turn else Reply(calls=[("look_up", {})]))
    memory.serve(tasks=[look_up], agents=[Agent("desk", model, tools=[tool(look_up, on_uncertain="report")])])
    with pytest.raises(NeedsAttention, match=r'KeyError.*ToolError.*replay="safe"'):
        memory.client.enqueue("look_up").result(40)
    assert "because it raised KeyError: 'order', and it may" in memory.client.submit("desk", "Go").result(40)
