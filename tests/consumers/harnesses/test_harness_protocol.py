"""A harness of one's own, and what every harness gets from the protocol."""

import asyncio
import json
import re
import urllib.request
from functools import partial

import pytest

from perdure import Budget, Context, InvalidInput, RunFailed, ToolCall, Usage, tool
from perdure.harnesses import ClaudeCode, Codex, Harness, Pi, Response
from perdure.workspaces import Local, Virtual
from support import eventually, ledger
from support.harnesses import calling
from support.server import free_port


class Obedient(Harness):
    """Its model makes the calls that the prompt lists, one turn each, and then reports their results."""

    async def run(self, turn):
        results = []
        for name, arguments in json.loads(turn.prompt):

            async def ask(name=name, arguments=arguments):
                ledger.write("request")
                turn.emit("Calling.")
                return Response("Calling.", [ToolCall("id", name, arguments)], usage=Usage(10, 5))

            (call,) = (await turn.request(ask)).calls
            own = getattr(self, f"own_{call.name}", None)
            results.append((await turn.call(call, own and (lambda own=own: own(turn)))).text)
        turn.state["runs"] = turn.state.get("runs", b"") + b"."
        return {"results": results, "runs": len(turn.state["runs"]), "earlier": len(turn.history)}

    async def own_stamp(self, turn):
        ledger.write("stamp", key=turn.ctx.idempotency_key)
        turn.workspace.write("stamp", "x")
        return "Stamped."


@tool(compensate=lambda: ledger.write("refund"), key=lambda order: order)
def pay(order: str):
    ledger.write("pay")
    return "Paid."


@tool(replay="safe")
async def wait(ctx: Context):
    return await ctx.wait_for("go")


def submit(site, *calls, **options):
    return site.client.submit("h", json.dumps(calls), **options)


def test_its_requests_calls_state_and_files_are_each_made_once(both):
    both.serve(agents=[Obedient("h", tools=[pay, wait], workspace=Virtual(), builtins=True)])
    calls = [("stamp", {}), ("pay", {"order": "7"}), ("wait", {}), ("pay", {}), ("made-up", {}), ("list", {})]
    run = submit(both, *calls, session="s")
    eventually(lambda: [step.status for step in run.info().steps] == ["waiting"] * 2)
    assert [step.kind for step in run.info().steps] == ["harness", "tool"]
    run.signal("go", "Gone.")
    stamped, paid, gone, invalid, unknown, listed = run.result(30)["results"]
    assert (stamped, paid, gone, listed) == ("Stamped.", "Paid.", "Gone.", "stamp\n")
    assert ("not valid" in invalid, "no tool named 'made-up'" in unknown) == (True, True)
    assert [each["key"] for each in ledger.entries("stamp")] == [f"{run.id}:1.r1c1"]
    assert submit(both, calls[1], session="s").result(30) == {"results": ["Paid."], "runs": 2, "earlier": 13}
    assert (ledger.count("request"), ledger.count("pay")) == (7, 1)
    started = [event.tool for event in run.events() if event.type == "step_started"]
    assert started[:4] == [None, "stamp", None, "pay"]


def test_it_is_verified_and_measured_as_any_agent(site):
    site.model(calling([("search", {})], [("book", {"seat": "7A"})]))
    ledger.open_gate()
    site.worker("--metrics-port", port := free_port(), app="planners")
    run = site.client.submit("planner", "Go.")
    run.result(30)
    assert [(each.tool, each.verdict) for each in site.admin.verify(run.id)] == [("book", "unchecked")]

    def counted():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return dict(re.findall(r'perdure_steps_total{.*outcome="done".*tool="(.*)"} (.*)', page.read().decode()))

    eventually(lambda: counted() == {"": "3.0", "search": "1.0", "book": "1.0", "(harness)": "1.0"})


def test_calls_that_end_together_each_store_their_files(site):
    class Parallel(Harness):
        async def run(self, turn):
            async def ask():
                return Response(calls=[ToolCall(name, "touch", {}) for name in "abcd"])

            async def touch(name):
                turn.workspace.write(name, "x")

            await asyncio.gather(
                *(turn.call(call, partial(touch, call.id)) for call in (await turn.request(ask)).calls)
            )
            await turn.ctx.wait_for("never")

    site.serve(agents=[Parallel("h", workspace=Virtual())])
    run = submit(site, session="s")
    assert ("never" in site.reaches(run, "waiting").waits_for, list(site.client.session("s").files())) == (
        True,
        list("abcd"),
    )


def test_a_call_that_the_journal_does_not_match_parks_the_run_and_does_not_spin(site):
    worker = site.serve(agents=[Obedient("h", tools=[wait])])
    run = submit(site, ("wait", {}))
    site.reaches(run, "waiting")
    worker.close()
    site.raw.hset(site.key("inner", f"{run.id}:1"), "1.r1c1", '{"digest": "another"}')
    run.signal("go")
    site.serve(agents=[Obedient("h", tools=[wait])])
    assert "does not match its journal" in site.reaches(run, "parked").waits_for


