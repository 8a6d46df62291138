"""run.rerun."""

import asyncio

import pytest
import sqlalchemy as sa

from perdure import Agent, App, Conflict, Context, Document, File, NotFound, RunFailed, SignalTimeout, ToolError, tool
from perdure.ops.server import tokens
from perdure.testing import Reply, fake_model
from support import eventually, ledger

NOTES = Document("notes")


def act(what):
    ledger.write(what)
    return f"{what} {ledger.count(what)}"


def refuse():
    raise ToolError(act("refusal"))


@tool
def draw(n: int):
    return [act("draw"), File(b"picture", "image/png")]


@tool(replay="safe")
async def report(ctx: Context, topic: str):
    found = [topic, await ctx.patched("new"), await ctx.step("search", act, "search")]
    try:
        await ctx.step("refused", refuse)
    except ToolError as error:
        found.append(str(error))
    await ctx.sleep("a day", 86400)
    try:
        await ctx.wait_for("silence", timeout=86400)
    except SignalTimeout:
        found.append(await ctx.wait_for("word"))
    found += [[item.value[0], item.value[1].data.decode()] for item in await ctx.map("draw", draw, [{"n": 1}])]
    found.append(await ctx.step("write", act, "write"))
    await ctx.sleep("review", 3600)
    return [*found, await ctx.step("send", act, "send"), ctx.principal]


def test_a_workflow_keeps_all_that_came_before_the_step(both):
    def finished(run, *waits):
        for seconds in waits:
            eventually(lambda: "wakes at" in (run.info().waits_for or ""))
            both.skip(seconds + 1)
        return run.result(30)

    both.run_app(app := App(tasks=[report, draw]))
    first = both.client.enqueue("report", {"topic": "tea"}, principal="ann", labels={"plan": "pro"})
    first.signal("word", "hello")
    with pytest.raises(Conflict, match="has not ended"):
        first.rerun("search")
    before = ["tea", True, "search 1", "refusal 1", "hello", ["draw 1", "picture"]]
    assert finished(first, 86400, 86400, 3600) == [*before, "write 1", "send 1", "ann"]
    assert [each.name for each in first.effects()] == ["search", "draw", "write", "send"]
    assert [each.name for each in first.effects("write")] == ["write", "send"]
    with pytest.raises(NotFound, match="Its steps are: 'search', 'refused', 'write', 'send'"):
        first.rerun("wrote")

    again = first.rerun(from_step="write", key="once")
    assert first.rerun(from_step="write", key="once") == again != first
    both.reaches(again, "waiting")
    assert (both.admin.doctor(app).problems, again.info().labels) == ([], {"plan": "pro"})
    assert finished(again, 3600) == [*before, "write 2", "send 2", "ann"]
    assert again.rerun("send").result(30) == [*before, "write 2", "send 3", "ann"]
    assert [each.name for each in again.effects("draw")] == ["draw", "write", "send"]
    assert finished(again.rerun("draw"), 3600)[5:] == [["draw 2", "picture"], "write 3", "send 4", "ann"]


def test_a_race_keeps_its_winner_and_a_failed_run_can_be_rerun(memory):
    async def t(ctx: Context):
        racers = [asyncio.create_task(each) for each in (ctx.sleep("late", 3600), ctx.wait_for("early"))]
        done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        return [done.pop().result(), await ctx.step("last", lambda: "mended" if ledger.is_open() else refuse())]

    memory.serve(tasks=[tool(t, replay="safe")])
    (run := memory.client.enqueue("t")).signal("early", "won")
    memory.reaches(run, "failed")
    ledger.open_gate()
    assert run.rerun("last").result(30) == ["won", "mended"]


@pytest.mark.parametrize(
    ("guard", "said", "payments"),
    [({"key": lambda: "order 7"}, "business key", 1), ({"compensate": lambda: act("undo")}, "compensation", 2)],
)
def test_a_guarded_effect_is_repeated_only_on_request(memory, guard, said, payments):
    async def t(ctx: Context):
        await ctx.step("price", act, "price")
        await ctx.call("pay", "pay")
        await ctx.step("mail", act, "mail")

    with memory.serve(tasks=(tasks := [tool(t, replay="safe"), tool(lambda: act("pay"), name="pay", **guard)])):
        (run := memory.client.enqueue("t")).result(30)
    with pytest.raises(Conflict, match=rf"again: 'pay' \({said}\), 'price', 'mail'"):
        run.rerun("price")
    with pytest.raises(Conflict, match=f"part of {run.id}"):
        memory.client.run(run.effects("pay")[0].run_id).rerun()
    memory.serve(tasks=tasks)
    run.rerun("mail").result(30)
    run.rerun("price", repeat_effects=True).result(30)
    assert [ledger.count(what) for what in ("price", "pay", "mail")] == [2, payments, 3]


