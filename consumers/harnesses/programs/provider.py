"""The gateway's request to the real provider. The key is added here, so no program or command ever has it."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from perdure.consumers.definitions.prices import Price
from perdure.consumers.llm import models  # noqa: F401  (first, because it quietens pydantic-ai)

# isort: split
import httpx2
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from perdure.consumers.errors import ToolError
from perdure.consumers.harnesses.programs.wires import Json, Reply, Tell, Wire
from perdure.consumers.llm.judgement import StreamBroken
from perdure.consumers.llm.pricing import usage_of
from perdure.state.common import codec
from perdure.state.common.redaction import without_secret
from perdure.state.model.usage import Usage

_PASSED_HEADERS = (
    "anthropic-", "openai-beta", "user-agent", "x-app", "originator", "session_id", "session-id",
    "ai-gateway-protocol-", "ai-language-model-", "x-session-",
)  # fmt: skip
_PAGE_SECONDS = 20.0
_STALL_SECONDS = 180.0
_ERROR_BYTES = 2000


@dataclass
class Provider:
    wire: Wire
    base_url: str
    credentials: Mapping[str, str] = field(repr=False)
    """Headers."""

    async def ask(
        self, client: httpx2.AsyncClient, body: Json, headers: Mapping[str, str], query: str, tell: Tell, reply: Reply
    ) -> None:
        """It fills in `reply`, which so has what came before an error too."""
        sent = {name: value for name, value in headers.items() if name.startswith(_PASSED_HEADERS)}
        room = codec.MAX_RESULT_BYTES
        try:
            async with client.stream(
                "POST",
                self.base_url.rstrip("/") + self.wire.path + (f"?{query}" if query else ""),
                content=json.dumps(self.wire.to_send(body)),
                headers=sent | {"content-type": "application/json", **self.credentials},
                timeout=_STALL_SECONDS,
            ) as response:
                if response.status_code != 200:
                    said = await anext(response.aiter_bytes(_ERROR_BYTES), b"")
                    why = self._without_key(said.decode(errors="replace"))
                    raise ModelHTTPError(
                        response.status_code, str(body.get("model")), why, headers=dict(response.headers)
                    )
                pending = b""
                async for chunk in response.aiter_bytes():
                    if (room := room - len(chunk)) < 0:
                        raise ToolError(f"the model's response is larger than {codec.MAX_RESULT_BYTES >> 20} MiB")
                    *lines, pending = (pending + chunk).split(b"\n")
                    for line in lines:
                        self._take(reply, line, tell)
        except httpx2.TransportError as error:
            raise StreamBroken(
                f"the model could not be reached, or its stream broke ({type(error).__name__})"
            ) from None
        if not reply.complete:
            raise StreamBroken("the model's stream ended before its response did")

    async def page(self, path: str) -> bytes | None:
        """The answer to a GET. None if that fails."""
        with suppress(httpx2.HTTPError):
            # Making a client reads the trusted certificates from the disk.
            async with await asyncio.to_thread(httpx2.AsyncClient, timeout=_PAGE_SECONDS) as client:
                response = await client.get(self.base_url.rstrip("/") + path, headers=self.credentials)
                return response.raise_for_status().content
        return None

    def usage(self, reply: Reply, model: str, prices: Mapping[str, Price]) -> Usage:
        tokens: Any = self.wire.tokens(reply)
        response = ModelResponse([], usage=RequestUsage(**tokens), model_name=model, provider_name=self.wire.provider)
        return usage_of(response, prices)

    def _take(self, reply: Reply, line: bytes, tell: Tell) -> None:
        if not line.startswith(b"data:") or (data := line[5:].strip()) in (b"", b"[DONE]"):
            return
        try:
            event = json.loads(data)
            problem = event.get("error") or (event.get("response") or {}).get("error") or event.get("type") == "error"
            if problem:
                said = self._without_key(json.dumps(event if problem is True else problem)[:_ERROR_BYTES])
                raise ModelAPIError(self.wire.provider, f"the model's stream failed: {said}")
            self.wire.take(reply, event, tell)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise StreamBroken("the model's stream has an event that cannot be read") from None

    def _without_key(self, text: str) -> str:
        for value in self.credentials.values():
            text = without_secret(text, value.removeprefix("Bearer "))
        return text
