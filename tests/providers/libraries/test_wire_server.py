"""The test server's formats, as each real library reads them."""

import asyncio

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from support.wires import WIRES, Answer, Tokens, WireServer
from support.wires.judging import read


@pytest.mark.parametrize("wire", WIRES)
def test_the_library_reads_what_was_scripted(wire):
    calls = [("add", {"a": 1}), ("add", {"a": 2})]
    with WireServer(wire, [Answer("Adding.", calls, "Hm, a sum.", tokens=Tokens(100, 20, cached=60))]) as server:
        response = asyncio.run(read(server.model()))
    assert (response.text, response.thinking) == ("Adding.", "Hm, a sum.")
    assert [(call.tool_name, call.args_as_dict()) for call in response.tool_calls] == calls
    assert (response.usage.input_tokens, response.usage.output_tokens, response.usage.cache_read_tokens) == (
        100,
        20,
        60,
    )
    assert response.finish_reason in ("stop", "tool_call")
    assert [b"Hello" in request.raw for request in server.requests] == [True]


@pytest.mark.parametrize("wire", WIRES)
def test_a_validators_problem_is_the_providers_400(wire):
    with WireServer(wire, validator=lambda body: "roles must alternate") as server:
        with pytest.raises(ModelHTTPError, match="roles must alternate") as raised:
            asyncio.run(read(server.model()))
        assert raised.value.status_code == 400 and server.problems == ["roles must alternate"]
