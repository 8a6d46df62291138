"""A deploy, or wrong surroundings, under a run that has acted. Only an ending that was chosen undoes anything."""

import asyncio
import io

import pytest

from perdure import Agent, App, Conflict, Context, InvalidInput, RunFailed, ToolError, Transient, testing, tool
from perdure.testing import Fault, Reply, fake_model
from support import eventually, ledger


@tool(compensate=lambda: ledger.write("undone"))
def charge(cents: int = 5):
    ledger.write("charge")
    return cents


def send(text):
    ledger.write("mail")
    return f"sent {text}"


def app_of(workflow, **options):
    return App(tasks=[tool(workflow, name="t", replay="safe"), charge], **options)


async def original(ctx: Context):
    cents = await ctx.call("charge", charge, {"cents": 5})
    receipt = await ctx.step("mail", send, "Welcome!")
    await ctx.sleep("nap", 60)
    await ctx.wait_for("go")
    return [cents, receipt]


def changed(call=None, step=None, sleep=None):
    """The original with one operation replaced. A mismatch must get past its `except`."""

    async def workflow(ctx: Context):
        try:
            cents = await (call(ctx) if call else ctx.call("charge", charge, {"cents": 5}))
            receipt = await (step(ctx) if step else ctx.step("mail", send, "Welcome!"))
            await (sleep(ctx) if sleep else ctx.sleep("nap", 60))
        except InvalidInput:
            return "hidden"
        await ctx.wait_for("go")
        return [cents, receipt]

    return workflow


@pytest.fixture
def run(site):
    """It has charged, mailed and slept, and waits with its worker gone."""
    with site.run_app(app_of(original)):
        run = site.client.enqueue("t", session="s")
        site.skip(61)
        assert "'go'" in run.info().waits_for
    return run


def exported(site):
    site.admin.export(file := io.BytesIO(), all=True)
    return io.BytesIO(file.getvalue())


MISMATCHES = {
    "wording": (
        changed(step=lambda ctx: ctx.step("mail", send, "Hello!")),
        """'mail' was a step with the arguments ("Welcome!"), and is now a step with the arguments ("Hello!")""",
        [5, "sent Welcome!"],
    ),
    "keyword": (
        changed(step=lambda ctx: ctx.step("mail", send, kwargs={"text": "Welcome!"})),
        '({"text": "Welcome!"})',
        [5, "sent Welcome!"],
    ),
    "step to sleep": (changed(step=lambda ctx: ctx.sleep("mail", 5)), "is now a sleep", [5, None]),
    "child's input": (
        changed(call=lambda ctx: ctx.call("charge", charge, {"cents": 6})),
        """with ({"cents": 5}), and is now a call of the task 'charge' with ({"cents": 6})""",
        [5, "sent Welcome!"],
    ),
    "sleep to step": (
        changed(sleep=lambda ctx: ctx.step("nap", send, "x")),
        "'nap' was a sleep, and is now a step",
        None,
    ),
    "sleep to signal": (changed(sleep=lambda ctx: ctx.wait_for("nap")), "is now a wait for a signal", None),
    "call to step": (changed(call=lambda ctx: ctx.step("charge", send, "x")), "was a call of child runs", None),
}


@pytest.mark.parametrize("change", MISMATCHES)
def test_a_mismatch_is_foreseen_and_parks_with_nothing_undone(site, run, change):
    workflow, words, accepted = MISMATCHES[change]
    (hazard,) = site.admin.doctor(app_of(workflow)).hazards
    assert (hazard.run_id, hazard.outcome, words in hazard.reason) == (run.id, "park", True), hazard
    assert testing.replay(app_of(workflow), exported(site)) == [hazard]

    with site.run_app(app_of(workflow)):
        run.signal("go")
        assert words in site.reaches(run, "parked").waits_for
        assert [step.cause for step in site.admin.parked()] == ["mismatch"]
        if accepted:
            assert site.admin.accept_parked([run.id], by="ann") == [run.id]
            assert (run.result(30), site.admin.actions()[0].action) == (accepted, "accept")
        else:
            with pytest.raises(Conflict, match="Nothing was accepted"):
                site.admin.accept_parked([run.id])
    if not accepted:
        site.run_app(app_of(original))
        run.retry()
        assert run.result(30) == [5, "sent Welcome!"]
    assert ledger.order() == ["charge", "mail"]