def test_a_compensated_run_is_refused(memory):
    async def t(ctx: Context):
        await ctx.call("pay", "pay")
        await ctx.step("fail", refuse)

    memory.serve(tasks=[tool(t, replay="safe"), tool(lambda: act("pay"), name="pay", compensate=lambda: None)])
    with pytest.raises(RunFailed):
        (run := memory.client.enqueue("t")).result(30)
    with pytest.raises(Conflict, match="was compensated"):
        run.rerun("fail")


@pytest.mark.parametrize(
    ("step", "repeats", "results", "requests"),
    [
        (None, ["1.1", "2.1", "2.2"], "a 2, b 2, c 2", 3),
        ("1.1", ["1.1", "2.1", "2.2"], "a 2, b 2, c 2", 2),
        ("2", ["2.1", "2.2"], "a 1, b 2, c 2", 2),
        ("2.1", ["2.1"], "a 1, b 2, c 1", 1),
        ("3", [], "a 1, b 1, c 1", 1),
    ],
)
def test_an_agent_goes_on_in_a_fork_of_its_session(memory, step, repeats, results, requests):
    @tool(docs=[NOTES])
    def note(ctx: Context, what: str):
        ctx.doc(NOTES).setdefault("all", []).append(said := act(what))
        return said

    def script(request):
        ledger.write("request")
        rounds = [[("note", {"what": "a"})], [("note", {"what": "b"}), ("other", {})]]
        if request.prompt == "hello":
            return "hi"
        return Reply(calls=rounds[request.turn]) if request.turn < 2 else ", ".join(request.results)

    memory.serve(agents=[Agent("a", fake_model(script), tools=[note, tool(lambda: act("c"), name="other")])])
    memory.client.submit("a", "hello", session="s")
    (run := memory.client.submit("a", "work", session="s")).result(30)
    said = memory.client.session("s").messages()
    assert sorted(each.step for each in run.effects(step)) == repeats
    again = run.rerun(step, key="once")
    assert (again.result(30), ledger.count("request") - 4, run.rerun(step, key="once")) == (results, requests, again)
    fork = memory.client.session(again.info().session_id)
    assert [message.role for message in fork.messages()] == [message.role for message in said]
    assert (fork.doc(NOTES)["all"], memory.client.session("s").messages()) == (results.split(", ")[:2], said)


def test_a_rerun_by_command_and_over_http(site):
    async def t(ctx: Context):
        return [await ctx.step(name, act, name) for name in "ab"]

    site.serve(tasks=[tool(t, replay="safe")])
    api, run = site.api(), site.client.enqueue("t")
    run.result(30)
    assert " b " in site.cli("rerun", run.id, "--from", "b", "--dry-run").out
    done = site.cli("rerun", run.id, "--from", "b", "--wait")
    assert ("b 2" in done.out, "may run again: 'b'" in done.err) == (True, True)
    assert len(api.every(f"/v1/runs/{run.id}/effects")) == 2
    new = api.ask("POST", f"/v1/runs/{run.id}/rerun", {"from_step": "b"}, status=201)
    assert (site.client.run(new["id"]).result(30), new["repeats"][0]["name"]) == (["a 1", "b 3"], "b")


@tool(compensate=lambda: None)
def pay():
    return act("pay")


def test_the_effects_that_an_agents_rerun_kept_are_guarded_in_its_own_rerun(memory):
    model = fake_model([Reply(calls=[("mail", {}), ("pay", {})]), "done"])
    memory.serve(agents=[Agent("a", model, tools=[pay, tool(lambda: act("mail"), name="mail")])])
    (run := memory.client.submit("a", "go")).result(30)
    for _ in range(2):
        (run := run.rerun("1.1")).result(30)
        with pytest.raises(Conflict, match="'pay'"):
            run.rerun()
    assert (ledger.count("mail"), ledger.count("pay")) == (3, 1)


