"""A session's history as the messages of a model request, and a response as stored data."""

import json
from itertools import islice
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError, to_json

from perdure.state.common import codec
from perdure.state.model import prompts
from perdure.state.model.exchanges import CallResult, Exchange, Turn
from perdure.state.model.history import History
from perdure.state.model.prompts import File

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_FINISHED = CallResult("This call has no result: its run ended first. It may or may not have taken effect.", False)
_SUMMARY = "[A summary of the conversation so far]\n"
_OPENING = "[The conversation begins.]"
_GO_ON = "[Go on.]"
_DAMAGED = "[Part of the record of the exchange above was lost. Tools may have run that are not shown.]"


def to_data(response: ModelResponse) -> dict[str, Any]:
    """Signatures and other opaque fields are kept as they came. Empty fields are left out."""
    try:
        data = _RESPONSE.dump_python(response, mode="json")
    except ValueError:
        data = codec.plain_result(_RESPONSE.dump_python(response))[0]
    data["parts"] = [_without_nulls(part, keep="args") for part in data["parts"]]
    return _without_nulls(_well_formed(data))


def to_messages(history: History, run: str, instructions: str | None) -> list[ModelMessage]:
    """Each turn and each exchange is converted once, so that a long session costs little more than a short one."""
    earlier, exchanges = history.rendered, history.started.values()
    for exchange in islice(exchanges, earlier.parts, len(exchanges) - 1):
        if exchange.run in history.damage:
            earlier.add([*render(exchange), ModelRequest([UserPromptPart(_DAMAGED)])])
        else:
            # A prompt that no model ever took, perhaps because it was refused, must not sink the next ones.
            earlier.add(render(exchange) if exchange.taken else [])
    messages: list[ModelMessage] = earlier.messages + render(history.started[run])
    if history.summary:
        messages.insert(0, ModelRequest([UserPromptPart(_SUMMARY + codec.well_formed(history.summary))]))
    if isinstance(messages[0], ModelResponse):
        messages.insert(0, ModelRequest([UserPromptPart(_OPENING)]))
    last = messages.pop() if isinstance(messages[-1], ModelRequest) else ModelRequest([UserPromptPart(_GO_ON)])
    messages.append(ModelRequest(cast(ModelRequest, last).parts, instructions=instructions))
    return messages


def render(exchange: Exchange) -> list[ModelMessage]:
    rendered = exchange.rendered
    if not rendered.parts:
        rendered.add([ModelRequest(list(map(prompt_part, exchange.prompts)))] if exchange.prompts else [])
    for turn in exchange.turns[rendered.parts - 1 :]:
        rendered.add(_render_turn(turn))
    return rendered.messages


def _render_turn(turn: Turn) -> list[ModelMessage]:
    """Every call gets a result, because providers refuse a history in which one has none."""
    response = _RESPONSE.validate_python(turn.marker["response"])
    parts: list[ModelRequestPart] = []
    for number, call in enumerate((part for part in response.parts if isinstance(part, ToolCallPart)), 1):
        result = turn.results.get(number, _NOT_FINISHED)
        text = codec.well_formed(result.text)
        parts.append(
            ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome="success" if result.ok else "failed")
        )
    parts += map(prompt_part, filter(None, [turn.marker.get("correction"), *turn.joined]))
    return [response, ModelRequest(parts)] if parts else [response]


def prompt_part(plain: Any) -> UserPromptPart:
    if isinstance(plain, str):
        return UserPromptPart(codec.well_formed(plain))
    return UserPromptPart([_content(part) for part in prompts.parts_of(plain) if part])


def _content(part: str | File) -> str | BinaryContent:
    if isinstance(part, str):
        return codec.well_formed(part)
    return BinaryContent.narrow_type(BinaryContent(part.data, media_type=part.media_type))


def _without_nulls(data: dict[str, Any], keep: str = "") -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None or name == keep}


def _well_formed(value: Any) -> Any:
    """A response is sent back in every later request, which a lone surrogate would break."""
    try:
        to_json(value)
    except PydanticSerializationError:
        return json.loads(codec.well_formed(codec.as_text(value)))
    return value
