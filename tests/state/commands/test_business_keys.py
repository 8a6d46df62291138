import pytest

from perdure import Agent, Context, InvalidInput, Retry, RunFailed, ToolError, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger


@tool(key=lambda order: order and f"refund:{order}")
def refund(ctx: Context, order: str | None, gate: str | None = None, fail: str | None = None, size: int = 1):
    ledger.write("refund", key=ctx.idempotency_key)
    ledger.pass_gate(gate)
    if fail:
        raise {"definitely": ToolError, "perhaps": OSError}[fail]("no")
    return ctx.run_id * size


def waits_for_key(run):
    eventually(lambda: "same business key" in (run.info().waits_for or ""))


def test_a_model_that_asks_twice_gets_one_refund(both):
    call = ("refund", {"order": "7"})
    model = fake_model(lambda r: Reply(calls=[call, call]) if r.turn < 2 else ",".join(r.results))
    both.serve(agents=[Agent("a", model, tools=[refund])], tasks=[refund])
    run = both.client.submit("a", "refund")
    assert run.result(30).split(",") == [run.id] * 4
    repeat = both.client.enqueue("refund", {"order": "7"})
    assert (repeat.result(30), ledger.count()) == (run.id, 1)
    assert both.events(repeat, "marker")[0].details["reused"] == ledger.entries()[0]["key"]


def test_repeats_wait_without_a_worker_while_the_first_is_unsettled(site):
    site.serve(tasks=[refund])
    first = site.client.enqueue("refund", {"order": "7", "gate": "go", "size": 5000})
    eventually(ledger.entries)
    repeats = [site.client.enqueue("refund", {"order": "7"}) for _ in range(30)]
    for run in repeats:
        waits_for_key(run)
    assert site.admin.status().queues[0].running == 1
    ledger.open_gate()
    assert {run.result(30) for run in repeats} == {first.id * 5000}
    assert ledger.count() == 1


@pytest.mark.parametrize(("decision", "result", "refunds"), [("done", "by hand", 1), ("fail", None, 2)])
def test_an_uncertain_call_keeps_its_key_until_it_is_resolved(both, decision, result, refunds):
    both.serve(tasks=[refund])
    first = both.client.enqueue("refund", {"order": "7", "fail": "perhaps"})
    (step,) = both.reaches(first, "uncertain").steps
    first.cancel()
    repeat = both.client.enqueue("refund", {"order": "7"})
    waits_for_key(repeat)
    both.admin.resolve(step.id, decision, result)
    assert (repeat.result(30), ledger.count()) == (result or repeat.id, refunds)


def test_a_definite_failure_frees_the_key_and_its_retry_finds_it_taken(both):
    both.serve(tasks=[refund])
    failed = both.client.enqueue("refund", {"order": "7", "fail": "definitely"})
    both.reaches(failed, "failed")
    second = both.client.enqueue("refund", {"order": "7"})
    assert second.result(30) == second.id
    failed.retry()
    assert (failed.result(30), ledger.count()) == (second.id, 2)


def test_a_repeat_of_a_safe_call_that_was_cut_uses_the_first_ones_idempotency_key(both):
    @tool(replay="safe", key=lambda: "k", retry=Retry(1))
    def send(ctx: Context, cut: bool):
        ledger.write("send", key=ctx.idempotency_key)
        if cut:
            raise TimeoutError

    both.serve(tasks=[send])
    first = both.client.enqueue("send", {"cut": True})
    both.reaches(first, "parked")
    first.cancel()
    both.client.enqueue("send", {"cut": False}).result(30)
    assert [entry["key"] for entry in ledger.entries()] == [f"{first.id}:1"] * 2


def test_none_is_no_key_and_anything_else_must_be_text(memory):
    memory.serve(tasks=[refund, tool(refund.function, name="numbered", key=lambda: 7)])
    for _ in range(2):
        memory.client.enqueue("refund", {"order": None}).result(30)
    with pytest.raises(RunFailed, match="must give text"):
        memory.client.enqueue("numbered", {"order": "7"}).result(30)
    assert ledger.count() == 2


def test_a_keyed_tool_cannot_leave_uncertainty_to_the_model():
    with pytest.raises(InvalidInput, match="could repeat"):
        tool(print, key=lambda: "k", on_uncertain="report")