def test_started_runs_restarts_and_transactions_hide_no_effect(site):
    engine = sa.create_engine("sqlite:///shop.db")

    async def thrice(ctx: Context, n: int = 0):
        await (ctx.restart({"n": n + 1}) if n < 2 else ctx.step("last", act, "last"))

    async def t(ctx: Context):
        await ctx.start("start", pay)
        await ctx.call("call", "thrice")
        await ctx.transaction("book", engine, lambda connection: 1)

    site.serve(tasks=[tool(t, replay="safe"), tool(thrice, replay="safe"), pay])
    (run := site.client.enqueue("t")).result(30)
    eventually(lambda: not site.client.pending())
    listed = [(each.name.split()[0], each.has_compensation or each.is_unknown) for each in run.effects()]
    assert listed == [("start", False), ("pay", True), ("last", False), ("all", True), ("book", False)]
    with pytest.raises(Conflict, match="not known"):
        run.rerun("call")
    run.rerun("book", key="k").result(30)
    with pytest.raises(Conflict, match="belongs to"):
        run.rerun("call", key="k", repeat_effects=True)
    engine.dispose()


@pytest.mark.parametrize("race", ["a timeout around a child", "a timeout around a step", "a step beats a child"])
def test_what_timed_out_or_lost_before_the_step_does_so_again(both, race):
    async def slow(ctx: Context):
        await ctx.wait_for("never")

    async def t(ctx: Context):
        if race == "a step beats a child":
            racers = [asyncio.create_task(each) for each in (ctx.call("slow", "slow"), ctx.step("quick", act, "quick"))]
            outcome = (await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
        else:
            try:
                async with asyncio.timeout(0.05):
                    outcome = await (ctx.call("slow", "slow") if "child" in race else ctx.step("s", ledger.await_gate))
            except TimeoutError:
                outcome = "timed out"
        written = await ctx.step("write", lambda: ledger.open_gate() or act("write"))
        await ctx.sleep("again", 0.01)
        return [outcome, written]

    both.serve(tasks=[tool(t, replay="safe"), tool(slow, replay="safe")])
    outcome, _ = (run := both.client.enqueue("t")).result(30)
    for number in (2, 3):
        eventually(lambda: not both.client.pending())
        run = run.rerun("write")
        assert run.result(30) == [outcome, f"write {number}"]


def test_a_token_cannot_rerun_into_a_session_that_it_may_not_use(site, tmp_path):
    secret = tokens.add(tmp_path / "tokens.toml", "ops", "operate", None, ["t"])
    api, run = site.api("--tokens", "tokens.toml"), site.client.enqueue("t", session="s")
    run.cancel(), site.client.enqueue("other", session="s")
    api.ask("POST", f"/v1/runs/{run.id}/rerun", token=secret, status=404)


def test_timeouts_and_losers_from_long_before_the_step_hold_in_every_rerun(memory):
    async def kid(ctx: Context):
        await ctx.call("pay", pay)
        await ctx.wait_for("never")

    async def t(ctx: Context):
        outcomes = []
        for name, wait in (
            ("signal", ctx.wait_for),
            ("question", lambda n: ctx.ask(n, "Yes?")),
            ("kid", lambda n: ctx.call(n, n)),
        ):
            try:
                async with asyncio.timeout(3600):
                    outcomes.append(await wait(name))
            except TimeoutError:
                outcomes.append(await ctx.step(f"after the {name}", act, name))
        await ctx.sleep("filing", 3600)
        return [*outcomes, await ctx.step("write", act, "write")]

    memory.serve(tasks=[tool(t, replay="safe"), tool(kid, replay="safe"), pay])
    run = memory.client.enqueue("t")
    for _ in range(4):
        memory.skip(3601)
    assert run.result(30) == ["signal 1", "question 1", "kid 1", "write 1"]
    for number in (2, 3):
        eventually(lambda: not memory.client.pending())
        assert [each.name for each in run.effects("write")] == ["pay", "write"]
        run = run.rerun("write", repeat_effects=True)
        assert (run.result(30), ledger.count("pay")) == (["signal 1", "question 1", "kid 1", f"write {number}"], 1)
