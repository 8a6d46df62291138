"""Deltas reach a reader twice: on the session's channel, and later from the store."""

import asyncio
import json
import random
import string

import pytest
from pydantic_ai.models.function import FunctionModel

from perdure import Agent, Context
from perdure.consumers.execution import output
from perdure.state.common import codec
from perdure.state.model.deltas import Shown
from perdure.state.model.events import StoredEntry
from perdure.state.queries.live import LivePage, Position, Stream
from support import eventually, ledger

RUN, SESSION = "run_" + "0" * 20, "5" * 32
NAME = f"{RUN}:1@1-0"


def talker(site):
    """It says numbers until the gate opens."""

    async def stream(messages, info):
        for number in range(100_000):
            if ledger.is_open():
                return
            yield f"{number} "
            await asyncio.sleep(0.005)

    site.serve(agents=[Agent("a", FunctionModel(stream_function=stream))])
    return site.client.submit("a", "go", session="s")


def calls(site, command):
    return site.raw.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def stored_batches(site):
    return sum(map(site.raw.llen, site.raw.keys(site.key("deltas", "*"))))


def test_a_late_reader_gets_the_whole_text_once_and_then_follows_without_reading_back(site):
    run = talker(site)
    eventually(lambda: stored_batches(site) >= 2)
    events, texts = run.events(timeout=30), []
    while calls(site, "lrange") + 20 > len(texts):
        if (event := next(events)).type == "text":
            texts.append(event)
            assert len(texts) < 500
    ledger.open_gate()
    rest = list(run.events(after=texts[-1].cursor, follow=False))
    texts += [event for event in events if event.type == "text"]
    assert "".join(event.text for event in texts) == run.result(30)
    assert all(event.type != "reset" or "trimmed" in event.reason for event in rest)


def test_a_stream_that_nobody_reads_is_only_stored(site):
    run = talker(site)
    eventually(lambda: stored_batches(site) >= 2)
    published, batches = calls(site, "publish"), stored_batches(site)
    eventually(lambda: stored_batches(site) > batches)
    assert calls(site, "publish") - published <= stored_batches(site) - batches + 1
    ledger.open_gate()
    run.result(30)


def test_a_tools_output_is_stored_as_it_comes_since_no_marker_has_it(site, monkeypatch):
    async def chatty(ctx: Context):
        for line in range(4):
            ctx.output(f"{line}\n")
            await ledger.await_gate(line)

    monkeypatch.setattr(output, "_SECOND_STORE_SECONDS", 3600)
    site.serve(tasks=[chatty])
    run = site.client.enqueue("chatty")
    for line in range(3):
        eventually(lambda line=line: stored_batches(site) == line + 1)
        ledger.open_gate(line)
    eventually(lambda: stored_batches(site) == 4)
    assert "".join(e.text for e in run.events(follow=False) if e.type == "output") == "0\n1\n2\n3\n"
    ledger.open_gate(3)
    run.result(30)


def test_a_reader_that_follows_gets_a_tools_last_words(site):
    async def chatty(ctx: Context):
        await ledger.await_gate("subscribed")
        ctx.output("first ")
        await ledger.await_gate()
        ctx.output("last")

    site.serve(tasks=[chatty])
    said = []
    for event in site.client.enqueue("chatty").events(timeout=30):
        if event.type == "accepted":
            eventually(lambda: site.raw.pubsub_channels(site.key("live", "*")))
            ledger.open_gate("subscribed")
        elif event.type == "output":
            said.append(event.text)
            ledger.open_gate()
    assert said == ["first ", "last"]


@pytest.mark.parametrize("seed", range(200))
def test_a_reader_sees_each_character_once_whatever_it_misses_and_wherever_it_reconnects(seed):
    chance, position = random.Random(seed), Position(SESSION)
    said, unstored, stored, inbox, seen = [], [], [], [], []

    def read():
        first = json.loads(position.read().arguments[0])["seen"].get(NAME, 0)
        return position.advance(LivePage([], [Stream(NAME, stored[first:])] if stored else [], False))

    def store():
        stored.extend(codec.encode_inline([each]) for each in unstored)
        unstored.clear()
        inbox.append(codec.encode_inline(Shown(NAME, sum(len(text) for _, text in said))))

    for _ in range(100):
        match chance.choice(["say", "say", "say", "store", "hear", "hear", "read", "lose", "reconnect"]):
            case "say":
                kind = chance.choice(["text", "text", "thinking"])
                text = "".join(chance.choices(string.ascii_letters, k=chance.randint(1, 4)))
                inbox.append(codec.encode_inline(Shown(NAME, sum(len(text) for _, text in said), kind, text)))
                said.append((kind, text))
                unstored.append((kind, unstored.pop()[1] + text if unstored and unstored[-1][0] == kind else text))
            case "store":
                store()
            case "hear":
                heard, must_read = position.hear(inbox)
                seen += [*heard, *(read() if must_read else ())]
                inbox.clear()
            case "read":
                seen += read()
            case "lose":
                del inbox[: chance.randint(0, len(inbox))]
            case "reconnect" if seen:
                del seen[chance.randint(max(len(seen) - 3, 1), len(seen)) :]
                (position := Position(SESSION)).move_to(seen[-1].cursor)
    store()
    heard, must_read = position.hear(inbox)
    seen += [*heard, *(read() if must_read else ())]
    assert [(e.type, char) for e in seen for char in e.text] == [(kind, char) for kind, text in said for char in text]


def test_what_an_attempt_shows_after_its_end_is_ignored():
    position, first = Position(SESSION), codec.encode_inline([("text", "one")])
    assert [event.text for event in position.advance(LivePage([], [Stream(NAME, [first])], False))] == ["one"]
    aborted = b'{"v":1,"type":"aborted","step":"1","attempt":1,"cause":"lost"}'
    page = LivePage([StoredEntry(b"2-0", RUN.encode(), aborted, b"", b"")], [], False)
    assert [event.type for event in position.advance(page)] == ["reset"]
    assert position.hear([codec.encode_inline(Shown(NAME, offset, "text", "two")) for offset in (0, 3)]) == ([], False)


@pytest.mark.parametrize("message", [b"", b"\xff", b"7", b"[1,2,3,4]", b'["a",0,"colour","red"]', b"!0000000012345"])
def test_a_message_that_cannot_be_read_sends_the_reader_to_the_store(message):
    assert Position(SESSION).hear([message]) == ([], True)
