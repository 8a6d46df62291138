"""Pausing one run with its tree."""

import pytest

from perdure import Context, RunCancelled, tool
from perdure.state import commands
from support import eventually, ledger
from support.stage import Stage


def test_no_step_of_the_tree_starts_until_it_is_resumed(both):
    async def child(ctx: Context):
        await ctx.step("first", lambda: ledger.write("first") or ledger.pass_gate())
        await ctx.step("second", ledger.write, "second")

    async def t(ctx: Context):
        await ctx.map("all", child, [{}, {}], concurrency=1)

    both.serve(tasks=[tool(t, replay="safe"), tool(child, replay="safe"), tool(lambda: "free", name="other")])
    run = both.client.enqueue("t")
    eventually(ledger.count)
    assert (run.pause(by="ann", reason="odd"), run.pause()) == (True, False)
    ledger.open_gate()
    held = both.client.run(both.client.runs(parent=run.id).runs[0].id)
    eventually(lambda: f"perdure resume {run.id}" in held.info().waits_for)
    assert both.client.enqueue("other").result(30) == "free"
    assert (ledger.order(), run.info().paused, run.status(), held.resume()) == (["first"], True, "waiting", False)
    assert (run.resume(), run.result(30), run.pause()) == (True, None, False)
    assert ledger.order() == ["first", "second"] * 2
    assert [(a.action, a.run_id, a.by) for a in both.admin.actions()] == [
        ("resume", run.id, None),
        ("pause", run.id, "ann"),
    ]


def test_a_call_that_is_being_prechecked_does_not_start(memory):
    memory.serve(
        tasks=[
            tool(lambda: ledger.write("paid"), name="pay", key=lambda: ledger.write("key") or ledger.pass_gate() or "k")
        ]
    )
    run = memory.client.enqueue("pay")
    eventually(ledger.count)
    run.pause()
    ledger.open_gate()
    eventually(lambda: "pause" in run.info().steps[0].waits_for)
    assert (ledger.count("paid"), run.resume(), run.result(30), ledger.count("paid")) == (0, True, None, 1)


def test_cancelling_a_paused_run_undoes_its_effects(memory):
    async def t(ctx: Context):
        await ctx.call("pay", "pay")
        await ctx.wait_for("never")

    memory.serve(tasks=[tool(t, replay="safe"), tool(lambda: 1, name="pay", compensate=lambda: ledger.write("undo"))])
    run = memory.client.enqueue("t")
    eventually(lambda: "never" in run.info().waits_for)
    run.pause(), run.cancel(compensate=True)
    with pytest.raises(RunCancelled):
        run.result(30)
    assert (ledger.order(), run.info().paused) == (["undo"], False)


def test_a_large_tree_is_resumed_whole_and_a_resend_changes_nothing(site):

    stage = Stage(site)
    children = stage.spawn(top := stage.start(), 400)
    assert stage.drive.twice(commands.operator.pause_run(run=top, paused=True, token="a")) == ("ok", "ok")
    assert stage.claim_all() == {}
    assert stage.handle(top).resume()
    assert stage.drive.run(commands.operator.pause_run(run=top, paused=True, token="a")) == "ok"
    assert stage.claim_all().keys() == set(children)


def test_a_pause_by_command_and_over_http(site):
    api, run = site.api(), site.client.enqueue("t")
    site.cli("pause", run.id)
    assert [info.id for info in site.client.runs(status="waiting").runs] == [run.id]
    changes = [api.ask("POST", f"/v1/runs/{run.id}/{verb}")["changed"] for verb in ("pause", "resume", "pause")]
    assert changes == [False, True, True]
    assert (site.cli("resume", run.id).out, run.status()) == (f"Resumed {run.id}\n", "queued")
    run.cancel()
    assert "has ended" in site.cli("pause", run.id, code=1).err
