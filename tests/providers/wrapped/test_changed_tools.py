"""A harness's run that goes on with other tools than it began with."""

import json
import threading

import pydantic_ai
import pytest

from perdure import Context, tool
from perdure.harnesses import Harness, PydanticAI, Response
from perdure.state.model.exchanges import ToolCall
from perdure.testing import fake_model
from support import eventually, ledger
from support.harnesses import calling

TURNS = [("extra", {"n": 1})], [("extra", {"n": 2})], [("nap", {})]
napping = threading.Event()


@tool(replay="safe")
async def nap(ctx: Context):
    napping.set()
    return await ctx.wait_for("wake")


def extra(n: int) -> str:
    ledger.write("extra")
    return f"did {n}"


def stricter(n: int, reason: str) -> str:
    return extra(n)


def deferring(ctx: pydantic_ai.RunContext, n: int) -> str:
    if not ctx.tool_call_approved:
        raise pydantic_ai.ApprovalRequired
    return extra(n)


class Custom(Harness):
    async def run(self, turn):
        told = []
        for ((name, arguments),) in TURNS:

            async def ask(name=name, arguments=arguments):
                return Response(calls=[ToolCall("id", name, arguments)])

            told.append((await turn.call((await turn.request(ask)).calls[0])).text)
        return json.dumps(told)


def wrapped(function=None, tools=(), requires_approval=False, **options):
    own = [pydantic_ai.Tool(function, name="extra", requires_approval=requires_approval)] if function else []
    agent = pydantic_ai.Agent(fake_model(calling(*TURNS)), tools=own, retries=2)
    return PydanticAI("p", agent, tools=[nap, *tools], **options)


VERSIONS = {
    "none": wrapped,
    "perdure's": lambda: wrapped(tools=[tool(extra)]),
    "own": lambda: wrapped(extra),
    "stricter": lambda: wrapped(stricter),
    "approve=": lambda: wrapped(extra, approve=["extra"]),
    "requires_approval": lambda: wrapped(extra, requires_approval=True),
    "deferring": lambda: wrapped(deferring),
    "custom without": lambda: Custom("p", tools=[nap]),
    "custom with": lambda: Custom("p", tools=[nap, tool(extra)]),
}


def redeployed(site, first, then, decide=None):
    napping.clear()
    with site.serve(agents=[VERSIONS[first]()]):
        run = site.client.submit("p", "Go.")
        for _ in range(2 if decide else 0):
            decide(eventually(site.client.approvals)[0].id, by="ann")
        eventually(napping.is_set)
        site.reaches(run, "waiting")
    site.serve(agents=[VERSIONS[then]()])
    run.signal("wake", "rested")
    return run


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("perdure's", "none"),
        ("custom with", "custom without"),
        *(("own", then) for then in ("none", "stricter", "approve=", "requires_approval")),
    ],
)
def test_a_call_that_was_made_keeps_its_result(site, first, then):
    assert json.loads(redeployed(site, first, then).result(30)) == ["did 1", "did 2", "rested"]
    assert ledger.count() == 2


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("stricter", "own"),
        ("custom without", "custom with"),
        *(("none", then) for then in ("perdure's", "own", "requires_approval")),
    ],
)
def test_a_call_that_was_refused_is_not_made(site, first, then):
    assert json.loads(redeployed(site, first, then).result(30))[-1] == "rested"
    assert ledger.count() == 0


@pytest.mark.parametrize(("first", "then"), [("approve=", "own"), ("requires_approval", "own"), ("approve=", "none")])
def test_a_denial_stands(site, first, then):
    told = redeployed(site, first, then, site.client.deny).result(30)
    assert (told.count("denied by ann"), ledger.count()) == (2, 0)


def test_a_tool_that_is_gone_is_not_offered_again(site, monkeypatch):
    model = site.model(calling(*TURNS))
    monkeypatch.setitem(VERSIONS, "none", lambda: PydanticAI("p", pydantic_ai.Agent("openai-chat:m"), tools=[nap]))
    redeployed(site, "own", "none").result(30)
    assert [[each["function"]["name"] for each in request.body["tools"]] for request in model.requests] == [["nap"]]


def test_it_parks_without_a_tool_that_deferred_its_call(site):
    run = redeployed(site, "deferring", "none", site.client.approve)
    assert "no longer has its tool extra" in site.reaches(run, "parked").waits_for
