import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import Field

from apps.effects import wire
from perdure import Agent, Conflict, Context, NotFound, Retry, RunFailed, Transient, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger


def requests(site, count=1):
    return eventually(lambda: len(found := site.client.approvals()) == count and found)


def test_three_parallel_calls_are_each_settled_on_their_own(site):
    calls = [("wire", {"cents": cents}) for cents in (1, 2, 3)]
    site.serve(agents=[Agent("a", fake_model(lambda r: "|".join(r.results) or Reply(calls=calls)), tools=[wire])])
    run = site.client.submit("a", "pay", session="s", principal="ann", metadata={"desk": 4})
    one, two, three = sorted(requests(site, 3), key=lambda request: request.arguments["cents"])
    assert (one.run_id, one.tool, one.session_id, one.principal, one.metadata) == (
        run.id,
        "wire",
        "s",
        "ann",
        {"desk": 4},
    )
    assert (run.status(), site.admin.status().queues[0].running) == ("waiting", 0)

    site.client.approve(one.id, by="bob", reason="fine")
    site.client.deny(two.id, by="bob", reason="too much")
    eventually(lambda: len(site.events(run, "marker")) == 3)
    assert (site.client.approvals(), run.status(), ledger.count()) == ([three], "waiting", 1)
    site.client.approve(three.id, by="eve")
    assert run.result(30) == "sent 1|The call was denied by bob (too much), and was not made.|sent 3"
    decided = site.events(run, "decided")[0]
    assert (decided.data, decided.details["hash"]) == ({"by": "bob", "reason": "fine"}, one.hash)


def test_a_childs_approval_survives_a_restart_with_one_email_and_one_question(site):
    first = site.worker("--lease", 1, app="effects")
    run = site.client.submit("boss", "pay", session="s", principal="ann", metadata={"desk": 4})
    (request,) = requests(site)
    eventually(lambda: ledger.count("told") and site.admin.status().queues[0].running == 0)
    first.kill()
    site.server.restart()
    site.worker(app="effects")
    (listed,) = site.cli("approvals", "list", "--json").json()
    assert (listed["id"], listed["session_id"], listed["principal"]) == (request.id, "s", "ann")
    assert '{"cents":5}' in site.cli("approvals", "list").out
    site.cli("approvals", "approve", request.id, "--by", "bob")
    assert run.result(30) == "wired"
    assert ledger.order() == ["email", "told", "wire"]
    assert (ledger.entries("wire")[0]["principal"], ledger.entries("wire")[0]["metadata"]) == ("ann", {"desk": 4})
    assert "already approved by bob" in site.cli("approvals", "deny", request.id, code=1).err
    assert "approved, by bob" in site.cli("show", request.run_id).out


def test_of_many_deciders_one_wins_and_the_rest_are_told(site):
    site.serve(tasks=[wire])
    run = site.client.enqueue("wire", {"cents": 1})
    (request,) = requests(site)

    def decide(number):
        try:
            (site.client.approve, site.client.deny)[number % 2](request.id, by=f"person {number}")
        except Conflict as conflict:
            return str(conflict)

    with ThreadPoolExecutor(10) as pool:
        told = list(pool.map(decide, range(10)))
    winner = told.index(None)
    assert all(f"by person {winner}." in text for text in told[:winner] + told[winner + 1 :])
    site.reaches(run, "failed" if winner % 2 else "done")
    for wrong in ("", f"{run.id}:1:2", f"{run.id}:2:1"):
        with pytest.raises(NotFound):
            site.client.approve(wrong)


def test_a_predicate_sees_the_context_and_the_final_arguments(both):
    @tool(approval=lambda ctx, arguments: arguments["cents"] > 10 and ctx.principal != "root")
    def pay(ctx: Context, cents: int, currency: str = "EUR"):
        return ctx.attempt

    both.serve(tasks=[pay])
    assert both.client.enqueue("pay", {"cents": 5}).result(30) == 1
    assert both.client.enqueue("pay", {"cents": 50}, principal="root").result(30) == 1
    both.client.enqueue("pay", {"cents": "50"})
    assert requests(both)[0].arguments == {"cents": 50, "currency": "EUR"}


@pytest.mark.parametrize("predicate", [lambda: 1 / 0, lambda: None])
def test_a_broken_predicate_lets_nothing_through(memory, predicate):
    memory.serve(tasks=[tool(wire.function, approval=predicate)])
    memory.reaches(memory.client.enqueue("wire", {"cents": 1}), "failed")
    assert ledger.count() == 0


@pytest.mark.parametrize("worker_is_up", [True, False])
def test_a_request_expires(both, worker_is_up):
    expiring = tool(wire.function, approval=True, approval_timeout=60)
    serving = both.serve(tasks=[expiring])
    run = both.client.enqueue("wire", {"cents": 1})
    (request,) = requests(both)
    assert (request.expires - request.asked).total_seconds() == 60
    if not worker_is_up:
        serving.close()
    both.skip(61)
    assert both.client.approvals() == []
    with pytest.raises(Conflict, match="expired"):
        both.client.approve(request.id)
    both.serve(tasks=[expiring])
    with pytest.raises(RunFailed, match="Nobody approved"):
        run.result(30)


def test_a_retry_after_a_denial_asks_anew(both):
    both.serve(tasks=[wire])
    run = both.client.enqueue("wire", {"cents": 1})
    (first,) = requests(both)
    both.client.deny(first.id, reason="no")
    both.reaches(run, "failed")
    run.retry()
    (second,) = requests(both)
    with pytest.raises(Conflict, match="already denied"):
        both.client.approve(first.id)
    assert (second.id != first.id, ledger.count()) == (True, 0)


def test_a_grant_stays_with_its_call_through_retries_and_reaches_no_other(both):
    @tool(approval=True, retry=Retry(2, delay=0))
    def pay():
        if not ledger.is_open():
            raise Transient

    both.serve(tasks=[pay])
    run = both.client.enqueue("pay", session="s")
    both.client.enqueue("pay", session="s")
    both.client.approve(requests(both)[0].id)
    both.reaches(run, "parked")
    ledger.open_gate()
    run.retry()
    run.result(30)
    assert len(both.events(run, "asked")) == 1
    assert requests(both)[0].run_id != run.id


def test_a_deploy_cannot_change_what_was_approved_or_drop_a_denial(both):
    def version(default, **options):
        return tool(lambda currency=default: ledger.write(currency), name="pay", **options)

    with both.serve(tasks=[version("EUR", approval=True)]):
        changed, denied = both.client.enqueue("pay"), both.client.enqueue("pay", queue="default")
        asked = {request.run_id: request for request in requests(both, 2)}
    both.client.approve(asked[changed.id].id)
    with both.serve(tasks=[version("USD", approval=True)]):
        eventually(
            lambda: [r.arguments for r in both.client.approvals() if r.run_id == changed.id] == [{"currency": "USD"}]
        )
    both.client.deny(asked[denied.id].id)
    both.serve(tasks=[version("USD")])
    both.reaches(denied, "failed")
    assert ledger.count() == 0


def test_arguments_that_differ_each_time_cannot_be_approved(memory):
    @tool(approval=True)
    def pay(reference: uuid.UUID = Field(default_factory=uuid.uuid4)):  # noqa: B008
        ledger.write("pay")

    memory.serve(tasks=[pay])
    with pytest.raises(RunFailed, match="differ each time"):
        memory.client.enqueue("pay").result(30)