def test_a_result_is_accepted_from_the_command_line_and_over_http(site, run):
    twice = changed(lambda ctx: ctx.call("charge", charge, {"cents": 6}), lambda ctx: ctx.step("mail", send, "Hi"))
    site.run_app(app_of(twice))
    run.signal("go")
    site.reaches(run, "parked")
    assert run.id in site.cli("parked", "accept", run.id).out
    eventually(lambda: "'mail' was" in (run.info().waits_for or ""))
    assert site.api().ask("POST", "/v1/parked/accept", {"cause": "mismatch"}) == {"runs": [run.id]}
    assert run.result(30) == [5, "sent Welcome!"]


def test_a_changed_duration_is_no_mismatch_and_the_first_stands(site, run):
    longer = app_of(changed(sleep=lambda ctx: ctx.sleep("nap", 6000)))
    found = site.admin.doctor(longer)
    assert (found.hazards, [each for each in found.warnings if run.id in each]) == ([], [])
    site.run_app(longer)
    run.signal("go")
    assert run.result(30) == [5, "sent Welcome!"]


async def misspelt(ctx: Context):
    await original(cxt)  # noqa: F821


async def in_a_group(ctx: Context):
    async def branch():
        await ctx.call("charge", charge, {"cents": 5})
        return None + 1

    async with asyncio.TaskGroup() as group:
        group.create_task(branch())


async def without_library(ctx: Context):
    import a_library_that_is_missing  # noqa: F401


async def with_unlisted_child(ctx: Context):
    await ctx.call("send", tool(send), {"text": "Hello"})


async def renamed(ctx: Context, customer: str):
    pass


async def name_used_twice(ctx: Context):
    await ctx.step("mail", send, "Welcome!")
    await ctx.wait_for("mail")


BROKEN = (misspelt, in_a_group, without_library, name_used_twice, with_unlisted_child)


@pytest.mark.parametrize(("workflow", "cause"), [*((workflow, "code") for workflow in BROKEN), (renamed, "mismatch")])
def test_broken_code_is_foreseen_and_parks_a_started_workflow(site, run, workflow, cause):
    assert [hazard.outcome for hazard in site.admin.doctor(app_of(workflow)).hazards] == ["park"]
    with site.run_app(app_of(workflow)):
        run.signal("go")
        site.reaches(run, "parked")
        assert site.admin.parked()[0].cause == cause
    site.run_app(app_of(original))
    run.retry()
    assert (run.result(30), ledger.order()) == ([5, "sent Welcome!"], ["charge", "mail"])


def test_a_started_workflow_that_became_sync_parks(site, run):
    site.run_app(app_of(lambda ctx: [ctx.call("charge", charge, {"cents": 5})]))
    run.signal("go")
    assert "sync function" in site.reaches(run, "parked").waits_for
    assert ledger.order() == ["charge", "mail"]


def test_broken_code_fails_a_workflow_that_has_not_started(memory):
    memory.run_app(app_of(misspelt))
    with pytest.raises(RunFailed, match="NameError"):
        memory.client.enqueue("t").result(30)


@pytest.mark.parametrize("error", [ToolError, ValueError])
def test_an_ending_that_the_app_chose_is_foreseen_and_compensated(site, run, error):
    async def refuses(ctx: Context):
        raise error("no")

    assert [hazard.outcome for hazard in site.admin.doctor(app_of(refuses)).hazards] == ["fail"]
    site.run_app(app_of(refuses))
    run.signal("go")
    site.reaches(run, "failed")
    assert ledger.order() == ["charge", "mail", "undone"]


