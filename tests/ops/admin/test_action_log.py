"""The action log says what was decided, and keeps all the runs of a bulk action."""

import os

import pytest

from apps import desk
from perdure import Admin, Context, NotFound, tool
from perdure.producers.background import wait
from perdure.state.common import encryption
from perdure.state.model.actions import Note
from perdure.state.queries import actions
from support import eventually
from support.stores import keys_with


@pytest.fixture
def key():
    os.environ[encryption.VARIABLE] = encryption.new_key()


@tool(replay="safe")
async def ask(ctx: Context):
    return await ctx.ask("size", "Which size?")


def cancel(site, run, bulk):
    wait(site.client.__perdure__.cancel(run.id, False, Note(bulk, bulk=bulk)))


def test_each_decision_is_logged_with_its_call_encrypted_and_erased(key, site):
    site.serve(tasks=[desk.effects.wire, desk.doubtful, desk.flaky, ask])
    for task, arguments in {"wire": {"cents": 5}, "doubtful": {"label": "private"}, "flaky": {}, "ask": {}}.items():
        site.client.enqueue(task, arguments, principal="ann")
    site.client.approve(eventually(site.client.approvals)[0].id, arguments={"cents": 4})
    site.admin.resolve(eventually(site.admin.uncertain)[0].id, "done", "private" * 1000)
    (step,) = eventually(site.admin.parked)
    site.admin.discard_parked(steps=[step.id])
    site.client.answer(eventually(site.client.questions)[0].id, {"size": 0})
    waiting = site.client.enqueue("ask", delay=600, principal="ann")
    waiting.pause()
    site.client.enqueue("ask", delay=600, principal="ann").cancel(compensate=True)

    assert [(a.action, a.tool, a.call, a.result, a.group, a.compensate) for a in reversed(site.admin.actions())] == [
        ("approve", "wire", {"cents": 4}, None, None, False),
        ("resolve_done", "doubtful", {"label": "private"}, ("private" * 1000)[:2000] + "...", None, False),
        ("discard", "flaky", {}, None, step.group, False),
        ("answer", "size", "Which size?", {"size": 0}, None, False),
        ("pause", None, None, None, None, False),
        ("cancel", None, None, None, None, True),
    ]
    assert site.admin.action_runs(site.admin.actions()[1].id) == [waiting.id]
    shown = site.cli("actions").out
    assert all(fact in shown for fact in ("Which size?", step.group, "cancel and compensate", '{"label":"private"}'))
    assert not keys_with(site.raw, "private")
    site.admin.erase(principal="ann")
    assert site.admin.actions() == []


def test_bulk_actions_that_interleave_are_one_entry_each_on_any_page(site):
    runs = [site.client.enqueue("note") for _ in range(60)]
    for number, run in enumerate(runs):
        cancel(site, run, "odd" if number % 2 else "even")
        if number == 30:
            site.admin.pause("default")
    logged = {action.by: action for action in site.admin.actions()}
    assert len(site.admin.actions()) == 3 and site.admin.action_runs(logged[None].id) == []
    for name, own in ("even", runs[::2]), ("odd", runs[1::2]):
        ids = sorted(run.id for run in own)
        assert (logged[name].count, logged[name].runs, logged[name].run_id) == (30, tuple(ids[:20]), ids[0])
        assert site.admin.action_runs(logged[name].id) == ids

    api = site.api()
    assert [action["id"] for action in api.every("/v1/actions", limit=1)] == [a.id for a in logged.values()]
    assert api.every(f"/v1/actions/{logged['odd'].id}/runs", limit=7) == ids
    assert site.cli("actions", "--runs-of", logged["odd"].id).out.split() == ids
    for id in ("99", "1.9999", "x"):
        api.ask("GET", f"/v1/actions/{id}/runs", status=404)


