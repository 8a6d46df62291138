"""The tokens of providers' real responses, against a reading of their counts that uses no library."""

import asyncio
import re

import pytest
from recordings.test_replay import model_for

from perdure.consumers.llm import conversation
from perdure.consumers.llm.pricing import usage_of
from perdure.state.model.usage import context_tokens
from support.wires import Stream, WireServer
from support.wires.judging import read

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")
RAN_ITS_OWN_TOOLS = re.compile(
    rb'"type": ?"(server_tool_use|mcp_tool_use|(web_search|file_search|code_interpreter|mcp)_call)"'
    rb'|"toolUsePromptTokenCount"|"web_search_requests": ?[1-9]'
)


def reported(recording):
    counts = {}
    for data in map(recording.data_of, recording.events):
        for holder in (data, data.get("message"), data.get("response"), data.get("x_groq")):
            found = isinstance(holder, dict) and (holder.get("usage") or holder.get("usageMetadata"))
            counts |= {name: value for name, value in (found or {}).items() if value is not None}
    return counts


def expected(wire, counts):
    """Input, output, read from the cache, written to it, and reasoning."""
    paid = [counts, *(each for each in counts.get("iterations", ()) if each["type"] == "compaction")]

    def n(name, section=None):
        return sum(((each.get(section) or {}) if section else each).get(name) or 0 for each in paid)

    if wire == "anthropic":
        cache = n("cache_read_input_tokens"), n("cache_creation_input_tokens")
        return n("input_tokens") + sum(cache), n("output_tokens"), *cache, n("thinking_tokens", "output_tokens_details")
    if wire == "bedrock":
        cache = n("cacheReadInputTokens"), n("cacheWriteInputTokens")
        return n("inputTokens") + sum(cache), n("outputTokens"), *cache, 0
    if wire == "google":
        given = n("promptTokenCount") + n("toolUsePromptTokenCount")
        return given, n("totalTokenCount") - given, n("cachedContentTokenCount"), 0, n("thoughtsTokenCount")
    given, made = ("input", "output") if wire == "openai-responses" else ("prompt", "completion")
    cache = (n(name, f"{given}_tokens_details") for name in ("cached_tokens", "cache_write_tokens"))
    return n(f"{given}_tokens"), n(f"{made}_tokens"), *cache, n("reasoning_tokens", f"{made}_tokens_details")


@pytest.mark.whole_recordings
def test_its_tokens(recording, record_property):
    with WireServer(recording.wire, [Stream(recording.events)]) as server:
        response = asyncio.run(read(model_for(recording, server)))
    used = usage_of(response, {})
    counted = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    assert (*counted, used.reasoning_tokens) == expected(recording.wire, reported(recording))
    if ran_tools := bool(RAN_ITS_OWN_TOOLS.search(recording.body)):
        assert (context_tokens(conversation.to_data(response)) or 0) < used.total_tokens
    record_property("counts", {"usages": 1, "usages with server tools": int(ran_tools)})
