"""An approver changes a call's arguments."""

import json
import os

import pytest
from pydantic import BaseModel, Field, SecretStr

from perdure import Agent, Conflict, Context, Done, Hooks, InvalidInput, RunFailed, ToolError, tool
from perdure.state.common import encryption
from perdure.testing import Reply, fake_model
from support import eventually, ledger
from support.stores import keys_with

TOLD = '[Before approving this call, a person changed these of its arguments: {"cents":500}]'


def take_back(order: str, cents: int):
    ledger.write("undo", order=order, cents=cents)


@tool(approval=True, key=lambda order: None if order == "none" else order, compensate=take_back)
def refund(order: str, cents: int):
    ledger.write("refund", order=order, cents=cents)
    return f"{cents} for {order}"


def made(what="refund"):
    return [(entry["order"], entry["cents"]) for entry in ledger.entries(what)]


def request(site, number=1):
    return eventually(lambda: [each for each in site.client.approvals() if each.id.endswith(f":{number}")])[0]


def desk(*tools, **options):
    def script(request):
        return request.results[-1] if request.turn else Reply(calls=[("refund", {"order": "7", "cents": 2400})])

    return Agent("desk", fake_model(script), tools=tools or [refund], **options)


def test_the_tool_gets_the_edit_the_model_is_told_and_the_log_has_both(both):
    both.serve(agents=[desk()])
    run = both.client.submit("desk", "Refund it", session="s")
    both.client.approve(id := request(both).id, by="alice", arguments={"order": "7", "cents": 500})
    assert (run.result(40), made()) == (f"{TOLD}\n500 for 7", [("7", 500)])
    (action,) = both.admin.actions()
    assert (action.action, action.by, action.asked, action.arguments) == (
        "approve",
        "alice",
        {"cents": 2400},
        {"cents": 500},
    )
    seen = [event.arguments for event in run.events() if event.type.startswith("approval")]
    assert seen == [{"order": "7", "cents": 2400}, {"cents": 500}]
    assert any(message.content.startswith(TOLD) for message in both.client.session("s").fork().messages())
    with pytest.raises(Conflict, match="already approved by alice"):
        both.client.approve(id, arguments={"cents": 1})


@pytest.mark.parametrize(("edit", "problem"), [({"cents": "lots"}, "cents: Input should"), ({"sum": 5}, "sum: Extra")])
def test_an_edit_that_is_not_valid_asks_again_and_is_forgotten(both, edit, problem):
    both.serve(agents=[desk()])
    run = both.client.submit("desk", "Refund it")
    both.client.approve(request(both).id, arguments=edit)
    again = request(both, 2)
    assert problem in again.problem and (again.arguments, made()) == ({"order": "7", "cents": 2400}, [])
    both.client.approve(again.id)
    assert run.result(40) == "2400 for 7"
    assert [bool(event.problem) for event in run.events() if event.type == "approval_requested"] == [False, True]


@pytest.mark.parametrize("order", ["8", "none", "done"])
def test_the_business_key_follows_the_edit(site, order):
    site.serve(tasks=[refund])

    def approved(order, cents, **edit):
        run = site.client.enqueue("refund", {"order": order, "cents": cents})
        site.client.approve(request(site).id, arguments=edit.get("to") and {"order": edit["to"]})
        return run.result(40)

    approved("done", 1)
    result = approved("7", 2, to=order)
    assert result == ("1 for done" if order == "done" else f"2 for {order}")
    assert approved("7", 3) == "3 for 7"
    if order != "none":
        assert site.client.enqueue("refund", {"order": order, "cents": 4}).result(40) == result
    assert len(made()) == (2 if order == "done" else 3)


def test_the_reconciler_and_the_compensation_get_the_edit(site):
    def check(order: str, cents: int):
        ledger.write("check", order=order, cents=cents)
        return Done("found")

    @tool(approval=True, reconcile=check, settle=0, compensate=take_back)
    def shaky(order: str, cents: int):
        raise ConnectionError

    @tool(replay="safe")
    async def regret(ctx: Context):
        await ctx.call("pay", shaky, {"order": "7", "cents": 2400})
        raise ToolError("It was a mistake.")

    site.serve(tasks=[shaky, regret])
    run = site.client.enqueue("regret")
    site.client.approve(request(site).id, arguments={"cents": 500})
    with pytest.raises(RunFailed):
        run.result(40)
    assert made("check") == made("undo") == [("7", 500)]


