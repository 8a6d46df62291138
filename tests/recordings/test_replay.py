"""Providers' real responses, through their real libraries: whole, and cut at every event."""

import asyncio
import os
import random
from collections import Counter
from urllib.parse import unquote

import openai
import pytest
from recordings.reading import WHOLE

from support.wires import HttpError, Stream, WireServer, clients
from support.wires.judging import Judge

# Empty for every cut. Otherwise how many of each stream are tried besides those at its ends.
SAMPLE = os.environ.get("CUTS")
pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")
ENDS = 3


def model_for(recording, server):
    name = recording.model or unquote(recording.path).split("/model")[1].split("/")[1].removesuffix(
        ":streamGenerateContent"
    )
    if recording.wire != "openai-chat" or recording.host not in ("openrouter.ai", "api.deepseek.com"):
        return server.model(name)
    from pydantic_ai.models import deepseek, openrouter
    from pydantic_ai.providers.deepseek import DeepSeekProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=clients.KEY)
    if recording.host == "openrouter.ai":
        return openrouter.OpenRouterModel(name, provider=OpenRouterProvider(openai_client=client))
    return deepseek.DeepSeekChatModel(name, provider=DeepSeekProvider(openai_client=client))


async def check_error(recording, judge):
    headers = {"content-type": recording.content_type}
    judged = await judge.of(HttpError(recording.status, headers=headers, body=recording.body))
    is_garbled = b"tool_use_failed" in recording.body
    assert judged.kind == ("passing" if recording.status == 429 else "unusable" if is_garbled else "rejected"), judged
    assert judged.error.status_code == recording.status
    return Counter(errors=1)


async def check_stream(recording, judge):
    events, said = recording.events, recording.said
    finish = next((index for index, (_, _, reason) in enumerate(said) if reason), len(events))
    reason = said[finish][2] if finish < len(events) else None
    whole = await judge.of(Stream(events))
    if reason in WHOLE:
        assert whole.kind == "whole", whole
        assert whole.text.strip() == "".join(text for text, _, _ in said).strip()
        assert [name for name, _ in whole.calls] == [name for _, names, _ in said for name in names]
    else:
        assert (
            whole.kind
            == {None: "passing", "tool_use_failed": "unusable", "length": "limit", "MAX_TOKENS": "limit"}[reason]
        )

    cuts, counts = range(len(events)), Counter({f"streams {whole.kind}": 1})
    if SAMPLE and len(middle := cuts[ENDS : finish - ENDS]) > int(SAMPLE):
        cuts = sorted({*cuts} - {*middle} | {*random.Random(recording.name).sample(middle, int(SAMPLE))})
    for cut in cuts:
        for delivery in ({}, {"ending": "break"}, {"partial_bytes": len(events[cut]) // 2}):
            counts[f"cuts {await judge.check_cut(events, finish, whole, cut=cut, **delivery)}"] += 1
    return counts


def test_a_recording(recording, record_property):
    check = check_stream if recording.status == 200 else check_error
    with WireServer(recording.wire) as server:
        record_property("counts", dict(asyncio.run(check(recording, Judge(server, model_for(recording, server))))))
