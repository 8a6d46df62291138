"""What perdure relies on, or makes up for, in each library.

If one fails after an upgrade, see whether consumers/llm/clients/ and docs/reference/providers.md still fit.
"""

import asyncio
import json

import pytest
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelHTTPError, UnsupportedSettingWarning

from perdure.consumers.llm.clients.traffic import DEFAULT_TIMEOUTS
from support.wires import WIRES, Answer, HttpError, Stream, WireServer, formats, retrying
from support.wires.judging import Judge, noting_timeouts, read

BUSY = HttpError(503, headers={"retry-after-ms": "1"})
NULL = Stream([b"event: message_start\ndata: null\n\n"])
LEAKS = [
    ("openai-chat", NULL, "AttributeError"),
    ("openai-responses", NULL, "AttributeError"),
    ("anthropic", NULL, "AssertionError"),
    ("bedrock", HttpError(502, body=b"[1]"), "AttributeError"),
    ("groq", NULL, "ValidationError"),
    ("mistral", Stream([b"data: \xff\n\n"]), "UnicodeDecodeError"),
]
each_wire = pytest.mark.parametrize("wire", WIRES)


def outcomes(server, entries, model=None, **settings):
    """A response or an error for each."""

    async def main(model):
        found = []
        for entry in entries:
            server.play(entry if isinstance(entry, list) else [entry])
            found += await asyncio.gather(read(model, **settings), return_exceptions=True)
        return found

    return asyncio.run(main(model or server.model()))


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "bedrock"])
def test_a_client_retries_unless_max_retries_is_0(wire):
    with WireServer(wire) as server:
        [retried] = outcomes(server, [[BUSY, "ok"]], retrying.model(wire, server.url))
        [refused] = outcomes(server, [[BUSY, "ok"]], retrying.model(wire, server.url), max_retries=0)
    assert (retried.text, refused.status_code, len(server.requests)) == ("ok", 503, 3)


def test_boto_retries_in_spite_of_max_retries():
    with WireServer("bedrock") as server, pytest.warns(UnsupportedSettingWarning, match="max_retries"):
        [retried] = outcomes(server, [[BUSY, "ok"]], max_retries=0)
    assert (retried.text, len(server.requests)) == ("ok", 2)


@pytest.mark.parametrize(
    ("wire", "by_pydantic_ai", "by_hand"),
    [
        ("openai-chat", 600, 600),
        ("openai-responses", 600, 600),
        ("anthropic", 300, 300),
        ("google", 1200, None),
        ("bedrock", 300, 60),
        ("groq", 600, 60),
        ("mistral", 600, 300),
    ],
)
def test_the_default_read_timeouts(wire, by_pydantic_ai, by_hand):
    async def timeout_of(model):
        if wire == "bedrock":
            return model.client.meta.config.read_timeout
        timeouts = noting_timeouts(model)
        await read(model)
        return timeouts()[0]

    with WireServer(wire) as server:
        seen = [asyncio.run(timeout_of(model)) for model in (server.model(), retrying.model(wire, server.url))]
    assert seen == [by_pydantic_ai, by_hand]
    assert {*seen} <= {*DEFAULT_TIMEOUTS, None}


@pytest.mark.parametrize(
    ("wire", "state", "reason"),
    [
        ("openai-chat", "complete", "stop"),
        ("openai-responses", "incomplete", None),
        ("anthropic", "incomplete", None),
        ("google", "incomplete", None),
        ("bedrock", "complete", None),
        ("groq", "complete", None),
        ("mistral", "incomplete", None),
    ],
)
def test_a_stream_that_closes_early_raises_nothing(wire, state, reason):
    with WireServer(wire) as server:
        [response] = outcomes(server, [Answer("Half of it", cut=2)])
    assert (response.state, response.finish_reason) == (state, reason)
    assert response.provider_url, "without one, it would be taken for a model of the app's own"


@each_wire
@pytest.mark.filterwarnings("ignore:The `max_retries` setting")
def test_the_types_of_errors(wire):
    entries = [
        HttpError(400, headers={"retry-after": "7"}),
        Answer("Half of it", cut=2, ending="break"),
        Answer("Half of it", cut=2, error=HttpError(503)),
        Stream(
            [b"data: {nonsense, for long enough}\n\n" if wire != "anthropic" else b"event: message_start\ndata: {\n\n"]
        ),
    ]
    with WireServer(wire) as server:
        refused, broken, in_stream, unreadable = outcomes(server, entries, max_retries=0)
    assert isinstance(refused, ModelHTTPError) and (refused.status_code, refused.retry_after) == (400, 7)
    assert isinstance(broken, ModelConnectionError)
    assert isinstance(in_stream, ModelAPIError) and isinstance(unreadable, ModelAPIError)


@pytest.mark.parametrize(("wire", "entry", "leaked"), LEAKS)
def test_what_a_library_cannot_read_may_leak_any_error_which_perdure_retries(wire, entry, leaked):
    with WireServer(wire) as server:
        [error] = outcomes(server, [entry])
        judged = asyncio.run(Judge(server).of(entry))
    assert type(error).__name__ == leaked
    assert (judged.kind, isinstance(judged.error, ModelAPIError)) == ("passing", True)


def test_a_finish_reason_without_a_delta_is_dropped():
    events = formats.events("openai-chat", Answer("Half of it", finish="abort"), {"model": "m"}, 1)
    with WireServer("openai-chat") as server:
        [response] = outcomes(server, [Stream([each.replace(b'"delta": {}', b'"delta": null') for each in events])])
    assert (response.finish_reason, response.provider_details.get("finish_reason")) == (None, None)


def test_a_call_that_groq_has_rejected_is_passed_on():
    rejected = {"message": "Bad call", "type": "invalid_request_error", "code": "tool_use_failed"}
    body = json.dumps({"error": rejected | {"failed_generation": '{"name": "pay", "arguments": {}}'}}).encode()
    with WireServer("groq") as server:
        [response] = outcomes(server, [Answer("Half of it", cut=2, error=HttpError(400, body=body))])
    assert [call.tool_name for call in response.tool_calls] == ["pay"]