def test_a_budget_stops_it_and_its_effects_are_undone(site):
    site.serve(agents=[Obedient("h", tools=[pay], budget=Budget(tokens=20))])
    run = submit(site, *(("pay", {"order": order}) for order in "123"), session="s")
    with pytest.raises(RunFailed, match="30 of 20 tokens"):
        run.result(30)
    assert (ledger.count("pay"), ledger.count("refund")) == (1, 1)
    assert "undone" in site.client.session("s").messages()[2].content


def test_max_turns_fails_it_and_cancelling_withdraws_its_waiting_call(site):
    site.serve(agents=[Obedient("h", tools=[wait], max_turns=1)])
    with pytest.raises(RunFailed, match="max_turns=1"):
        submit(site, ("a", {}), ("b", {})).result(30)
    run = submit(site, ("wait", {}))
    site.reaches(run, "waiting")
    run.cancel()
    assert site.reaches(run, "cancelled").steps == ()


def test_an_input_that_would_steer_it_waits_for_its_own_turn(site):
    site.serve(agents=[Obedient("h", tools=[wait])])
    first = submit(site, ("wait", {}), session="s")
    site.reaches(first, "waiting")
    second = submit(site, session="s", busy="steer")
    first.signal("go")
    assert (second.result(30)["runs"], second.info().joined_id) == (2, None)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: ClaudeCode("c", workspace=Virtual()), "needs real files"),
        (lambda: ClaudeCode("c", "openai:gpt"), "takes 'anthropic:NAME'"),
        (lambda: Pi("c"), "'openai-chat:NAME'"),
        (lambda: Codex("c", home={"../x": ""}), "not a plain relative path"),
        (lambda: Codex("c", workspace=Local("."), program="/nowhere")._check(), "npm install --global @openai/codex"),
        (lambda: Codex("c", workspace=Local("."), program="/bin/true")._check(), "Set OPENAI_API_KEY"),
        (lambda: Obedient("h", tools=[pay], replay={"pay": "safe"}), "@tool"),
    ],
)
def test_a_bad_declaration_names_its_fix(make, said):
    with pytest.raises(InvalidInput, match=said):
        make()


def asking(turn, question, *calls, pause=0):
    async def ask():
        await asyncio.sleep(pause)
        ledger.write(question)
        return Response(f"about {question}", [ToolCall(name, name, {}) for name in calls])

    return turn.request(ask)


def test_a_request_inside_a_call_does_not_take_the_place_of_a_later_one(both):
    class Nesting(Harness):
        async def run(self, turn):
            async def summarise():
                return (await asking(turn, "inner")).text

            (call,) = (await asking(turn, "first", "summarise")).calls
            inner = (await turn.call(call, summarise)).text
            await turn.ctx.wait_for("go")
            return [inner, (await asking(turn, "second")).text]

    both.serve(agents=[Nesting("h")])
    both.reaches(run := submit(both), "waiting")
    run.signal("go")
    assert (run.result(30), ledger.order()) == (["about inner", "about second"], ["first", "inner", "second"])


def test_requests_of_parallel_branches_keep_their_responses(site):
    class Branching(Harness):
        async def run(self, turn):
            async def branch(name, pause):
                return [(await asking(turn, f"{name} {number}", pause=pause)).text for number in (1, 2)]

            before = await asyncio.gather(branch("slow", 0.05), branch("fast", 0))
            await turn.ctx.wait_for("go")
            return before

    site.serve(agents=[Branching("h")])
    site.reaches(run := submit(site), "waiting")
    run.signal("go")
    assert run.result(30) == [[f"about {name} {number}" for number in (1, 2)] for name in ("slow", "fast")]
    assert ledger.count() == 4


def test_an_approver_can_edit_a_call_of_perdures_tools_and_not_one_of_its_own(site):
    @tool(approval=True)
    def ship(order: str):
        return f"Shipped {order}."

    site.serve(agents=[Obedient("own", tools=[ship], approve=["stamp"], workspace=Virtual())])
    run = site.client.submit("own", json.dumps([["ship", {"order": "7"}], ["stamp", {}]]))
    (request,) = eventually(site.client.approvals)
    eventually(lambda: run.info().waits_for.startswith(f"approval of the call of {request.tool}"))
    site.client.approve(request.id, arguments={"order": "8"})
    (own,) = eventually(site.client.approvals)
    with pytest.raises(InvalidInput, match="makes this call itself"):
        site.client.approve(own.id, arguments={"colour": "red"})
    site.client.approve(own.id)
    assert re.fullmatch(r'\[Before approving.*{"order":"8"}\]\nShipped 8.', run.result(40)["results"][0])
