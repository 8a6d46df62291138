"""ctx.ask and ask_user."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import Agent, App, Conflict, Context, InvalidInput, NotFound, RunFailed, SignalTimeout, ask_user, tool
from perdure.events import QuestionAsked, QuestionClosed
from perdure.ops.server import tokens
from perdure.testing import Reply, fake_model
from support import eventually, ledger


def start(site, function, *others, **options):
    site.serve(tasks=[tool(function, name="t", replay="safe"), *others], **options)
    return site.client.enqueue("t", session="s", principal="ann", metadata={"desk": 4})


def asked(site, unlike=None):
    return eventually(lambda: next((q for q in site.client.questions() if q != unlike), None))


def closings(run):
    return [event.outcome for event in run.events() if isinstance(event, QuestionClosed)]


async def which(ctx: Context):
    return await ctx.ask("order", "Which order?", choices=["7", "8"])


def test_a_grandchilds_question_holds_no_slot_has_a_notice_and_is_answered_once(both):
    async def child(ctx: Context):
        return await ctx.call("deeper", "which")

    async def t(ctx: Context):
        return await ctx.call("child", "child")

    def notify(id, status, arguments, session_id):
        ledger.write("notice", id=id, told=[status, arguments["question"], session_id])

    others = [tool(each, replay="safe") for each in (child, which)]
    run = start(both, t, *others, concurrency=1, on={"question": notify})
    question = asked(both)
    assert (question.session_id, question.principal, question.metadata) == ("s", "ann", {"desk": 4})
    assert (question.name, question.question, question.choices) == ("order", "Which order?", ["7", "8"])
    assert (both.client.questions(session="s"), both.client.questions(session="other")) == ([question], [])
    (notice,) = eventually(ledger.entries)
    assert (notice["id"], notice["told"]) == (question.id, ["waiting", "Which order?", "s"])
    assert (
        f"perdure questions answer {question.id}" in both.reaches(both.client.run(question.run_id), "waiting").waits_for
    )

    with pytest.raises(InvalidInput, match="Give one of: '7', '8'"):
        both.client.answer(question.id, "9")
    with ThreadPoolExecutor(2) as pool:
        tries = {value: pool.submit(both.client.answer, question.id, value, by=f"person {value}") for value in "78"}
    (winner,) = (value for value, each in tries.items() if each.exception() is None)
    assert f"already answered by person {winner}" in str(tries["7" if winner == "8" else "8"].exception())
    assert (run.result(30), both.client.questions(), ledger.count()) == (winner, [], 1)
    events = [e for e in run.events(children=True) if isinstance(e, QuestionAsked | QuestionClosed)]
    assert ([e.id for e in events], events[1].answer) == ([question.id] * 2, winner)
    assert both.admin.actions()[0].action == "answer"


def test_a_question_expires_and_a_retry_asks_anew(site):
    async def t(ctx: Context):
        return await ctx.ask("ok", "Go on?", timeout=3600)

    run = start(site, t)
    first = asked(site)
    site.reaches(run, "waiting")
    site.skip(3601)
    with pytest.raises(RunFailed, match="No answer to the question 'ok'"):
        run.result(30)
    with pytest.raises(Conflict, match="has expired"):
        site.client.answer(first.id, "late")
    run.retry()
    site.client.answer(asked(site).id, {"any": ["data"]})
    assert (run.result(30), closings(run)) == ({"any": ["data"]}, ["expired", "answered"])


def test_an_answer_after_the_time_is_refused_though_no_worker_has_looked(site):
    async def t(ctx: Context):
        try:
            return await ctx.ask("ok", "Go on?", timeout=3600)
        except SignalTimeout:
            return "nobody"

    run = start(site, t)
    question = asked(site)
    site.reaches(run, "waiting")
    site.admin.pause("default")
    site.skip_time(3601)
    assert site.client.questions() == []
    with pytest.raises(Conflict, match="has expired"):
        site.client.answer(question.id, "late")
    site.admin.resume("default")
    assert run.result(30) == "nobody"


def test_an_answer_of_the_wrong_type_is_asked_for_again(memory):
    async def t(ctx: Context):
        return await ctx.ask("count", "How many?", returns=int) + 1

    run = start(memory, t)
    memory.client.answer((first := asked(memory)).id, "a few")
    second = asked(memory, first)
    assert "does not fit returns=int" in second.problem
    memory.client.answer(second.id, "7")
    assert run.result(30) == 8


def test_a_question_that_loses_a_race_or_is_cancelled_is_withdrawn(both):
    async def t(ctx: Context):
        racers = [asyncio.create_task(ctx.ask("ok", "Go on?")), asyncio.create_task(ctx.wait_for("never mind"))]
        _, (loser,) = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await ctx.ask("next", "And now?")

    run = start(both, t)
    first = asked(both)
    run.signal("never mind")
    second = asked(both, first)
    assert both.client.questions() == [second]
    run.cancel()
    for question in (first, second):
        with pytest.raises(Conflict, match="withdrawn"):
            both.client.answer(question.id, "yes")
    assert (both.client.questions(), closings(run)) == ([], ["withdrawn"])
    for id in ("7", f"{run.id}:1:1", f"{first.id}0"):
        with pytest.raises(NotFound, match="names no question"):
            both.client.answer(id, "yes")


def test_an_answer_is_not_given_to_a_question_that_has_changed(site):
    words = ["Refund 5?"]

    async def t(ctx: Context):
        return await ctx.ask("refund", words[0])

    app = App(tasks=[tool(t, replay="safe")])
    site.run_app(app)
    run = site.client.enqueue("t")
    question = asked(site)
    site.reaches(run, "waiting")
    assert site.admin.doctor(app).problems == []
    words[0] = "Refund 500?"
    assert "Refund 500?" in str(site.admin.doctor(app))
    site.client.answer(question.id, "yes")
    assert "Refund 500?" in site.reaches(run, "parked").waits_for


def test_a_model_asks_its_user_and_is_told_of_its_own_mistake(memory):
    calls = [("ask_user", {"question": " "}), ("ask_user", {"question": "Which?", "choices": []})]
    model = fake_model(lambda r: Reply(calls=[calls[r.turn]]) if r.turn < 2 else " | ".join(r.results))
    memory.serve(agents=[Agent("front", model, tools=[ask_user])])
    run = memory.client.submit("front", "help")
    memory.client.answer(asked(memory).id, "seven")
    assert run.result(30) == "The question is empty: say what the person is to answer. | seven"


def test_the_sessions_own_user_answers_over_http_and_an_operator_by_command(site, tmp_path):
    ann, bob = (tokens.add(tmp_path / "tokens.toml", name, "produce", name, []) for name in ("ann", "bob"))
    api, run = site.api("--tokens", "tokens.toml"), start(site, which)
    question = asked(site)
    path = f"/v1/questions/{question.id}/answer"
    assert api.every("/v1/questions", token=bob, session="s") == []
    api.ask("POST", path, {"value": "7"}, token=bob, status=404)
    assert [each["id"] for each in api.every("/v1/questions", token=ann)] == [question.id]
    api.ask("POST", path, {"value": "7"}, token=ann)
    api.ask("POST", path, {"value": "8"}, token=ann, status=409)
    assert run.result(30) == "7"

    run = site.client.enqueue("t")
    question = asked(site)
    assert "Which order?" in site.cli("questions", "list").out
    assert "not one of" in site.cli("questions", "answer", question.id, "8", "--parse", code=1).err
    site.cli("questions", "answer", question.id, "8")
    assert run.result(30) == "8"
