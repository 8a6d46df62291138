import base64
import json

import pytest
from providers.mcp_servers.mock import Mock, text
from providers.mcp_servers.shops import CHART, pay, results, serve, submit

from perdure import File
from perdure.consumers.mcp.results import to_value

IMAGE = {"type": "image", "data": CHART, "mimeType": "image/png"}
PNG = File(base64.b64decode(CHART), "image/png")
BLOB = {"type": "resource", "resource": {"uri": "a://b", "blob": "JVBERg==", "mimeType": "application/pdf"}}


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": []}, None),
        ({"content": [], "structuredContent": {"a": 1}}, {"a": 1}),
        (text("One row.") | {"structuredContent": {"a": 1}}, 'One row.\n{"a": 1}'),
        (text('{ "a": 1 }') | {"structuredContent": {"a": 1}}, '{ "a": 1 }'),
        (text("5") | {"structuredContent": {"result": 5}}, "5"),
        (text("5") | {"structuredContent": {"balance": 5}}, '5\n{"balance": 5}'),
        ({"content": [IMAGE], "structuredContent": {"a": 1}}, [PNG, '{"a": 1}']),
        ({"content": [IMAGE], "structuredContent": {"png": CHART}}, [PNG, '{"png": "(attached)"}']),
        ({"content": [IMAGE | {"data": f"data:image/png;base64,{CHART}"}]}, [PNG]),
        ({"content": [IMAGE | {"mimeType": None}]}, [File(PNG.data, "application/octet-stream")]),
        ({"content": [IMAGE | {"data": "?"}]}, "[The server sent image data that is empty or not base64.]"),
        ({"content": [{"type": "audio", "data": "UklGRg", "mimeType": "audio/wav"}]}, [File(b"RIFF", "audio/wav")]),
        (
            {"content": [BLOB]},
            ['Resource {"uri": "a://b", "mimeType": "application/pdf"}:', File(b"%PDF", "application/pdf")],
        ),
        ({"content": [{"type": "hologram", "depth": 3}]}, '{"type": "hologram", "depth": 3}'),
        ({"toolResult": 7}, {"toolResult": 7}),
    ],
    ids=range(15),
)
def test_every_part_has_a_form_and_none_is_said_twice(result, value):
    assert to_value(result, []) == value


@pytest.mark.parametrize("streamed", [False, True])
def test_what_the_sdk_would_refuse_reaches_the_model(site, streamed):
    answers = {
        "unknown block": {"content": [{"type": "hologram"}, {"type": "text", "text": "and more"}]},
        "half an emoji": text("whole \U0001f600, quoted \\ud83d, half \ud83d"),
        "error": {"isError": True, "content": [IMAGE], "structuredContent": {"reason": "declined"}},
    }

    def answer(exchange):
        result = answers[exchange.arguments["order"]]
        exchange.events(exchange.reply(result)) if streamed else exchange.result(result)

    model = serve(site, Mock(site, answer).declared())
    run = submit(site, [pay(order) for order in answers])
    unknown, half, error = results(run)
    assert unknown == '{"type": "hologram"}\nand more'
    assert half == "whole \U0001f600, quoted \\ud83d, half \ufffd"
    assert "declined" in error and CHART in json.dumps(model.requests[-1].body)
    assert {event.step: event.ok for event in run.events() if event.type == "tool_finished"}["1.3"] is False
