"""The gateway as fx needs it.

fx offers its model an MCP tool only once the model has selected that, and shows it no image from one. So the gateway
has fx select the stand-in, and itself adds perdure's tools, the instructions and the images to each request.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress

from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.programs.gateway import Gateway, GatewayRequest
from perdure.consumers.harnesses.programs.provider import Provider
from perdure.consumers.harnesses.programs.results import content_for
from perdure.consumers.harnesses.programs.running import SESSION_FOLDER
from perdure.consumers.harnesses.programs.spec import ProgramSpec
from perdure.consumers.harnesses.programs.wire_ai_sdk import (
    CATALOG_PATH,
    MCP_STAND_IN,
    OFF,
    OPENING_CALL,
    PREFIX,
    results_in,
)
from perdure.consumers.harnesses.programs.wire_anthropic import Anthropic
from perdure.consumers.harnesses.programs.wires import Json, text_of
from perdure.consumers.harnesses.turn import Turn
from perdure.state.model.prompts import File

_SELECT = "mcp_select_tool"
_ATTACHED = re.compile(r"\[Attached: ~/(attachments/[\w.-]+)\]")
_NO_VISION = "[Attached images are not shown: the provider does not list this model as one that takes them.]"


class FxGateway(Gateway):
    _no_result = "There is no such tool."  # a name that the model makes up with perdure's prefix ends here

    def __init__(
        self, instructions: str | None, spec: ProgramSpec, turn: Turn, on_request: Callable[[GatewayRequest], None]
    ) -> None:
        super().__init__(spec.wire, (), on_request)
        self._instructions, self._turn = instructions, turn
        self._provider = Provider(spec.wire, spec.address, spec.credentials)
        self._has_opened = False
        self._catalog: bytes | None = None
        self._with_vision: set[str] = set()
        self._model = ""
        self._fitted: dict[str, list[Json]] = {}

    async def _page(self, path: str) -> bytes | None:
        """The catalog tells fx each model's token limits, and its levels of thinking."""
        if path != CATALOG_PATH:
            return None
        if self._catalog is None and (catalog := await self._provider.page(path)) is not None:
            self._catalog = catalog
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                models = json.loads(catalog)["data"]
                self._with_vision = {each["id"] for each in models if "vision" in (each.get("tags") or ())}
        return self._catalog

    async def _receive(self, asked: GatewayRequest) -> None:
        body, offered = asked.body, self._wire.tool_names(asked.body)
        # Only once, so that a copy of fx that a command starts cannot pass for this one.
        if _SELECT in offered and not self._has_opened:
            self._has_opened = True
            call = {"type": "tool-call", "toolCallId": OPENING_CALL, "toolName": _SELECT}
            return asked.reply(b"".join(self._wire.stream([call | {"input": {"name": MCP_STAND_IN}}], {}, 1)))
        if MCP_STAND_IN in offered:
            self._model = str(body["model"])
            body["tools"] = [tool for tool in body["tools"] if tool["name"] not in OFF] + [
                {
                    "type": "function",
                    "name": PREFIX + tool.name,
                    "description": tool.description,
                    "inputSchema": tool.schema,
                }
                for tool in self._turn.tools
            ]
            if self._instructions:
                body["prompt"].insert(1, {"role": "system", "content": self._instructions})
            await self._add_images(body["prompt"])
        self._on_request(asked)

    async def _add_images(self, prompt: list[Json]) -> None:
        for message in prompt:
            if message["role"] == "user":
                message["content"] += await self._images_named(text_of(message["content"]))
        for result in results_in(prompt):
            if result["toolName"] == MCP_STAND_IN:
                result["images"] = await self._images_named(result["output"]["value"])

    async def _images_named(self, text: str) -> list[Json]:
        paths = dict.fromkeys(_ATTACHED.findall(text))
        for path in paths.keys() - self._fitted.keys():
            if data := self._turn.state.get(SESSION_FOLDER + path):
                # Whether it is an image, and of which type, is read from its bytes.
                _, *self._fitted[path] = self._fit(Result("", files=(File(data, "image/png"),)))
        if not (images := [image for path in paths for image in self._fitted.get(path, ())]):
            return []
        await self._page(CATALOG_PATH)
        if self._model not in self._with_vision:
            return [{"type": "text", "text": _NO_VISION}]
        return [{"type": "file", "mediaType": image["mimeType"], "data": image["data"]} for image in images]

    def _content(self, result: Result) -> list[Json]:
        """Images are stored beside fx's session, which only names them: first, since fx cuts a long result."""
        text, *images = self._fit(result)
        names = []
        for image in images:
            data = base64.b64decode(image["data"])
            path = f"attachments/{hashlib.sha256(data).hexdigest()[:16]}.{image['mimeType'].partition('/')[2]}"
            self._turn.state[SESSION_FOLDER + path] = data
            names.append({"type": "text", "text": f"[Attached: ~/{path}]"})
        return [*names, text]

    def _fit(self, result: Result) -> list[Json]:
        return content_for(result, Anthropic() if self._model.startswith("anthropic/") else self._wire)