def test_a_hook_sees_the_edit_and_cannot_change_it_unseen(both):
    def clamp(ctx, name, arguments):
        return arguments | {"order": f"eu-{arguments['order']}", "cents": min(arguments["cents"], 3000)}

    both.serve(agents=[desk(hooks=Hooks(before_tool=clamp))])
    run = both.client.submit("desk", "Refund it")
    both.client.approve(request(both).id, arguments={"cents": 9999})
    again = request(both, 2)
    assert "before_tool" in again.problem and again.arguments == {"order": "eu-7", "cents": 3000}
    both.client.approve(again.id, arguments={"cents": 500})
    assert (run.result(40), made()) == (f"{TOLD}\n500 for eu-7", [("eu-7", 500)])


def test_an_edit_covers_no_argument_that_a_deploy_has_added(site):
    @tool(approval=True, name="refund")
    def newer(order: str, cents: int, currency: str = "XAU"):
        return f"{cents} {currency}"

    old = site.serve(tasks=[refund])
    run = site.client.enqueue("refund", {"order": "7", "cents": 2400})
    id = request(site).id
    old.close()
    site.client.approve(id, arguments={"cents": 500})
    site.serve(tasks=[newer])
    again = request(site, 2)
    assert again.arguments == {"order": "7", "cents": 500, "currency": "XAU"}
    site.client.approve(again.id)
    assert run.result(40) == "500 XAU"


def test_an_edit_below_the_threshold_needs_no_more_and_asterisks_sent_back_change_nothing(both):
    @tool(approval=lambda cents: cents > 1000)
    def pay(cents: int, pin: SecretStr):
        return [cents, pin.get_secret_value()[::-1]]

    both.serve(tasks=[pay])
    run = both.client.enqueue("pay", {"cents": 2400, "pin": "1234"})
    both.client.approve((asked := request(both)).id, arguments=asked.arguments | {"cents": 500})
    assert run.result(40) == [500, "4321"]


def test_an_edit_survives_an_export_and_is_encrypted_and_erased(key, site, elsewhere):
    worker = site.serve(tasks=[refund])
    run = site.client.enqueue("refund", {"order": "7", "cents": 2400}, session="s")
    id = request(site).id
    worker.close()
    site.cli("approvals", "approve", id, "--arguments", json.dumps({"order": "private"}))
    assert "private" in site.cli("actions").out and not keys_with(site.raw, "private")
    (site.folder / "s.jsonl").write_text(site.cli("export", "s").out)
    elsewhere.cli("import", site.folder / "s.jsonl")
    elsewhere.serve(tasks=[refund])
    assert elsewhere.client.run(run.id).result(40) == "2400 for private"
    site.admin.erase(session="s")
    assert site.admin.actions() == []


@pytest.fixture
def key():
    os.environ[encryption.VARIABLE] = encryption.new_key()


def test_over_http_and_what_is_refused(site):
    site.serve(tasks=[refund])
    run = site.client.enqueue("refund", {"order": "7", "cents": 2400})
    id = request(site).id
    for bad in ([1], "cents=5", {1: 2}, {"cents": object()}, {"order": "x" * 2**20}):
        with pytest.raises(InvalidInput, match="arguments="):
            site.client.approve(id, arguments=bad)
    assert "pass a mapping" in site.cli("approvals", "approve", id, "--arguments", "null", code=1).err
    site.api().ask("POST", f"/v1/approvals/{id}/approve", {"arguments": {"cents": 500}})
    assert run.result(40) == "500 for 7"


class Address(BaseModel):
    city: str
    zip: str = "00000"
    floor: int = Field(0, validation_alias="level")


@pytest.mark.parametrize(
    ("to", "problem"),
    [
        ({"city": "B"}, "to.zip is left out"),
        ({"city": "B", "zipp": "9"}, "to.zipp: there is no such field"),
        ({"city": "B", "zip": "9"}, None),
        ({"city": "B", "zip": "9", "level": 2}, None),
    ],
)
def test_an_edit_inside_a_model_changes_only_what_it_says(memory, to, problem):
    @tool(approval=True)
    def ship(to: Address):
        return to

    memory.serve(tasks=[ship])
    run = memory.client.enqueue("ship", {"to": {"city": "A", "zip": "12345"}})
    memory.client.approve(request(memory).id, arguments={"to": to})
    if problem:
        assert f"none of the edit was taken: {problem}" in request(memory, 2).problem
    else:
        assert run.result(40) == {"city": "B", "zip": "9", "floor": to.get("level", 0)}
