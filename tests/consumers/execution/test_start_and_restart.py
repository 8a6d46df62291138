"""ctx.start and ctx.restart."""

import asyncio

import pytest

from perdure import Agent, App, Context, Document, NotFound, RunFailed, ToolError, tool
from perdure.testing import Reply, fake_model
from support import eventually, ledger

TALLY = Document("tally")


@tool(replay="safe")
async def later(ctx: Context, n: int):
    ledger.write("later", n=await ctx.wait_for("go"))
    return [n, ctx.principal, ctx.tenant, ctx.metadata]


@tool(replay="safe")
async def starter(ctx: Context):
    started = await ctx.start("follow up", later, {"n": 1})
    await ctx.wait_for("end")
    return started


def test_a_started_run_is_started_once_and_outlives_its_parent(both):
    both.serve(tasks=[starter, later])
    run = both.client.enqueue("starter", session="s", principal="ann", tenant="acme", metadata={"desk": 4})
    both.reaches(run, "waiting")
    run.signal("end")
    child = both.client.run(run.result(30))
    assert [(info.id, info.parent_id, info.detached) for info in both.client.runs(parent=run.id).runs] == [
        (child.id, run.id, True)
    ]
    child.signal("go")
    assert child.result(30) == [1, "ann", "acme", {"desk": 4}]


def test_a_started_run_survives_a_cancel_and_goes_with_an_erasure(site):
    site.serve(tasks=[starter, later])
    run = site.client.enqueue("starter", session="s")
    site.reaches(run, "waiting")
    run.cancel()
    (info,) = site.client.runs(parent=run.id).runs
    site.reaches(child := site.client.run(info.id), "waiting")
    assert site.admin.erase(session="s").runs == 2
    with pytest.raises(NotFound):
        child.info()
    assert site.client.runs().runs == []


@tool(replay="safe")
async def echo(text: str):
    return text


@tool(replay="safe")
async def forever(ctx: Context, n: int = 0, ballast: str = ""):
    message = await ctx.wait_for("message", timeout=3600)
    await ctx.step("note", lambda: ledger.write(message, key=ctx.idempotency_key) or f"{n}" * 40_000)
    await ctx.call("echo", echo, {"text": message})
    if message == "stop":
        return n
    await ctx.restart({"n": n + 1, "ballast": f"{n}" * 40_000})


def test_a_task_that_restarts_keeps_its_signals_and_its_size(site):
    def size_after(messages):
        for message in messages:
            run.signal("message", message)
        eventually(lambda: ledger.order()[-1:] == messages[-1:])
        eventually(lambda: "the signal" in (run.info().waits_for or ""))
        site.admin.export("export.jsonl", session="s")
        return (
            len(site.client.runs().runs),
            len(site.events(run)),
            (site.folder / "export.jsonl").read_text().count("\n"),
        )

    site.run_app(app := App(tasks=[forever, echo]))
    run, first, more = site.client.enqueue("forever", session="s"), list("abcd"), list("efghijklmnop")
    sizes = [size_after(first), size_after(more)]
    # A pass has more entries if it was entered before its signal came.
    assert sizes[1][0] == sizes[0][0] == 2
    assert max(sizes[0][1], sizes[1][1]) < 20
    assert max(sizes[0][2], sizes[1][2]) < 35
    if not site.cluster:
        assert [site.raw.hlen(key) for key in site.raw.keys(site.key("values", "*"))] == [2]
    assert site.admin.doctor(app).problems == []
    run.signal("message", "stop")
    assert (run.result(30), ledger.order()) == (16, [*first, *more, "stop"])
    assert len({entry["key"] for entry in ledger.entries()}) == 17
    assert [e.details["arguments"] for e in run.events() if getattr(e, "kind", "") == "restarted"]


def test_a_restart_from_a_branch_gives_back_the_signal_that_another_branch_has_not_seen(both):
    @tool(replay="safe", docs=[TALLY])
    async def t(ctx: Context, is_first: bool = True):
        ctx.doc(TALLY)["passes"] = ctx.doc(TALLY).get("passes", 0) + 1
        if not is_first:
            return await ctx.wait_for("second")

        async def restart():
            await ctx.wait_for("first")
            await ctx.restart({"is_first": False})

        async with asyncio.TaskGroup() as group:
            group.create_task(restart())
            group.create_task(ctx.wait_for("second"))

    both.serve(tasks=[t])
    both.reaches(run := both.client.enqueue("t", session="s"), "waiting")
    both.admin.pause("default")
    run.signal("first")
    both.skip_time(1)
    run.signal("second", "kept")
    both.admin.resume("default")
    assert (run.result(30), both.client.session("s").doc(TALLY)) == ("kept", {"passes": 2})


def test_only_the_effects_since_the_last_restart_are_undone(memory):
    @tool(compensate=lambda n: ledger.write(f"undo {n}"))
    def charge(n: int): ...

    @tool(replay="safe")
    async def t(ctx: Context, n: int = 0):
        await ctx.call("charge", charge, {"n": n})
        if n == 3:
            raise ToolError("no")
        await ctx.restart({"n": n + 1})

    memory.serve(tasks=[t, charge])
    with pytest.raises(RunFailed):
        memory.client.enqueue("t").result(30)
    assert ledger.order() == ["undo 3"]


def test_a_restart_that_cannot_work_says_why(memory):
    async def again(ctx: Context):
        await ctx.restart({"unknown": 1})

    model = fake_model(lambda r: r.results[0] if r.turn else Reply(calls=[("again", {})]))
    tasks = [tool(again, replay="safe"), tool(again, name="keyed", replay="safe", key=lambda: "k")]
    memory.serve(agents=[Agent("a", model, tools=tasks[:1])], tasks=tasks)
    assert "only in a task" in memory.client.submit("a", "go").result(30)
    for name, why in (("again", "arguments of ctx.restart are not valid"), ("keyed", "cannot restart")):
        with pytest.raises(RunFailed, match=why):
            memory.client.enqueue(name).result(30)


def test_the_runs_of_old_passes_notices_go_with_them(memory):
    async def t(ctx: Context):
        await ctx.restart(await ctx.ask("again", "Again?"))

    memory.serve(tasks=[tool(t, replay="safe")], on={"question": tool(lambda: None, name="notify")})
    memory.client.enqueue("t")
    for _ in range(6):
        (question,) = eventually(memory.client.questions)
        eventually(lambda: len(memory.client.pending()) == 1)
        memory.client.answer(question.id, {})
    eventually(memory.client.questions)
    assert len(memory.client.runs().runs) <= 3


def test_a_business_keys_result_outlives_the_pass_that_made_it(memory):
    async def t(ctx: Context, n: int = 0):
        receipt = await ctx.call("charge", "charge")
        return receipt if n == 5 else await ctx.restart({"n": n + 1})

    memory.serve(tasks=[tool(t, replay="safe"), tool(lambda: "receipt", name="charge", key=lambda: "k")])
    assert (memory.client.enqueue("t").result(30), len(memory.client.runs(agent="charge").runs)) == ("receipt", 3)
