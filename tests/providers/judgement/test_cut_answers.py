"""Whoever gets an answer can tell that it was cut."""

import json

import pytest

from perdure import Agent, Context, Hooks, ItemResult, tool
from perdure.state.common import codec
from support import eventually
from support.wires import Answer, WireServer

CUT = "cut at the model's token limit"


@pytest.fixture
def notices(site):
    @tool(replay="safe")
    async def both(ctx: Context):
        return [item.incomplete for item in await ctx.map("ask", agent, ["at length", "briefly"])]

    def script(request):
        return Answer("Half of", stop="max_tokens") if b"at length" in request.raw else "Whole."

    server, notices = site.stack.enter_context(WireServer("openai-chat", script)), []
    agent = Agent("a", server.model(), hooks=Hooks(on_end=lambda notice: notices.append(notice)))
    site.serve(agents=[agent], tasks=[both])
    return notices


def test_batches_maps_and_notices_say_so(site, notices):
    batch = site.client.submit_many("a", ["at length", "briefly"], batch="b")
    assert {item.index: item.incomplete for item in batch.results(timeout=30)} == {0: "cut", 1: None}
    eventually(lambda: len(notices) == 2)
    assert {notice.result: notice.incomplete for notice in notices} == {"Half of": "cut", "Whole.": None}
    assert site.client.enqueue("both").result(30) == ["cut", None]


def test_an_item_is_journaled_as_the_first_release_did():
    plain = codec.plain_input(ItemResult("run_1", 0, True, "Half of", None, "cut"), "It")
    assert list(plain) == ["run_id", "index", "ok", "value", "error"]


def test_commands_say_so(site, notices, tmp_path):
    waited = site.cli("submit", "a", "at length", "--wait", "--json")
    printed = json.loads(waited.out)
    assert CUT in waited.err and (printed["result"], printed["incomplete"]) == ("Half of", "cut")
    assert CUT in site.cli("tail", printed["id"]).out
    (file := tmp_path / "prompts.jsonl").write_text('{"prompt": "at length"}\n{"prompt": "briefly"}\n')
    batch = site.cli("submit", "a", "--file", str(file), "--wait", "--json")
    assert batch.err.count(CUT) == 1 and [item.get("incomplete") for item in json.loads(batch.out)] == ["cut", None]
