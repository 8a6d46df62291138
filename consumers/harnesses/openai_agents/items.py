"""Between perdure's messages, results and files, and the library's items and tool outputs."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_type_hints

from agents import FunctionTool, ItemHelpers

from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.openai_agents import graph
from perdure.state.common import codec
from perdure.state.common.errors import PerdureError
from perdure.state.common.returns import reader
from perdure.state.model.exchanges import Message
from perdure.state.model.prompts import File

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,(.*)", re.DOTALL)
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def of_messages(messages: Iterable[Message]) -> list[Any]:
    found: list[Any] = []
    for message in messages:
        content = content_of([message.content, *message.files])
        if message.role == "tool":
            found.append({"type": "function_call_output", "call_id": message.tool_call_id, "output": content})
        elif content:
            found.append({"role": message.role, "content": content})
        found += (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": codec.as_text(call.arguments)}
            for call in message.tool_calls
        )
    return found


def content_of(parts: list[str | File]) -> Any:
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return [output | {"type": f"input_{output['type']}"} for output in map(_output, filter(None, parts))]


def inline_data(part: dict[str, Any]) -> str:
    url = part.get("image_url") or part.get("file_data")
    return url if isinstance(url, str) and url.startswith("data:") else ""


def to_stored(output: Any) -> Any:
    """The library's text and files are stored as perdure's are, because people and later runs are shown them."""
    if not (parts := ItemHelpers._convert_tool_output_as_structured(output)):  # noqa: SLF001
        return output
    given: list[dict[str, Any]] = [dict(part) for part in parts]
    if None in (own := [_own(part) for part in given]):  # a link, or a file that the provider keeps
        return [part | {"type": part["type"].removeprefix("input_")} for part in given]
    return own if any(isinstance(part, File) for part in own) else "\n".join(map(str, own))


def to_output(result: Result, tool: FunctionTool | None = None) -> Any:
    """An own `tool` gets its whole value back, as the type that it declares."""
    if result.files:
        return [_output(result.text), *map(_output, result.files)]
    if tool is None or not result.ok:
        return result.text
    with suppress(AttributeError, NameError, TypeError, PerdureError):
        agent = graph.agent_behind(tool)
        declared = agent.output_type if agent else get_type_hints(tool.__wrapped__).get("return")
        if not isinstance(result.value, str):
            return reader(declared)(result.value, "The result")
    return result.value


def _own(part: dict[str, Any]) -> str | File | None:
    if part["type"] == "input_text":
        return str(part["text"])
    with suppress(ValueError):
        if (found := _DATA_URL.fullmatch(inline_data(part))) and part.get("detail") in (None, "auto"):
            return File(base64.b64decode(found[2], validate=True), found[1], part.get("filename"))
    return None


def _output(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type in _IMAGES:
        return {"type": "image", "image_url": _data_url(part)}
    if part.media_type.startswith("text/") or part.media_type == "application/json":  # few servers take them as files
        return _output(f"[The file {part.name or ''} ({part.media_type}):]\n{part.data.decode(errors='replace')}")
    return {"type": "file", "file_data": _data_url(part), "filename": part.name or "file"}


def _data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"
