"""A harness writes documents. Kills are in the conformance folder."""

import pytest

from apps import scribes
from perdure import Document, InvalidInput, RunFailed, ToolCall, ToolError
from perdure.harnesses import Harness, Response
from support import eventually


def harness(run, **options):
    return type("Written", (Harness,), {"run": lambda _, turn: run(turn)})("h", **{"docs": ["d"]} | options)


async def calls_of(turn, *names):
    async def ask():
        return Response("", [ToolCall(name, name, {}) for name in names])

    return (await turn.request(ask)).calls


def test_each_edit_is_stored_once_though_the_harness_is_entered_three_times(site):
    site.run_app(scribes.app)
    session, run = site.client.session("s"), site.client.submit("custom", "Go.", session="s")
    eventually(lambda: "before the wait" in session.doc("log").get("lines", ()))
    site.reaches(run, "waiting")
    value, revision = session.doc("log"), session.doc_snapshot("log").revision
    session.update_doc("log", {"lines": [*value["lines"], "app"]}, revision=revision)
    run.signal("go")
    assert run.result(30) == session.doc("log")["lines"] == [*scribes.LINES[:-1], "app", "end"]
    steps = [event.step for event in run.events() if event.type == "document"]
    assert [step for step in steps if step and len(step) < 7] == ["1.r1", "1.r1c1", "1.r1c2", "1.r1c3", "1"]

    site.client.submit("pydantic", "Go.", session="p").result(30)
    assert site.client.session("p").doc("log")["lines"] == [*scribes.LINES[3:8], "end"]


def test_a_call_that_fails_loses_its_own_edits_and_no_others(site):
    async def run(turn):
        async def fail():
            turn.ctx.doc("d")["n"] = "lost"
            raise ToolError("No.")

        async def act():
            turn.ctx.doc("d")["n"] = "unsure"
            raise OSError

        failing, unsure = await calls_of(turn, "fail", "act")
        turn.ctx.doc("d")["n"] = turn.ctx.doc("d").get("n", 0) + 1
        await turn.call(failing, fail)
        turn.ctx.doc("d")["n"] += 10
        await turn.call(unsure, act)
        await turn.ctx.step("count", lambda: turn.ctx.doc("d").update(n=turn.ctx.doc("d")["n"] + 100))
        turn.ctx.doc("d")["n"] = "never answered"
        raise ToolError("Stop.")

    site.serve(agents=[harness(run)])
    run = site.client.submit("h", "Go.", session="s")
    (step,) = eventually(site.admin.uncertain)
    site.admin.resolve(step.id, "done")
    with pytest.raises(RunFailed, match="Stop"):
        eventually(lambda: run.status() == "failed") and run.result(0)
    assert site.client.session("s").doc("d") == {"n": 111}


def test_what_cannot_work_is_refused(site):
    async def run(turn):
        async def inside():
            return await turn.call((await calls_of(turn, "note"))[0])

        async def spoil():
            turn.ctx.doc("log").lines.append(7)

        async def undeclared():
            turn.ctx.doc("other")["x"] = 1

        (call,) = await calls_of(turn, "own")
        result = await turn.call(call, {"inside": inside, "spoil": spoil, "undeclared": undeclared}[turn.prompt])
        raise ToolError(result.text)

    site.serve(agents=[harness(run, docs=[scribes.LOG], tools=[scribes.note], replay={"own": "safe"})])
    for prompt, why in (
        ("inside", "both write the document"),
        ("spoil", "cannot read back"),
        ("undeclared", "read-only"),
    ):
        with pytest.raises(RunFailed, match=why):
            site.client.submit("h", prompt, session="s").result(30)
    assert site.client.session("s").doc("log") == {}
    with pytest.raises(InvalidInput, match="docs= of h"):
        harness(run, docs=Document("d"))
