"""Finding out what became of a call that was cut."""

import os
import signal

import pytest

from apps import effects, tasks
from perdure import Agent, App, Context, Done, InvalidInput, NotDone, Retry, Unknown, tool
from perdure.consumers.execution import liveness
from perdure.testing import Reply, fake_model
from support import eventually, ledger

QUICK = Retry(3, delay=0.001)


def kill_at(what):
    os.kill(eventually(lambda: ledger.entries(what))[-1]["pid"], signal.SIGKILL)


def doubted(site, run):
    return eventually(lambda: site.events(run, "not_done") and (step := run.info().steps[0]).due and step)


def test_a_crash_after_the_effect_is_reconciled_as_done(site):
    site.worker(app="effects")
    run = site.client.enqueue("charge", {"after": "go"})
    kill_at("charge")
    assert run.result(30) == "found"
    assert ledger.order() == ["entered", "charge", "checked"]
    assert site.events(run, "marker")[0].details["mode"] == "reconcile"


def test_not_done_is_believed_only_from_a_check_after_the_settle_time(site):
    site.worker(app="effects")
    run = site.client.enqueue("charge", {"before": "go"})
    kill_at("entered")
    doubted(site, run)
    ledger.open_gate()
    site.skip(20)
    assert (run.status(), ledger.count("entered")) == ("waiting", 1)
    site.skip(11)
    assert run.result(30) == "charged"
    assert ledger.order() == ["entered", "checked", "checked", "entered", "charge"]
    assert ledger.entries("charge")[0]["key"] == f"{run.id}:1"


def test_a_dead_attempts_request_that_lands_late_is_found(site):
    site.worker(app="effects")
    run = site.client.enqueue("charge", {"before": "go"})
    kill_at("entered")
    doubted(site, run)
    ledger.write("charge", key=f"{run.id}:1")
    site.skip(31)
    assert (run.result(30), ledger.count("entered")) == ("found", 1)


def test_a_frozen_attempt_is_waited_for_until_its_deadline(site):
    frozen = site.worker("--lease", 1, app="effects")
    run = site.client.enqueue("charge", {"before": "go"})
    eventually(ledger.entries)
    frozen.signal_all(signal.SIGSTOP)
    site.worker(app="effects")
    doubted(site, run)
    ledger.open_gate()
    site.skip(200)
    assert (run.status(), ledger.count("entered")) == ("waiting", 1)
    frozen.signal_all(signal.SIGCONT)
    assert run.result(30) in ("charged", "found")
    assert ledger.count("charge") == 1


def test_a_worker_that_is_seen_to_be_dead_is_not_waited_for(site):
    doomed = site.worker("--lease", 1, app="effects")
    run = site.client.enqueue("charge", {"before": "go"})
    eventually(ledger.entries)
    doomed.kill()
    ledger.open_gate()
    site.worker(app="effects")
    doubted(site, run)
    site.skip(31)
    assert run.result(30) == "charged"


def test_a_process_on_another_host_is_never_taken_for_dead():
    host = liveness.own_identity().rpartition("/")[0]
    assert liveness.has_ended(f"{host}/{2**22 + 1}")
    assert not any(map(liveness.has_ended, [liveness.own_identity(), f"other/{2**22 + 1}", "", None]))


def flaky(ctx: Context, cents: int = 1):
    ledger.write("call", attempt=ctx.attempt)
    raise OSError("502")


@pytest.mark.parametrize(
    ("reconcile", "said"),
    [
        (lambda: Unknown("the bank is down"), "the bank is down"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: True, "must return Done"),
    ],
)
def test_a_reconciler_that_cannot_tell_backs_off_and_then_holds_the_call(both, reconcile, said):
    both.serve(tasks=[tool(flaky, reconcile=reconcile, retry=QUICK)])
    run = both.client.enqueue("flaky")
    (step,) = both.reaches(run, "uncertain").steps
    assert "502" in step.error and said in step.waits_for
    assert [entry.details.get("mode") for entry in both.events(run, "intent")] == [None] + ["reconcile"] * 3
    both.admin.resolve(step.id, "done", 5, by="ann", reason="on the statement")
    assert (run.result(30), ledger.count()) == (5, 1)
    assert both.events(run, "resolved")[0].data == {"by": "ann", "reason": "on the statement"}


def test_a_call_that_never_takes_effect_parks_in_the_end(both):
    both.serve(tasks=[tool(flaky, reconcile=lambda: NotDone(), settle=0, retry=QUICK)])
    assert "502" in both.reaches(both.client.enqueue("flaky"), "parked").waits_for
    assert [entry["attempt"] for entry in ledger.entries()] == [1, 2, 3]


def test_a_reconciler_comes_before_a_report_to_the_model(memory):
    async def reconcile(cents):
        return Done("paid") if cents == 1 else Unknown()

    calls = [("flaky", {"cents": 1}), ("flaky", {"cents": 2})]
    model = fake_model(lambda request: "|".join(request.results) or Reply(calls=calls))
    memory.serve(
        agents=[Agent("a", model, tools=[tool(flaky, reconcile=reconcile, on_uncertain="report", retry=QUICK)])]
    )
    assert memory.client.submit("a", "pay").result(30).startswith("paid|The outcome of this call is uncertain")


def test_a_reconciler_that_names_no_argument_of_its_tool_is_refused():
    with pytest.raises(InvalidInput, match=r"'amount', which nothing fills.*ctx, cents, arguments"):
        App(tasks=[tool(flaky, reconcile=lambda amount: None)])


@pytest.mark.parametrize("where", ["workers", "here"])
def test_verify_asks_whether_finished_effects_still_hold(site, tmp_path, where):
    @tool(replay="safe")
    async def both_ways(ctx: Context):
        await ctx.step("inside", print)
        await ctx.call("child", effects.charge)

    calls = [("charge", {}), ("both_ways", {}), ("pay", {}), ("note", {})]
    agent = Agent("a", fake_model([Reply(calls=calls), "ok"]), tools=[effects.charge, both_ways, tasks.pay, tasks.note])
    serving = site.serve(agents=[agent], tasks=[effects.charge])
    run = site.client.submit("a", "go")
    run.result(30)
    assert sorted((check.tool, check.verdict) for check in site.admin.verify(run.id)) == [
        ("both_ways", "unchecked"), ("charge", "holds"), ("charge", "holds"), ("pay", "unchecked"),
    ]  # fmt: skip

    task = site.client.enqueue("charge")
    task.result(30)
    flags = ()
    if where == "here":
        serving.close()
        assert "no worker serves" in site.cli("verify", task.id, "--timeout", 0.2, code=1).out
        flags = ("--app", "apps.effects:app")
    assert "holds" in site.cli("verify", task.id, *flags).out
    (tmp_path / "ledger").unlink()
    assert [check["verdict"] for check in site.cli("verify", task.id, "--json", *flags, code=1).json()] == ["missing"]