def test_a_library_that_a_step_or_a_child_lacks_parks(site):
    @tool(replay="safe")
    def render():
        if not ledger.is_open():
            raise ModuleNotFoundError("No module named 'pdf'")

    async def t(ctx: Context):
        await ctx.call("charge", charge)
        await asyncio.gather(ctx.step("step", render), ctx.call("child", render))

    site.serve(tasks=[tool(t, replay="safe"), charge, render])
    run = site.client.enqueue("t")
    eventually(lambda: [step.cause for step in site.admin.parked()] == ["environment"] * 2)
    ledger.open_gate()
    run.retry()
    assert (run.result(30), ledger.order()) == (None, ["charge"])


@pytest.mark.parametrize("broken", [renamed, misspelt])
def test_a_model_is_not_told_of_a_deploy_that_broke_its_workflow_tool(site, broken):
    def agent(workflow):
        model = fake_model(lambda request: "done" if "Welcome" in str(request.results) else Reply(calls=[("t", {})]))
        return [Agent("a", model, tools=[tool(workflow, name="t", replay="safe")])]

    with site.serve(agents=agent(original), tasks=[charge]):
        run = site.client.submit("a", "go", session="s")
        site.skip(61)
    with site.serve(agents=agent(broken), tasks=[charge]):
        run.signal("go")
        site.reaches(run, "parked")
    site.serve(agents=agent(original), tasks=[charge])
    run.retry()
    assert (run.result(30), ledger.order()) == ("done", ["charge", "mail"])
    history = exported(site)
    assert testing.replay(App(agent(original), [charge]), history) == []
    history.seek(0)
    assert [hazard.outcome for hazard in testing.replay(App(agent(broken), [charge]), history)] == ["park"]


@pytest.mark.parametrize("status", [400, 401, 403, 404])
@pytest.mark.parametrize("has_acted", [True, False])
def test_a_request_that_the_provider_rejects_parks_only_a_run_that_has_something_to_lose(site, status, has_acted):
    model = site.model([Reply(calls=[("charge", {})])] * has_acted + [Fault.status(status)])
    site.serve(agents=[Agent("a", "openai-chat:scripted", tools=[charge])])
    run = site.client.submit("a", "go")
    site.reaches(run, "parked" if has_acted else "failed")
    model.script = lambda _: "done"
    run.retry()
    assert (run.result(30), ledger.order()) == ("done", ["charge"] * has_acted)


@pytest.mark.parametrize("has_acted", [True, False])
def test_a_subagents_refused_key_parks_if_its_parent_has_acted(site, has_acted):
    site.model(["helped"]).inject(Fault.status(401))
    calls = [("charge", {})] * has_acted + [("helper", {"prompt": "help"})]
    model = fake_model(lambda r: Reply(calls=[calls[r.turn]]) if r.turn < len(calls) else r.results[-1])
    site.serve(agents=[Agent("a", model, tools=[charge, Agent("helper", "openai-chat:scripted")])])
    run = site.client.submit("a", "go")
    if has_acted:
        site.reaches(run, "parked")
        run.retry()
    assert ("helped" if has_acted else "401") in run.result(30)
    assert ledger.count("undone") == 0


def test_an_error_of_the_apps_own_hook_is_compensated(memory):
    def instructions(ctx):
        if ledger.count():
            raise ToolError("closed")
        return ""

    model = fake_model(lambda _: Reply(calls=[("charge", {})]))
    memory.serve(agents=[Agent("a", model, tools=[charge], instructions=instructions)])
    memory.reaches(memory.client.submit("a", "go"), "failed")
    assert ledger.order() == ["charge", "undone"]


async def patched(ctx: Context):
    await ctx.call("charge", charge, {"cents": 5})
    early = await ctx.patched("letter")
    await (ctx.step("letter", ledger.write, "letter") if early else ctx.step("mail", send, "Welcome!"))
    await ctx.sleep("nap", 60)
    await ctx.wait_for("go")
    late = await ctx.patched("receipt")
    await ctx.sleep("again", 60)
    return [early, late, await ctx.patched("letter")]


def test_a_patch_is_false_only_in_a_run_that_had_passed_it(site, run):
    assert testing.replay(app_of(patched), exported(site)) == []
    site.run_app(app_of(patched))
    new = site.client.enqueue("t")
    for each in (run, new):
        each.signal("go")
    site.skip(61)
    site.skip(61)
    assert (run.result(30), new.result(30)) == ([False, True, False], [True, True, True])
    assert sorted(ledger.order()) == ["charge", "charge", "letter", "mail"]
    assert testing.replay(app_of(patched), exported(site)) == []


