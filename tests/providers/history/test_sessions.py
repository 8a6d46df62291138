"""Sessions that a worker serves, with models that misbehave and providers that forgive nothing."""

import base64
import json
import os
import random

import pydantic_ai
import pytest
from histories import FILES, png

from perdure import Agent, Compaction, Context, File, Message, Retry, RunFailed, ToolCall, ToolError, tool
from perdure.harnesses import Harness, PydanticAI, Response
from support import eventually
from support.wires import WIRES, Answer, HttpError, WireServer
from support.wires.prefixes import assert_extends
from support.wires.strict import signature, strict

OPTIONS = {"retry": Retry(20, delay=0)}
DAMAGED = png(5) + b"damaged"
each_kind = pytest.mark.parametrize("wrapped", [False, True], ids=["Agent", "PydanticAI"])


@tool(replay="safe")
def show(which: int) -> list | str:
    if which < 0:
        raise ToolError(" ")
    return ["", FILES[which]] if which < len(FILES) else ""


@tool(replay="safe")
async def wait(ctx: Context) -> None:
    await ctx.wait_for("never")


def agent_of(name, model, wrapped, **options):
    options = OPTIONS | {"tools": [show, wait]} | options
    if wrapped:
        return PydanticAI(name, pydantic_ai.Agent(model, system_prompt="Be brief.", retries=20), **options)
    return Agent(name, model, instructions="Be brief.", **options)


class Plain(Harness):
    """It sends `turn.history` to Chat Completions as it is."""

    async def run(self, turn):
        messages = [*map(self._sent, turn.history), {"role": "user", "content": "And now?"}]
        strict("openai-chat")({"model": "m", "messages": messages})

        async def ask():
            return Response(" ", [ToolCall("", "made up", "{")])

        await turn.call((await turn.request(ask)).calls[0])
        return ""

    def _sent(self, message):
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
            for call in message.tool_calls
        ]
        content = message.content or "[A file.]" * bool(message.files)
        return {"role": message.role, "content": content, "tool_calls": calls, "tool_call_id": message.tool_call_id}


def odd_answer(chance, wire):
    pick = chance.choice
    calls = [("show", {"which": chance.randrange(-2, len(FILES) + 2)}) for _ in range(pick([0, 1, 2]))]
    calls += pick([[], [], [("no such.tool", {})], [("show", {"x": 1} if wire == "google" else '{"which": ')]])
    ending = pick([{}, {}, {}, {"stop": "max_tokens"}, {"finish": "pause_turn"} if wire == "anthropic" else {}])
    thinking = pick([None, "Hm."])
    return Answer(pick(["", " ", "\n\n", "Well, "]), calls, thinking, signature(wire), **ending)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SESSIONS", 1))))
def test_a_session_goes_on_whatever_was_said_and_whoever_is_asked_next(site, seed):
    chance, client = random.Random(seed), site.client
    servers = {wire: site.stack.enter_context(WireServer(wire, validator=strict(wire))) for wire in WIRES}
    agents = {"plain": Plain("plain", tools=[show])}
    for wire, server in servers.items():
        agents[wire] = agent_of(wire, server.model(), False, compaction=Compaction(at_tokens=6000, keep_tokens=2000))
        agents[f"{wire}_wrapped"] = agent_of(f"{wire}_wrapped", server.model(), True)
    site.serve(agents=agents.values())

    session = client.session("s")
    session.append([Message("assistant", " ")])
    for name in [*chance.sample(list(agents), len(agents)), "plain"]:
        wire, is_cut_short = name.partition("_")[0], name != "plain" and chance.random() < 0.3
        if wire in servers:
            last = Answer(calls=[("wait", {})]) if is_cut_short else Answer("Done.")
            script = iter([odd_answer(chance, wire) for _ in range(2)])
            servers[wire].play(
                lambda request, script=script, last=last: (
                    "A summary." if b"Summarise" in request.raw else next(script, last)
                )
            )
        run = client.submit(name, chance.choice(["Go.", ["See:", chance.choice(FILES)]]), session=session.id)
        info = eventually(lambda run=run: (info := run.info()).status not in ("queued", "running") and info)
        assert {wire: each.problems for wire, each in servers.items() if each.problems} == {}, name
        assert info.status in ("done", "waiting") or "token limit" in str(info), info
        if info.status == "waiting" and chance.random() < 0.5:
            session = session.fork()
        run.cancel()
        eventually(lambda run=run: run.info().status in ("done", "failed", "cancelled"))
    assert all(server.requests for server in servers.values())


@each_kind
def test_a_fallback_is_sent_what_it_accepts(site, wrapped):
    said = Answer(" ", [("no such.tool", '{"a": ')], "Hm.", signature("anthropic"))
    first = site.stack.enter_context(WireServer("anthropic", [said, HttpError(503)], strict("anthropic")))
    second = site.stack.enter_context(WireServer("mistral", ["Done."], strict("mistral")))
    if wrapped:
        agent = agent_of("a", pydantic_ai.models.fallback.FallbackModel(first.model(), second.model()), True)
    else:
        agent = agent_of("a", first.model(), False, fallbacks=[second.model()], retry=Retry(2, delay=0))
    site.serve(agents=[agent])
    assert (site.client.submit("a", "go").result(30), first.problems, second.problems) == ("Done.", [], [])
    assert b"no_such_tool" in second.requests[0].raw


@each_kind
def test_a_file_that_the_provider_refuses_is_left_out_from_then_on(site, wrapped):
    def validator(body):
        return "Could not process image" * ("ZGFtYWdlZ" in json.dumps(body))

    script = ["Seen."] * 3 + [HttpError(400, "temperature is too high")]
    server = site.stack.enter_context(WireServer("anthropic", script, validator))
    site.serve(agents=[agent_of("a", server.model(), wrapped)])
    for prompt in (["See:", File(png(2), "image/png")], ["And:", File(DAMAGED, "image/png")], "Well?"):
        assert site.client.submit("a", prompt, session="s").result(30) == "Seen."
    sent = server.requests[-1].raw
    assert (len(server.problems), sent.count(b'"type":"image"'), sent.count(b"the provider refused")) == (1, 1, 1)

    with pytest.raises(RunFailed, match="temperature"):
        site.client.submit("a", "once more", session="s").result(30)
    assert len(server.requests) == 5


@each_kind
@pytest.mark.parametrize(
    ("wire", "error"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("google", "Corrupted thought signature."),
        ("openai-responses", "The encrypted content for item rs_1 could not be verified."),
    ],
)
def test_thinking_that_the_provider_no_longer_verifies_is_left_out_from_then_on(site, wire, error, wrapped):
    def sent(signed, body):
        return any(form in json.dumps(body) for form in (signed, base64.b64encode(signed.encode()).decode()))

    def validator(body):
        return error if sent("another account", body) else strict(wire)(body)

    old = Answer(calls=[("show", {"which": -1})], thinking="Hm.", signature="another account")
    script = [old, Answer("Done.", thinking="So.", signature="this account"), "Again."]
    server = site.stack.enter_context(WireServer(wire, script, validator))
    site.serve(agents=[agent_of("a", server.model(), wrapped)])
    assert [site.client.submit("a", "go", session="s").result(30) for _ in range(2)] == ["Done.", "Again."]
    assert server.problems == [error] and sent("this account", server.requests[-1].body)
    assert_extends(server.requests[-1], server.requests[-2])
