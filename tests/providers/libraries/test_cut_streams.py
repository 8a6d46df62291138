"""A generated stream of each format, cut at every event, is never an answer."""

import asyncio
import random

import pytest

from support.wires import MODEL_NAMES, WIRES, Answer, HttpError, Stream, WireServer, formats
from support.wires.judging import Judge

WORDS = ["one", "two", "naïve", "日本語", "data:", "[DONE]", '"stop"', "\n\n", "{"]
# Only the event that ends a response has this.
FINISHES = {
    "openai-responses": b"event: response.completed",
    "anthropic": b"event: message_delta",
    "google": b'"finishReason"',
    "bedrock": b"messageStop",
}
each_wire = pytest.mark.parametrize("wire", WIRES)


def answers(rng):
    def text():
        return " ".join(["So", *rng.choices(WORDS, k=rng.randint(1, 4)), "end."])

    calls = [("pay", {"note": text(), "cents": rng.randrange(1000)}) for _ in range(2)]
    return [Answer(text(), thinking=text()), Answer(text(), calls)]


@each_wire
def test_a_cut_stream_is_retried(wire):
    async def check(judge, answer):
        events = formats.events(wire, answer, {"model": MODEL_NAMES[wire]}, 1)
        [finish] = [i for i, event in enumerate(events) if FINISHES.get(wire, b'"finish_reason": "') in event]
        whole = await judge.of(Stream(events))
        assert whole[:3] == ("whole", answer.text, tuple(answer.calls))
        for cut, event in enumerate(events):
            inside = rng.randrange(1, len(event) - 4)
            for delivery in ({}, {"ending": "break"}, {"partial_bytes": inside}):
                await judge.check_cut(events, finish, whole, cut=cut, **delivery)

    async def main(judge):
        for answer in answers(rng):
            await check(judge, answer)

    rng = random.Random(wire)
    with WireServer(wire) as server:
        asyncio.run(main(Judge(server)))


@each_wire
def test_an_error_event_ends_a_stream(wire):
    async def main(judge):
        return [await judge.of(Answer("Half of it", cut=cut, error=HttpError(503))) for cut in (0, 2)]

    with WireServer(wire) as server:
        assert [judged.kind for judged in asyncio.run(main(Judge(server)))] == ["passing"] * 2