def test_an_erased_run_leaves_its_bulk_action_and_a_new_key_reads_the_rest(key, site):
    first, *others = (site.client.enqueue("note") for _ in range(3))
    for run in first, *others:
        cancel(site, run, "bulk")
    site.admin.erase(session=first.id)
    assert not keys_with(site.raw, first.id)

    new = encryption.new_key()
    site.cli("encryption", "rotate", **{encryption.VARIABLE: f"{new},{os.environ[encryption.VARIABLE]}"})
    os.environ[encryption.VARIABLE] = new
    site.admin.close()
    site.admin = Admin(site.url)
    (action,) = site.admin.actions()
    assert (action.by, action.runs) == ("bulk", tuple(sorted(run.id for run in others)))
    for run in others:
        site.admin.erase(session=run.id)
    assert site.admin.actions() == [] and not site.raw.keys("*:action*")
    with pytest.raises(NotFound, match="has no action"):
        site.admin.action_runs(action.id)


def test_the_lists_of_runs_go_with_their_entries_or_when_they_hold_too_many(site):
    site.needs_one_server()
    runs = [site.client.enqueue("note") for _ in range(4)]
    cancel(site, runs[0], "old")
    cancel(site, runs[1], "old")
    site.raw.hincrby(site.key("meta"), "listed_runs", 999_998)
    cancel(site, runs[2], "new")
    assert site.raw.keys(site.key("action_runs", "*")) == [site.key("action_runs", "new").encode()]
    assert [(a.count, a.runs) for a in site.admin.actions()] == [(1, (runs[2].id,)), (2, (runs[0].id,))]

    filler = {f'{{"serial":{n},"time":0,"action":"x","count":1}}\n{{}}': n for n in range(3, 10_002)}
    site.raw.zadd(site.key("actions"), filler)
    runs[3].cancel()
    assert site.raw.keys(site.key("actions")[:-1] + "_*") == []
    assert wait(actions.page(site.client.__perdure__.pipelines, 1)).items[0].runs == (runs[3].id,)


def test_reruns_are_logged_and_so_are_the_signals_forks_and_removals_of_a_person(site, elsewhere):
    site.run_app(desk.app)
    api, old = site.api(), site.client.submit("parrot", "hi", session="s")
    old.result(30)
    listening = site.client.enqueue("listen", session="l")
    new = old.rerun(key="k", by="ann", reason="again")
    assert api.ask("POST", f"/v1/runs/{old.id}/rerun", {"by": "bo"}, headers={"Idempotency-Key": "k"})["id"] == new.id
    for noted in {}, {"by": None}:
        api.ask("POST", f"/v1/runs/{listening.id}/signals", {"name": "one"} | noted)
        api.ask("POST", "/v1/sessions/unused/signals", {"name": "two"} | noted)
        fork = api.ask("POST", "/v1/sessions/s/fork", noted, status=201)["id"]
        api.ask("PUT", "/v1/schedules/daily", {"cron": "0 8 * * *", "task": "note"})
        api.ask("DELETE", "/v1/schedules/daily", {"reason": "old"} if noted else None)
    assert [(a.action, a.run_id, a.tool, a.result, a.session, a.schedule, a.reason) for a in site.admin.actions()] == [
        ("unschedule", None, None, None, None, "daily", "old"),
        ("fork", None, None, fork, "s", None, None),
        ("signal", None, "two", None, "unused", None, None),
        ("signal", listening.id, "one", None, None, None, None),
        ("rerun", old.id, None, new.id, None, None, "again"),
    ]

    new.result(30)
    (site.folder / "s.jsonl").write_text(site.cli("export", "s").out)
    elsewhere.cli("import", site.folder / "s.jsonl")
    for session in fork, "unused", "l", new.info().session_id:
        site.admin.erase(session=session)
    assert [action.action for action in site.admin.actions()] == ["unschedule"]


@tool(replay="safe")
async def ask_once(ctx: Context, passes: int = 0):
    if passes == 0:
        await ctx.ask("size", "Which size?")
    if passes < 4:
        await ctx.restart({"passes": passes + 1})


def test_an_entry_is_erased_even_if_a_restart_has_deleted_the_act_from_the_journal(site):
    site.serve(tasks=[ask_once])
    run = site.client.enqueue("ask_once", principal="ann")
    site.client.answer(eventually(site.client.questions)[0].id, "private")
    run.result(40)
    assert (site.events(run, "resolved"), len(site.admin.actions())) == ([], 1)
    site.admin.erase(principal="ann")
    assert site.admin.actions() == []
