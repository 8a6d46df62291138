"""Agents whose models are functions in the worker, which note the time."""

import asyncio
import json
import time

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from perdure import Agent, App, tool
from perdure.consumers.llm import model_request

TURNS, WORDS = 1010, 200
_marks = []


@tool(replay="safe")
async def step():
    return "x" * 100


async def loop(messages, info):
    if len(messages) < 2 * TURNS:
        yield {0: DeltaToolCall("step", "{}")}
    else:
        yield json.dumps(_marks)
        _marks.clear()


async def talk(messages, info):
    for _ in range(WORDS):
        await asyncio.sleep(0.02)
        yield f"{time.time()} "


def _timed(request):
    """All that happens outside the model library's call is the engine's own time."""

    async def timed(*args, **options):
        _marks.append(time.perf_counter())
        try:
            return await request(*args, **options)
        finally:
            _marks.append(time.perf_counter())

    return timed


model_request.ModelClient.request = _timed(model_request.ModelClient.request)
looper = Agent("looper", FunctionModel(stream_function=loop), tools=[step], max_turns=2 * TURNS, compaction=False)
app = App([looper, Agent("talker", FunctionModel(stream_function=talk))])
