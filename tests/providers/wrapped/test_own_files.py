"""Files from a wrapped agent's own tools, and in the messages that it keeps."""

import pydantic_ai
import pytest
from pydantic_ai import BinaryContent, ImageUrl, ToolReturn
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from perdure import RunFailed
from perdure.consumers.harnesses.pydantic_ai import history
from perdure.harnesses import PydanticAI
from support.pictures import LARGE
from support.wires import Answer, HttpError, WireServer

IMAGE = BinaryContent(LARGE.data, media_type="image/png")
DETAILED = BinaryContent(LARGE.data, media_type="image/png", vendor_metadata={"detail": "low"})


@pytest.mark.parametrize(
    "result",
    [
        ["See:", IMAGE],
        ["See:", LARGE],
        LARGE,
        DETAILED,
        *(ToolReturn("See:", content=[each]) for each in (LARGE, IMAGE)),
    ],
    ids=["BinaryContent", "File", "alone", "with metadata", "ToolReturn", "ToolReturn of its own"],
)
def test_a_tools_image_is_stored_as_a_file_and_sent_as_an_image(site, result):
    provider = site.stack.enter_context(WireServer("anthropic", [Answer(calls=[("own", {})]), HttpError(401), "Ok."]))
    own = pydantic_ai.Tool(lambda: result, name="own")
    site.serve(agents=[PydanticAI("a", pydantic_ai.Agent(provider.model(), tools=[own]))])
    with pytest.raises(RunFailed):
        site.client.submit("a", "First.", session="s").result(30)
    assert site.client.submit("a", "Second.", session="s").result(30) == "Ok."
    assert [request.raw.count(b'"type":"image"') for request in provider.requests] == [0, 1, 1]
    (told,) = (message for message in site.client.session("s").messages() if message.role == "tool")
    assert ([file.data for file in told.files], len(told.content) < 500) == ([LARGE.data], True)


@pytest.mark.parametrize(
    "result",
    [
        {"rows": [1, {"a": None}]},
        {"kind": "binary", "data": 3},
        {"pydantic_ai": 1},
        ["See:", ImageUrl("https://example.com/a.png")],
        ["See:", DETAILED],
    ],
)
def test_the_agent_is_given_what_its_tool_returned(memory, result):
    seen = []

    def model(messages, _):
        seen.append(messages[-1].parts[0].content)
        return ModelResponse([ToolCallPart("own", {}) if len(messages) == 1 else TextPart("Ok.")])

    agent = pydantic_ai.Agent(FunctionModel(model), tools=[pydantic_ai.Tool(lambda: result, name="own")])
    memory.serve(agents=[PydanticAI("a", agent)])
    assert memory.client.submit("a", "Go.").result(30) == "Ok."
    if isinstance(result, list) and result[1] is DETAILED:
        assert (seen[-1][1].data, seen[-1][1].vendor_metadata) == (LARGE.data, {"detail": "low"})
    else:
        assert seen[-1] == result


def test_the_oldest_files_leave_its_messages(site, monkeypatch):
    monkeypatch.setattr(history, "MOST_FILE_BYTES", 2 * len(LARGE.data))
    monkeypatch.setattr(history, "KEPT_FILE_BYTES", len(LARGE.data))
    provider = site.stack.enter_context(WireServer("anthropic", ["Ok."]))
    site.serve(agents=[PydanticAI("a", pydantic_ai.Agent(provider.model()))])
    for _ in range(4):
        site.client.submit("a", ["Look.", LARGE], session="s").result(30)
    assert [request.raw.count(b'"type":"image"') for request in provider.requests] == [1, 2, 3, 2]
    assert sum(len(message.files) for message in site.client.session("s").messages()) == 4
