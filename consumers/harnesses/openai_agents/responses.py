"""One try at a model request: from the library's stream to a `Response` that can be judged and stored."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import openai
from agents import Model, ModelBehaviorError, ModelResponse
from agents import Usage as LibraryUsage
from agents.models import openai_provider
from agents.models._retry_runtime import provider_managed_retries_disabled
from openai.types.responses import Response as ProviderResponse
from pydantic_ai.exceptions import ModelAPIError

from perdure.consumers.harnesses.base import VOUCHED, Response
from perdure.consumers.llm import judgement
from perdure.consumers.llm.clients import access
from perdure.state.model.exchanges import ToolCall, parse_arguments
from perdure.state.model.usage import Usage

_DELTAS = {
    "response.output_text.delta": False,
    "response.refusal.delta": False,
    "response.reasoning_summary_text.delta": True,
    "response.reasoning_text.delta": True,
}
"""Whether each is thinking."""
_CALL_IDS = {"function_call": "call_id", "mcp_approval_request": "id"}


@dataclass
class Reading:
    """What has come so far. A response that is not kept is paid for too."""

    model: str
    emit: Callable[..., None]
    reason: str | None = None
    usage: Any = None
    output: Any = ()
    id: str | None = None
    end_turn: bool | None = None
    is_chat: bool = False

    async def read(self, model: Model, request: dict[str, Any], *, require_finish_reason: bool) -> Response:
        if request["model_settings"].include_usage is None:  # Chat Completions leave it out unless they are asked
            request = request | {"model_settings": replace(request["model_settings"], include_usage=True)}
        try:
            with provider_managed_retries_disabled(True):  # they would sleep in the worker, and be lost with it
                await self._receive(self._tapped(model), request)
        except ModelBehaviorError as error:
            self.usage = self.usage or getattr(error, "_terminal_usage", None)
            if judgement.ending_of(self.reason) == "whole" or not (self.reason or self.is_chat):
                raise
            return self._response()
        except openai.APIError as error:
            if isinstance(error, openai.APIStatusError):
                raise
            raise ModelAPIError(self.model, f"{error.message} {error.code or ''}".strip()) from error
        if self.is_chat and not require_finish_reason and judgement.ending_of(self.reason) is None:
            self.reason = "stop"
        return self._response()

    def tokens(self) -> Usage:
        if (used := self.usage) is None:
            return Usage()
        return Usage(
            used.input_tokens or 0,
            used.output_tokens or 0,
            cache_read_tokens=getattr(used.input_tokens_details, "cached_tokens", 0) or 0,
            cache_write_tokens=getattr(used.input_tokens_details, "cache_write_tokens", 0) or 0,
            reasoning_tokens=getattr(used.output_tokens_details, "reasoning_tokens", 0) or 0,
        )

    async def _receive(self, model: Model, request: dict[str, Any]) -> None:
        try:
            async for event in model.stream_response(**request):
                self._note(event)
        except NotImplementedError:
            whole = await model.get_response(**request)
            self.output, self.usage, self.id, self.reason = whole.output, whole.usage, whole.response_id, "stop"
            self.end_turn = whole.end_turn

    def _note(self, event: Any) -> None:
        if event.type in _DELTAS:
            self.emit(event.delta, thinking=_DELTAS[event.type])
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            final = event.response
            self.output, self.usage, self.id = final.output or (), final.usage, final.id
            self.end_turn = getattr(getattr(event, "_agents_control", None), "end_turn", None)
            if final.error:
                raise ModelAPIError(self.model, f"{final.error.message} {final.error.code}")
            if not self.is_chat:
                self.reason = getattr(final.incomplete_details, "reason", None) or event.type.partition(".")[2]
        elif event.type in ("error", "response.error"):
            raise ModelAPIError(self.model, f"{getattr(event, 'message', '')} {getattr(event, 'code', '')}")

    def _tapped(self, model: Any) -> Any:
        """The library reports a Chat Completions stream as complete however it ended, so its chunks are read too."""
        if not hasattr(model, "_fetch_response"):
            return model
        fetch = (tapped := copy.copy(model))._fetch_response  # noqa: SLF001

        async def fetch_tapped(*args: Any, **kwargs: Any) -> Any:
            fetched = await fetch(*args, **kwargs)
            self.is_chat = isinstance(fetched, tuple)
            return (fetched[0], _Chunks(fetched[1], self)) if self.is_chat else fetched

        vars(tapped)["_fetch_response"] = fetch_tapped
        if (http_client := access.at(model, "_client._client")) and http_client is vars(openai_provider)[
            "_http_client"
        ]:
            vars(tapped)["_client"] = vars(model)["_client"].copy(http_client=_client_of(asyncio.get_running_loop()))
        return tapped

    def _response(self) -> Response:
        items = [
            each.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False) for each in self.output
        ]
        calls = [
            ToolCall(item[_CALL_IDS[item["type"]]], item["name"], parse_arguments(item.get("arguments")))
            for item in items
            if item["type"] in _CALL_IDS
        ]
        text, thinking, used = _words(items, "message"), _words(items, "reasoning"), self.tokens()
        # A hosted tool has acted, so the response is not empty, and is not to be asked for again.
        has_acted = any(item["type"] not in ("message", "reasoning", "mcp_list_tools", *_CALL_IDS) for item in items)
        reason = VOUCHED if has_acted and judgement.ending_of(self.reason) == "whole" else self.reason
        counts = [used.input_tokens, used.output_tokens, used.cache_read_tokens, used.reasoning_tokens]
        data = {"output": items, "id": self.id, "end_turn": self.end_turn, "tokens": counts}
        return Response(text, calls, thinking, used, data, reason)


class _Chunks:
    def __init__(self, stream: Any, reading: Reading) -> None:
        self._stream, self._reading = stream, reading

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            for choice in chunk.choices or ():
                self._reading.reason = choice.finish_reason or self._reading.reason
            yield chunk


@lru_cache(maxsize=8)
def _client_of(_: asyncio.AbstractEventLoop) -> Any:
    """The library has one for the process, which fails in a second worker of that process, as in an app's tests."""
    return openai.DefaultAsyncHttpx2Client()


def _words(items: list[dict[str, Any]], kind: str) -> str:
    parts = (item.get("summary") or item.get("content") or () for item in items if item["type"] == kind)
    return "".join(part.get("text") or part.get("refusal") or "" for each in parts for part in each)


def to_provider(response: Response) -> ProviderResponse:
    """From what was stored, so that a first entry and a later one see the same."""
    output, (given, said, cached, reasoned) = response.data["output"], response.data["tokens"]
    if response.verdict == "empty":  # the library would ask again
        blank = {"type": "output_text", "text": "", "annotations": []}
        output = [{"type": "message", "id": "", "role": "assistant", "status": "completed", "content": [blank]}]
    usage = {
        "input_tokens": given, "output_tokens": said, "total_tokens": given + said,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": reasoned},
    }  # fmt: skip
    return ProviderResponse.model_construct(id=response.data["id"], status="completed", output=output, usage=usage)


def to_library(response: Response) -> ModelResponse:
    whole = to_provider(response)
    return ModelResponse._from_provider_output(  # noqa: SLF001  (it sets apart the items that are no output)
        output=whole.output,
        usage=LibraryUsage(requests=1, **dict(whole.usage or ())),
        response_id=whole.id,
        end_turn=response.data["end_turn"],
    )
