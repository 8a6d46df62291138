"""Files in a result come back as they went, wherever a result is read. tests/providers has the slower cases."""

import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from perdure import Agent, Compaction, Context, File, Hooks, InvalidInput, Message, Notice, tool
from perdure.state.model import attachments
from perdure.state.model.outcomes import Commit
from perdure.testing import Reply, fake_model
from support import eventually, ledger
from support.charts import LOOKALIKE, RESULT, chart, nested, script, shown
from support.pictures import LARGE, SMALL, encoded


class Report(BaseModel):
    title: str
    cover: File


@dataclass
class Slide:
    pictures: tuple[File, ...]


@pytest.mark.parametrize(
    ("value", "back", "text"),
    [
        (SMALL, SMALL, "[File 1: small.png, image/png, 140 bytes]"),
        (("Look:", SMALL), ["Look:", SMALL], "Look:"),
        ([SMALL, "is it"], [SMALL, "is it"], "[File 1: small.png, image/png, 140 bytes]\nis it"),
        (Report(title="t", cover=SMALL), {"title": "t", "cover": SMALL}, '{"title":"t","cover":"[File 1: small.png'),
        (Slide((SMALL,)), {"pictures": [SMALL]}, '{"pictures":["[File 1: small.png'),
        ([LOOKALIKE, SMALL], [LOOKALIKE, SMALL], f'[{{"data":"{encoded(SMALL)}"'),
    ],
)
def test_a_file_is_found_anywhere_in_a_result_and_nothing_else_passes_for_one(value, back, text):
    assert (restored := Commit.of(value).value()) == back
    assert attachments.show(restored).files == (SMALL,)
    assert attachments.show(restored).text.startswith(text)


def test_files_past_the_limits_become_notes_and_the_rest_is_kept():
    many = Commit.of([File(b"x", "text/plain")] * 1001).value()
    assert [type(each) for each in many] == [File] * 1000 + [str]
    most = File(bytes(attachments.MAX_BYTES), "video/mp4")
    said, kept, note = Commit.of(["Two films.", most, File(b"x", "video/mp4", "next.mp4")]).value()
    assert (said, kept == most) == ("Two films.", True)
    for each in (many[-1], note):
        assert each.startswith("[A file is not kept, because a result holds at most 1,000 files or 45 MiB")
    assert "next.mp4" in note


def test_workflows_hooks_compensations_and_notices_get_files(site):
    got = {}

    def undo(result):
        got["compensation"] = result

    def told(notice: Notice):
        got[notice.name] = notice.result

    def after(ctx, name, arguments, result):
        got["hook"] = result
        return ["Only this:", result[1]]

    undoable = tool(lambda: RESULT, name="undoable", compensate=undo)

    @tool(replay="safe")
    async def flow(ctx: Context):
        made = await ctx.step("make", lambda: (ledger.write("step") and None) or RESULT)
        child = await ctx.call("child", undoable, {})
        (item,) = await ctx.map("map", nested, [{}])
        got.setdefault("entries", []).append([made, child, item.value])
        await ctx.wait_for("go")

    hooked = Agent("hooked", fake_model(script), tools=[chart], hooks=Hooks(after_tool=after))
    options = {"agents": [hooked], "tasks": [flow, undoable, nested], "on": {"finished": tool(told)}}
    worker, run = site.serve(**options), site.client.enqueue("flow")
    eventually(lambda: "entries" in got and run.status() == "waiting")
    worker.close()
    site.serve(**options)
    run.signal("go")
    run.result(30)
    assert (got["entries"][-1], len(got["entries"]) > 1, ledger.count("step")) == ([RESULT] * 3, True, 1)

    got.pop("entries")
    undone = site.client.enqueue("flow")
    eventually(lambda: "entries" in got)
    undone.cancel(compensate=True)
    assert site.client.enqueue("nested").result(30) == RESULT
    site.client.submit("hooked", "Draw.", session="s").result(30)
    eventually(lambda: "compensation" in got and "nested" in got)
    assert (got["compensation"], got["nested"], got["hook"]) == (RESULT, RESULT, ["The charts:", SMALL, LARGE])
    assert shown(site, "s") == [("Only this:", (SMALL,))]


def test_the_files_that_a_summary_keeps_are_sent_again_by_another_worker_and_in_a_fork(memory):
    replies = iter(["Noted. " * 3000, Reply(calls=[("chart", {})]), "A summary."])
    model, compaction = (
        memory.model(lambda request: next(replies, "Seen.")),
        Compaction(at_tokens=8000, keep_tokens=4000),
    )
    agents = [Agent("a", "openai-chat:scripted", tools=[chart], compaction=compaction)]
    with memory.serve(agents=agents):
        assert [memory.client.submit("a", each, session="s").result(30) for each in ("Talk.", "Draw.")][1] == "Seen."
    memory.serve(agents=agents)
    for session in (memory.client.session("s").fork().id, "s"):
        memory.client.submit("a", "Again.", session=session).result(30)
        sent = json.dumps(model.requests[-1].body)
        assert [each in sent for each in ("A summary.", "Noted.", encoded(LARGE))] == [True, False, True]


@pytest.mark.parametrize("files", [SMALL, ["text"], [LOOKALIKE]])
def test_an_appended_message_holds_only_files(memory, files):
    with pytest.raises(InvalidInput, match=r"files of message 1 .* a list of Files"):
        memory.client.session("s").append([Message("user", "Look.", files=files)])
