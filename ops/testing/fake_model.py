"""A scripted model inside the worker's process, with no HTTP."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from perdure.ops.testing.script import Fault, Reply, Request, Script, arguments_text
from perdure.state.common.errors import InvalidInput

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage
    from pydantic_ai.models import Model


def fake_model(script: Script) -> "Model":
    """A model for `Agent(model=...)` that follows a script, as `ScriptedModel` does, but has no faults."""
    import perdure.consumers.llm.models  # noqa: F401  (first, because it quietens pydantic-ai)

    # isort: split
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    async def stream(messages: "list[ModelMessage]", _: object) -> AsyncIterator[Any]:
        request = _read(messages)
        answer = script(request) if callable(script) else script[request.turn]
        if isinstance(answer, Fault):
            raise InvalidInput("fake_model cannot fail on request: use ScriptedModel.")
        reply = Reply(answer) if isinstance(answer, str) else answer
        if reply.text or not reply.calls:
            yield reply.text
        if reply.delay:
            await asyncio.sleep(reply.delay)
        for index, (name, arguments) in enumerate(reply.calls):
            yield {index: DeltaToolCall(name, arguments_text(arguments))}

    return FunctionModel(stream_function=stream, model_name="fake")


def _read(messages: "list[ModelMessage]") -> Request:
    prompt, turn, results = "", 0, list[str]()
    for message in messages:
        turn += message.kind == "response"
        for part in message.parts if message.kind == "request" else ():
            if part.part_kind == "user-prompt":
                prompt, turn, results = str(part.content), 0, []
            elif part.part_kind == "tool-return":
                results.append(str(part.content))
    return Request("", {}, time.time(), prompt, turn, tuple(results))
