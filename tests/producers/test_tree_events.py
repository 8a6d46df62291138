"""run.events(children=True) and ctx.progress."""

import asyncio
from collections import Counter

import pytest
from pydantic_ai.models.function import FunctionModel

from perdure import Agent, Context, InvalidInput, Progress, RunFailed, ToolError, tool
from perdure.events import ProgressReported, Reset, TextDelta
from perdure.testing import Reply, fake_model
from support import eventually, ledger
from support.api import server_sent


@tool(replay="safe")
async def node(ctx: Context, widths: list[int]):
    if widths:
        await ctx.map("children", node, [{"widths": widths[1:]}] * widths[0], concurrency=8)


def plain(events):
    return [(event.run_id, event.type, event.step, event.cursor) for event in events]


def test_every_reader_has_one_order_and_any_cursor_goes_on_from_there(both):
    both.serve(tasks=[node])
    run = both.client.enqueue("node", {"widths": [35, 1]})
    live = list(run.events(children=True, timeout=30))
    assert plain(run.events(children=True)) == plain(live)
    assert Counter(event.type for event in live if event.type in ("accepted", "ended")) == {"accepted": 71, "ended": 71}
    going = {None}
    for event in live:
        if event.type == "accepted":
            assert event.parent_id in going
            going.add(event.run_id)
        assert event.run_id in going
        going -= {event.run_id} if event.type == "ended" else set()
    assert (live[-1].run_id, max(len(event.cursor) for event in live) < 40) == (run.id, True)
    for place in (0, 3, 100, len(live) - 1):
        assert plain(run.events(live[place].cursor, children=True)) == plain(live[place + 1 :])
    with pytest.raises(InvalidInput, match="not a cursor of this tree"):
        next(run.events(next(run.events()).cursor, children=True))


def test_a_subagents_text_is_live_and_appears_once_across_a_reconnection(site):
    async def stream(messages, _):
        yield "Let me "
        await ledger.await_gate()
        yield "think."

    model = fake_model(lambda r: "done" if r.turn else Reply(calls=[("expert", {"prompt": "why"})]))
    site.serve(agents=[Agent("front", model, tools=[Agent("expert", FunctionModel(stream_function=stream))])])
    run = site.client.submit("front", "help")
    first = next(event for event in run.events(children=True, timeout=30) if isinstance(event, TextDelta))
    assert (first.text, first.run_id != run.id) == ("Let me ", True)
    assert [e.text for e in run.events(children=True, follow=False) if isinstance(e, TextDelta)] == ["Let me "]
    text = first.text
    for event in run.events(first.cursor, children=True, timeout=30):
        if event.run_id == first.run_id:
            text = "" if isinstance(event, Reset) else text + getattr(event, "text", "") * isinstance(event, TextDelta)
            ledger.open_gate()
    assert text == "Let me think."


def test_the_children_that_a_retry_resumes_are_followed(both):
    async def flaky():
        if not ledger.is_open():
            raise ToolError("not yet")

    async def t(ctx: Context):
        await ctx.call("flaky", flaky)

    both.serve(tasks=[tool(t, replay="safe"), flaky])
    with pytest.raises(RunFailed):
        (run := both.client.enqueue("t")).result(30)
    cursor = list(run.events(children=True))[-1].cursor
    ledger.open_gate()
    run.retry()
    for after, wanted in ((cursor, ["done"] * 2), (None, ["failed"] * 2 + ["done"] * 2)):
        assert [e.status for e in run.events(after, children=True, timeout=30) if e.type == "ended"] == wanted


def test_progress_is_live_and_does_not_go_back_when_its_tool_is_entered_again(both):
    async def t(ctx: Context):
        ctx.progress(1, 3, "Reading")
        await asyncio.sleep(0.05)
        await ctx.step("read", lambda: ctx.progress(2, 3))
        await ctx.wait_for("go")
        await ledger.await_gate()
        for _ in range(10_000):
            ctx.progress(3, 3, "Done")

    both.serve(tasks=[tool(t, replay="safe")])
    run = both.client.enqueue("t")
    assert both.reaches(run, "waiting").progress == Progress(2, 3, None)
    events = run.events(timeout=30)
    seen = next(event for event in events if isinstance(event, ProgressReported))
    run.signal("go")
    both.reaches(run, "running")
    eventually(lambda: len(both.events(run, "intent")) == 3)
    assert (seen.done, run.info().progress.done) == (2, 2)
    ledger.open_gate()
    assert [(event.done, event.message) for event in events if isinstance(event, ProgressReported)] == [(3, "Done")]
    assert [event.type for event in run.events()][-2:] == ["progress", "ended"]


@pytest.mark.parametrize("arguments", [("half",), (1, float("nan")), (True,), (10**400,)])
def test_progress_takes_numbers(memory, arguments):
    memory.serve(tasks=[tool(lambda ctx: ctx.progress(*arguments), name="t", replay="safe")])
    with pytest.raises(RunFailed, match="pass numbers"):
        memory.client.enqueue("t").result(30)


def test_a_tree_over_sse_and_at_the_command_line(site):
    def child(ctx: Context):
        ctx.progress(1, 2, "Reading\x1b[2J")

    async def t(ctx: Context):
        await ctx.call("child", child)

    site.serve(tasks=[tool(t, replay="safe"), child])
    api, run = site.api(), site.client.enqueue("t")
    path = f"/v1/runs/{run.id}/events?children=true"
    with api.stream("GET", path) as response:
        events = list(server_sent(response))
    assert [each["data"]["run_id"] == run.id for each in events if each["event"] == "ended"] == [False, True]
    assert api.get(path, headers={"Last-Event-ID": events[-1]["id"]}).status_code == 204
    out = site.cli("tail", run.id, "--children").out
    assert (f"[child {site.client.runs(parent=run.id).runs[0].id} progress] 1 of 2: Reading" in out, "\x1b" in out) == (
        True,
        False,
    )
