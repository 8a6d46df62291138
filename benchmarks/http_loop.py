"""The agent loop over HTTP. As a program, it is the same loop with no durability, once for each line that it reads."""

import asyncio
import sys
import time

from noop import RESULT, step
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest, ToolReturnPart
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.tools import ToolDefinition

from perdure import Agent, App

MODEL, RUNS = "openai-chat:scripted", 50

app = App([Agent("looper", MODEL, tools=[step])])


async def plain_run(model):
    messages = [ModelRequest.user_text_prompt("Go.")]
    tools = ModelRequestParameters(function_tools=[ToolDefinition(name="step")])
    while True:
        async with model_request_stream(model, messages, model_request_parameters=tools) as stream:
            async for _ in stream:
                pass
        if not (response := stream.get()).tool_calls:
            return response.text
        results = [ToolReturnPart(call.tool_name, await step(), call.tool_call_id) for call in response.tool_calls]
        messages += [response, ModelRequest(results)]


async def main():
    model = infer_model(MODEL)
    for _ in sys.stdin:
        started = time.perf_counter()
        assert await asyncio.gather(*(plain_run(model) for _ in range(RUNS))) == [RESULT] * RUNS
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