@pytest.mark.parametrize("accepts", [False, True])
def test_a_rollback_does_not_take_the_old_way_after_the_new(site, accepts):
    with site.run_app(app_of(patched)):
        run = site.client.enqueue("t")
        site.skip(61)
    assert [hazard.outcome for hazard in site.admin.doctor(app_of(original)).hazards] == ["park"]
    with site.run_app(app_of(original)):
        run.signal("go")
        assert "ctx.patched" in site.reaches(run, "parked").waits_for
        if accepts:
            site.admin.accept_parked(all=True)
            run.result(30)
    if not accepts:
        site.run_app(app_of(patched))
        run.retry()
        site.skip(61)
        assert run.result(30) == [True] * 3
    assert ledger.order() == ["charge", "letter"] + ["mail"] * accepts


def test_a_patch_can_be_removed_once_all_runs_have_taken_it(site):
    with site.run_app(app_of(patched)):
        run = site.client.enqueue("t")
        site.skip(61)

    async def settled(ctx: Context):
        await ctx.call("charge", charge, {"cents": 5})
        await ctx.step("letter", ledger.write, "letter")
        await ctx.sleep("nap", 60)
        await ctx.wait_for("go")
        await ctx.step("last", ledger.write, "last")

    site.run_app(app_of(settled))
    run.signal("go")
    assert (run.result(30), ledger.order()) == (None, ["charge", "letter", "last"])


def test_the_rehearsal_warns_of_a_renamed_step_and_runs_and_writes_nothing(site, run):
    app, before = app_of(changed(step=lambda ctx: ctx.step("e-mail", send, "Welcome!"))), site.raw.info("persistence")
    found = site.admin.doctor(app)
    assert (found.hazards, ["its step 'e-mail'" in each for each in found.warnings if run.id in each]) == ([], [True])
    assert site.raw.info("persistence")["rdb_changes_since_last_save"] == before["rdb_changes_since_last_save"]
    assert [hazard.outcome for hazard in testing.replay(app, exported(site))] == ["start"]
    assert ledger.order() == ["charge", "mail"]


def test_the_rehearsal_enters_the_lifespan_only_for_a_workflow_that_reads_its_value(site, run):
    def lifespan():
        ledger.write("entered")
        yield "Welcome!"
        ledger.write("left")

    assert site.admin.doctor(app_of(original, lifespan=lifespan)).hazards == []
    assert ledger.count("entered") == 0
    reading = changed(step=lambda ctx: ctx.step("mail", send, ctx.deps))
    assert site.admin.doctor(app_of(reading, lifespan=lifespan)).hazards == []
    assert ledger.order()[2:] == ["entered", "left"]


def test_a_finished_history_guards_a_workflow(site, run, tmp_path):
    with site.run_app(app_of(original)):
        run.signal("go")
        run.result(30)
    (path := tmp_path / "history.jsonl").write_bytes(exported(site).read())
    assert testing.replay(app_of(original), path) == []
    for change in ("wording", "step to sleep", "child's input"):
        (hazard,) = testing.replay(app_of(MISMATCHES[change][0]), path)
        assert MISMATCHES[change][1] in hazard.reason
    with pytest.raises(InvalidInput, match="nothing was checked"):
        testing.replay(App(tasks=[charge]), path)
    with pytest.raises(InvalidInput, match="cannot be read"):
        testing.replay(app_of(original), tmp_path / "missing")


async def in_time(ctx):
    try:
        async with asyncio.timeout(60):
            await ctx.wait_for("reply")
    except TimeoutError:
        return False
    return True


async def in_time_uncancelled(ctx):
    return bool((await asyncio.wait([asyncio.create_task(ctx.wait_for("reply"))], timeout=60))[0])


async def in_time_by_option(ctx):
    return await ctx.wait_for("reply", timeout=60) is None


