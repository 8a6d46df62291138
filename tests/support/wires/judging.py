"""What an agent's model step makes of a response, without Redis, so that thousands can be tried."""

import asyncio
from typing import NamedTuple

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import ModelRequestParameters

from perdure import Agent
from perdure.consumers.llm import model_errors
from perdure.consumers.llm.clients import access
from perdure.consumers.llm.model_request import ModelClient
from perdure.consumers.llm.models import AgentModel
from support.wires.script import Stream


async def read(model, **settings):
    """With pydantic-ai alone."""
    async with model_request_stream(model, [ModelRequest.user_text_prompt("Hello")], model_settings=settings) as stream:
        async for _ in stream:
            pass
        return stream.get()


class Judged(NamedTuple):
    kind: str
    """A `judgement.Ending` if the response was kept, and otherwise a `model_errors.Trouble`."""
    text: str = ""
    calls: tuple = ()
    error: Exception | None = None


class Judge:
    def __init__(self, server, model=None, **options):
        self.server, self._agent = server, Agent("a", model or server.model(), **options)
        self._model = AgentModel(self._agent, self._agent.model, {})

    async def of(self, entry):
        self.server.play([entry])
        before = len(self.server.requests)
        async with asyncio.timeout(self._agent.timeout) as deadline:
            client = ModelClient(self._agent, self._model, deadline)
            try:
                prompt = [ModelRequest.user_text_prompt("Hello")]
                response = await client.request(prompt, ModelRequestParameters(), lambda *_: None)
            except Exception as error:
                judged = Judged(model_errors.trouble_of(error, self._agent.retry), error=error)
            else:
                text = "".join(part.content for part in response.parts if part.part_kind == "text")
                calls = tuple((call.tool_name, call.args_as_dict()) for call in response.tool_calls)
                judged = Judged(client.ending, text, calls)
        # After a short timeout, the server may not have read the request yet.
        assert deadline.expired() or len(self.server.requests) == before + 1, f"not one request: {judged}"
        return judged

    async def check_cut(self, events, last_needed, whole, **delivery):
        """A stream cut before its finish reason is retried. One cut later is retried, or has lost nothing."""
        judged = await self.of(Stream(events, **delivery))
        is_early = delivery["cut"] <= last_needed
        assert judged.kind == "passing" or (not is_early and judged[:3] == whole[:3]), (delivery, judged)
        return judged.kind


def noting_timeouts(model):
    """A function that gives the read timeout of each response's body so far. Not for boto."""
    requests = []

    async def note(response):
        requests.append(response.request)

    access.http_client_of(model.client).event_hooks["response"].append(note)
    return lambda: [request.extensions["timeout"]["read"] for request in requests]
