import asyncio
import json
import os
import signal

import pytest
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from apps import effects, tasks
from perdure import Agent, AsyncClient, InvalidInput, Retry, WaitTimeout
from perdure.testing import Fault, Reply
from support import eventually, ledger

MODEL = "openai-chat:scripted"


def shown(events, kind="text"):
    """What a page that follows the rules would show."""
    text = {}
    for event in events:
        if event.type == "reset":
            text.pop(event.step, None)
        elif event.type == kind:
            text[event.step] = text.get(event.step, "") + event.text
    return text


def until(events, kind):
    seen = []
    for event in events:
        seen.append(event)
        if event.type == kind:
            return seen


def test_a_run_gives_typed_events_as_they_happen(both):
    both.model(
        [Reply("Let me see.", thinking="Hmm.", calls=[("pay", {"gate": "go"}), ("wire", {"cents": 1})]), "Done."]
    )
    both.serve(agents=[Agent("a", MODEL, tools=[tasks.pay, effects.wire])])
    run, seen = both.client.submit("a", "pay"), []
    for event in run.events(timeout=30):
        seen.append(event)
        if event.type == "approval_requested":
            both.client.approve(event.id, by="ann")
        elif event.type == "output":
            ledger.open_gate()
    assert shown(seen) == {"1": "Let me see.", "2": "Done."}
    assert (shown(seen, "thinking"), shown(seen, "output")) == ({"1": "Hmm."}, {"1.1": "contacting the bank"})
    assert (seen[0].type, seen[0].input, seen[-1].type, seen[-1].status) == ("accepted", "pay", "ended", "done")
    assert [event.by for event in seen if event.type == "approval_decided"] == ["ann"]
    assert {event.result for event in seen if event.type == "tool_finished"} == {"receipt", "sent 1"}
    assert list(run.events(after=seen[-1].cursor)) == []


def test_a_reader_that_reconnects_after_any_event_misses_nothing_and_sees_nothing_twice(site):
    async def stream(messages, info):
        """Each attempt pauses halfway until the reader has seen that. The first then breaks."""
        ledger.write("request")
        number = ledger.count("request")
        first, second = ("Four fi", "ve six.") if number == 3 else ("One tw", "o three.")
        yield first
        await ledger.await_gate(str(number))
        if number == 1:
            raise ConnectionError
        yield second
        if number == 2:
            yield {0: DeltaToolCall("note", "{}")}

    site.serve(agents=[Agent("a", FunctionModel(stream_function=stream), tools=[tasks.note], retry=Retry(delay=0.01))])
    run, seen = site.client.submit("a", "go"), []
    for event in run.events(timeout=30):
        seen.append(event)
        if event.type == "text" and not event.text.endswith("."):
            ledger.open_gate(str(ledger.count("request")))

    def journaled(events):
        deltas = ("text", "thinking", "output")
        return [(e.type, e.step) for e in events if e.type not in deltas and "trimmed" not in getattr(e, "reason", "")]

    assert len(journaled(seen)) == len(site.events(run))
    assert [event.text for event in seen if event.type == "text"][-2:] == ["Four fi", "ve six."]
    for index, event in enumerate(seen):
        whole = [*seen[: index + 1], *run.events(after=event.cursor)]
        assert (journaled(whole), shown(whole)) == (journaled(seen), {"1": "One two three.", "2": "Four five six."})
    mid_stream = next(event for event in seen if event.type == "text" and event.step == "2")
    assert next(run.events(after=mid_stream.cursor)).type == "reset"
    assert site.raw.keys(site.key("deltas", "*")) == site.raw.keys(site.key("streaming", "*")) == []


def test_a_kill_mid_stream_gives_a_reset_and_then_exactly_one_answer(site):
    site.model(["The whole answer."]).inject(Fault.stall())
    doomed = site.worker("--lease", 1, app="agents")
    run = site.client.submit("chat", "go")
    before = until(run.events(timeout=30), "text")
    doomed.kill()
    site.worker(app="agents")
    after = list(run.events(after=before[-1].cursor, timeout=30))
    assert after[0].type == "reset" and "silent" in after[0].reason
    assert shown(before + after) == {"1": "The whole answer."}
    assert [event.text for event in after if event.type == "model_replied"] == ["The whole answer."]


def test_a_reader_outlasts_a_restart_of_redis(site):
    site.worker()
    run = site.client.enqueue("note", {"gate": "go"})
    events = run.events(timeout=30)
    until(events, "step_started")
    site.server.restart()
    ledger.open_gate()
    assert [event.type for event in events] == ["tool_finished", "ended"]


def test_a_thousand_readers_share_two_connections(site):
    async def main():
        async with AsyncClient(site.url) as client:
            runs = [await client.enqueue("note") for _ in range(100)]

            async def read(run):
                return [event.type async for event in run.events(timeout=60)]

            readers = asyncio.gather(*(read(run) for run in runs for _ in range(10)))
            await asyncio.to_thread(eventually, lambda: len(site.raw.pubsub_channels()) == 100)
            assert len(site.raw.client_list()) == 3  # with the test's own
            site.serve(tasks=[tasks.note])
            assert await readers == [["accepted", "step_started", "tool_finished", "ended"]] * 1000

    asyncio.run(main())


def test_a_session_gives_all_its_runs_and_refuses_another_sessions_cursor(both):
    both.serve(tasks=[tasks.note])
    runs = [both.client.enqueue("note", session=session) for session in ("s", "s", "other")]
    assert [run.result(30) for run in runs] == ["note 1"] * 3
    session = both.client.session("s")
    seen = list(session.events(follow=False))
    assert [event.run_id for event in seen if event.type == "ended"] == [run.id for run in runs[:2]]
    with pytest.raises(WaitTimeout):
        next(session.events(after=seen[-1].cursor, timeout=0.01))
    for cursor in ("", "junk", 7, next(runs[2].events()).cursor):
        with pytest.raises(InvalidInput, match="not a cursor"):
            next(session.events(after=cursor))


def test_tail(site):
    site.model([Reply(calls=[("pay", {"gate": "go"})]), "Paid.\x1b[2J"])
    site.worker(app="agents")
    run = site.client.submit("chat", "pay", session="s")
    following, session = site.start("tail", run.id), site.start("tail", "s", "--session", "--json")
    eventually(lambda: "contacting the bank" in following.out)
    ledger.open_gate()
    assert following.wait().code == 0
    assert "Paid.\\x1b[2J\n" in following.out and following.out.endswith("[ended] done\n")
    eventually(lambda: '"ended"' in session.out)
    os.kill(session.pid, signal.SIGINT)
    assert "Traceback" not in session.wait().err
    assert json.loads(session.out.splitlines()[0])["input"] == "pay"