def before_sleep(name):
    async def race(ctx):
        racers = [asyncio.create_task(ctx.wait_for("reply")), asyncio.create_task(ctx.sleep(name, 60))]
        return racers[0] in (await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED))[0]

    return race


def racing(race, steps="a", patch=None):
    async def workflow(ctx: Context):
        for name in steps:
            if name != patch or await ctx.patched(name):
                await ctx.step(name, len, name)
        outcome = "ship" if await race(ctx) else "refund"
        await ctx.step(outcome, ledger.write, outcome)
        await ctx.wait_for("go")

    return app_of(workflow)


def lose_race(site, app):
    with site.run_app(app):
        run = site.client.enqueue("t")
        site.skip(61)
        assert "'go'" in run.info().waits_for
    run.signal("reply")
    run.signal("go")
    return run


RACES = {
    "step added before a timeout": (racing(in_time), racing(in_time, "ab")),
    "step removed before a timeout": (racing(in_time, "ab"), racing(in_time)),
    "loser left running": (racing(in_time_uncancelled), racing(in_time_uncancelled, "")),
    "timeout made an option": (racing(in_time), racing(in_time_by_option)),
    "sleep renamed": (racing(before_sleep("patience")), racing(before_sleep("limit"))),
}


@pytest.mark.parametrize("change", RACES)
def test_a_deploy_does_not_give_a_race_another_winner(site, change):
    old, new = RACES[change]
    run = lose_race(site, old)
    foreseen = site.admin.doctor(new).hazards
    with site.run_app(new):
        assert "race again for the signal 'reply'" in site.reaches(run, "parked").waits_for
    # The rehearsal stops at a step that is added, and warns of that.
    assert [hazard.outcome for hazard in foreseen] == ([] if "added" in change else ["park"])
    site.run_app(old)
    run.retry()
    assert (run.result(30), ledger.order()) == (None, ["refund"])


@pytest.mark.parametrize("change", ["step removed before a timeout", "sleep renamed"])
def test_a_race_is_run_again_once_that_is_accepted(site, change):
    run = lose_race(site, RACES[change][0])
    site.run_app(RACES[change][1])
    site.reaches(run, "parked")
    site.admin.accept_parked([run.id])
    assert (run.result(30), ledger.order()) == (None, ["refund", "ship"])


@pytest.mark.parametrize("added", ["step", "sleep"])
def test_a_loser_does_not_win_while_the_winner_is_held_up_by_a_new_operation(site, added):
    def not_yet():
        if not ledger.is_open():
            raise Transient(after=60)

    def after(first):
        async def quote(ctx):
            await first(ctx)
            await ctx.step("quote", int)

        async def race(ctx):
            racers = [asyncio.create_task(ctx.wait_for("reply")), asyncio.create_task(quote(ctx))]
            return racers[0] in (await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED))[0]

        return racing(race)

    run = lose_race(site, old := after(lambda _: asyncio.sleep(0)))
    if added == "step":
        site.run_app(after(lambda ctx: ctx.step("new", not_yet)))
        eventually(lambda: "asked to be tried later" in str(run.info()) or run.status() == "done")
        ledger.open_gate()
        site.skip(61)
    else:
        with site.run_app(after(lambda ctx: ctx.sleep("new", 60))):
            site.reaches(run, "parked")
        site.run_app(old)
        run.retry()
    assert (run.result(30), ledger.order()) == (None, ["refund"])


def test_a_patch_keeps_the_timeout_after_it(site):
    run = lose_race(site, racing(in_time))
    site.run_app(racing(in_time, "ab", patch="b"))
    assert (run.result(30), ledger.order()) == (None, ["refund"])


def test_a_branch_may_be_removed_beside_a_race_that_is_still_open(site):
    def beside(steps):
        async def workflow(ctx: Context):
            return await asyncio.gather(before_sleep("patience")(ctx), *(ctx.step(name, len, name) for name in steps))

        return app_of(workflow)

    with site.run_app(beside("ab")):
        site.reaches(run := site.client.enqueue("t"), "waiting")
    run.signal("reply")
    site.run_app(beside("a"))
    assert run.result(30) == [True, 1]
