"""Hooks, and settings that are functions of the context."""

import json

import pytest
from pydantic_ai.messages import ModelRequest, TextPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from apps import effects, tasks
from perdure import Agent, Hooks, Notice, Retry, RunFailed, ToolError
from perdure.testing import Fault, Reply
from support import eventually, ledger

MODEL = "openai-chat:scripted"


def wiring(request):
    return request.results[0] if request.results else Reply(calls=[("wire", {"cents": 500})])


def test_hooks_go_around_every_step_and_the_end(both):
    ends = []

    def before_model(ctx, messages):
        ledger.write("before_model")
        messages[0].parts[0].content += " please"
        return [ModelRequest.user_text_prompt("not stored"), *messages]

    async def after_model(ctx, response):
        ledger.write("after_model")
        if response.text:
            response.parts = [TextPart(response.text.upper())]

    def on_end(notice: Notice):
        ends.append((notice.event, notice.status, notice.result))

    hooks = Hooks(
        before_model, after_model, lambda ctx, name, arguments: ledger.write(f"before {name}"),
        lambda ctx, name, arguments, result: f"{result}, checked", on_end,
    )  # fmt: skip
    model = both.model(lambda request: request.results[0] if request.results else Reply(calls=[("note", {})]))
    both.serve(agents=[Agent("a", MODEL, tools=[tasks.note], hooks=hooks)])
    assert both.client.submit("a", "go", session="s").result(30) == "NOTE 1, CHECKED"
    assert ledger.order() == ["before_model", "after_model", "before note", "note", "before_model", "after_model"]
    assert [message["content"] for message in model.requests[1].body["messages"][:2]] == ["not stored", "go please"]
    assert both.client.session("s").messages()[0].content == "go"
    assert eventually(lambda: ends) == [("finished", "done", "NOTE 1, CHECKED")]


def test_no_hook_can_change_arguments_after_their_approval(both):
    caps = [100]
    both.model(wiring)
    hooks = Hooks(before_tool=lambda ctx, name, arguments: {"cents": min(arguments["cents"], caps[0])})
    both.serve(agents=[Agent("a", MODEL, tools=[effects.wire], hooks=hooks)])
    run = both.client.submit("a", "pay")
    (first,) = eventually(both.client.approvals)
    caps[0] = 200
    both.client.approve(first.id)
    (second,) = eventually(both.client.approvals)
    assert (first.arguments, second.arguments, ledger.count()) == ({"cents": 100}, {"cents": 200}, 0)
    both.client.approve(second.id)
    assert run.result(30) == "sent 200"
    assert [check.arguments for check in both.admin.verify(run.id)] == [{"cents": 200}]


def refuse(*_):
    raise ToolError("not allowed")


@pytest.mark.parametrize(
    ("hooks", "told", "calls"),
    [
        (Hooks(before_tool=refuse), "not allowed", 0),
        (Hooks(before_tool=lambda *_: {"gate": 7}), "not valid", 0),
        (Hooks(after_tool=lambda *_: 1 / 0), "was made, but its result is withheld", 1),
    ],
)
def test_a_tools_hook_that_fails_never_repeats_the_call(memory, hooks, told, calls):
    memory.model(lambda request: request.results[0] if request.results else Reply(calls=[("pay", {})]))
    memory.serve(agents=[Agent("a", MODEL, tools=[tasks.pay], hooks=hooks)])
    assert told in memory.client.submit("a", "pay").result(30)
    assert ledger.count("pay") == calls


def test_credentials_instructions_and_tools_are_looked_up_for_each_attempt_and_never_stored(site, caplog):
    model = site.model(wiring)
    model.inject(Fault.status(503, "no capacity for dummy-of-ann"))

    def customers_model(ctx):
        ledger.write("looked up")
        provider = OpenAIProvider(base_url=f"{model.url}/v1", api_key=f"dummy-of-{ctx.principal}")
        return OpenAIChatModel("scripted", provider=provider)

    agent = Agent(
        "a", customers_model, instructions=lambda ctx: f"Serve {ctx.principal} on {ctx.doc('account')['plan']}.",
        tools=[tasks.note, effects.wire], choose_tools=lambda ctx: ctx.metadata["tools"], retry=Retry(delay=0),
    )  # fmt: skip
    site.serve(agents=[agent])
    site.client.session("s").update_doc("account", {"plan": "free"}, revision=0)
    run = site.client.submit("a", "pay", session="s", principal="ann", metadata={"tools": ["note"]})
    assert "no tool named 'wire'" in run.result(30)
    body = model.requests[0].body
    assert (body["messages"][0]["content"], len(body["tools"]), ledger.count("looked up")) == (
        "Serve ann on free.",
        1,
        3,
    )
    stored = b"".join(path.read_bytes() for path in site.server.folder.rglob("*.aof"))
    assert b"no capacity for ***" in stored and b"dummy-of" not in stored and "dummy-of" not in caplog.text
    with pytest.raises(RunFailed, match="not in tools="):
        site.client.submit("a", "pay", session="s", metadata={"tools": ["rm"]}).result(30)
    assert "Serve" not in json.dumps([entry.data for entry in site.events(run)])
