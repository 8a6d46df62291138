"""The scripts, called one at a time, on a real server and on fakeredis."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.outcomes import BackOff, Commit, Fail, MarkUncertain, NewStep, Park
from perdure.state.redis import bundler
from support.driver import Driver


@pytest.fixture
def drive(both):
    return Driver(both, [CatalogEntry(f"task:{replay}", replay, "hold", 60, "default") for replay in ("safe", "never")])


@pytest.mark.parametrize(
    "outcome",
    [
        Commit.of("x" * 100_000),
        Commit(b"1", spawn=(NewStep("1.1", "task:safe", "default"), NewStep("1.2", "task:safe", "default"))),
        BackOff("transient", "later", delay=60),
        BackOff("transient", "now"),
        Park("exhausted", "spent"),
        MarkUncertain("error", "502"),
        Fail("failed", "no"),
    ],
    ids=lambda outcome: outcome.label,
)
def test_every_call_may_be_sent_twice(drive, outcome):
    submission = Submission("run_" + "a" * 20, "task:never", {})
    assert drive.twice(commands.client.submit(submission))[0][0] == submission.run
    first, again = drive.twice(drive.claim_call())
    assert [lease.record for lease in first.leases] == [lease.record for lease in again.leases] != []
    first, again = drive.twice(commands.worker.settle(first.leases[0], outcome, token="t", chain=["default"]))
    assert not first.late and not again.late
    assert (first.successor and first.successor.record) == (again.successor and again.successor.record)
    drive.twice(commands.operator.retry(run=submission.run))
    drive.twice(commands.maintenance.release(holder=drive.holder, cause="crash"))


def test_operators_calls_may_be_sent_twice(drive, both):
    parked, uncertain = both.client.enqueue("safe"), both.client.enqueue("never")
    for lease, outcome in zip(drive.claim(), (Park("exhausted", "spent"), MarkUncertain("error", "502")), strict=True):
        drive.settle(lease, outcome)
    step = commands.operator.chosen(*both.admin.parked())
    assert drive.twice(commands.operator.discard(run=parked.id, step=step, reason="no")) == ("ok", "ok")
    call = commands.operator.resolve(run=uncertain.id, step="1", attempt=1, decision="not_done", outcome=None)
    assert [verdict for verdict, *_ in drive.twice(call)] == ["ok", "ok"]


def test_a_resent_call_returns_no_lease_that_was_lost_since(drive, both):
    both.client.enqueue("safe")
    claim = drive.claim_call()
    commit = commands.worker.settle(
        drive.run(claim).leases[0],
        Commit(b"1", next=NewStep("2", "task:safe", "default")),
        token="t",
        chain=["default"],
    )
    assert drive.run(commit).successor.step == "2"
    drive.crash()
    assert drive.run(commit).successor is None
    assert drive.run(claim).leases == []


def test_a_claim_that_was_held_up_takes_nothing(drive, both):
    held_up = drive.claim_call()
    assert drive.claim() == []
    run = both.client.enqueue("never")
    assert drive.run(held_up).leases == []
    assert run.status() == "queued"


@pytest.mark.parametrize("outcome", [Commit.of("stale"), Fail("failed", "stale"), Park("error", "stale")])
def test_only_the_latest_attempt_can_settle(drive, both, outcome):
    run = both.client.enqueue("safe")
    (stale,) = drive.claim()
    drive.crash()
    (latest,) = drive.claim(lane="suspect")
    assert drive.settle(stale, outcome).late
    assert run.status() == "running"
    assert not drive.settle(latest, Commit.of("fresh")).late
    assert drive.settle(latest, Commit.of("twice")).late
    assert run.result(0) == "fresh"
    assert [entry.data for entry in both.events(run, "late")] == ["stale", "twice"]


def test_a_persons_decision_fences_the_attempt_out(drive, both):
    run = both.client.enqueue("never")
    (lease,) = drive.claim()
    drive.crash()
    both.admin.resolve(f"{run.id}:1:1", "done", "by hand")
    assert drive.settle(lease, Commit.of("late")).late
    assert run.result(0) == "by hand"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_last_of_parallel_steps_starts_the_next_once(drive, both, order):
    both.client.enqueue("safe")
    spawn = tuple(NewStep(f"1.{n}", "task:safe", "default") for n in (1, 2, 3))
    drive.settle(*drive.claim(), Commit(b"1", spawn=spawn, next=NewStep("2", "task:safe", "default")))
    parallel, started = drive.claim(), []
    for index in order:
        drive.settle(parallel[index], Commit.of(index))
        started.append([lease.step for lease in drive.claim()])
    assert started == [[], [], ["2"]]


def test_a_failing_run_waits_for_an_effect_in_flight(drive, both):
    run = both.client.enqueue("safe")
    spawn = tuple(NewStep(f"1.{n}", "task:never", "default") for n in (1, 2, 3))
    drive.settle(*drive.claim(), Commit(b"1", spawn=spawn, next=NewStep("2", "task:safe", "default")))
    failing, acting = drive.claim(limit=2)
    drive.settle(failing, Fail("failed", "no"))
    assert (run.status(), drive.claim()) == ("running", [])
    drive.settle(acting, Commit.of("paid"))
    assert run.status() == "failed"
    run.retry()
    assert sorted(lease.step for lease in drive.claim()) == ["1.1", "1.3"]


def test_rq_dates_are_right_for_every_kind_of_day(site):
    """The server's Lua has no calendar, so the scripts have their own."""
    clock = bundler.source("lib.core.clock").replace("redis.call('TIME')", "ARGV")
    program = f"local require = function() return {{}} end return (function() {clock} end)().iso()"
    for year, day in itertools.product((2026, 2028, 2099, 2100, 2400), (0, 58, 59, 60, 364, 365)):
        moment = datetime(year, 1, 1, 23, 59, 58, 7, UTC) + timedelta(days=day)
        written = site.raw.eval(program, 0, int(moment.timestamp()), 7).decode()
        assert written == moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
