"""A session's history as the messages of a model request, and a response as stored data."""

from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from perdure.state import codec
from perdure.state.history import CallResult, History, Turn

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_FINISHED = CallResult("This call has no result: its run ended first. It may or may not have taken effect.", False)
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
    messages: list[ModelMessage] = []
    pending: list[ModelRequestPart] = []
    for exchange in history.started.values():
        # A prompt that no model ever took, perhaps because it was refused, must not sink the next ones.
        if not exchange.turns and exchange.run != run and exchange.run not in history.damage:
            continue
        pending.append(UserPromptPart(codec.well_formed(exchange.prompt)))
        for turn in exchange.turns:
            if turn.parsed is None:
                turn.parsed = _RESPONSE.validate_python(turn.marker["response"])
            if pending:
                messages.append(ModelRequest(pending))
            messages.append(turn.parsed)
            pending = _follow_up(turn)
        if exchange.run in history.damage:
            pending.append(UserPromptPart(_DAMAGED))
    return [*messages, ModelRequest(pending, instructions=instructions)]


def _follow_up(turn: Turn) -> list[ModelRequestPart]:
    """Every call gets a result, because providers refuse a history in which one has none."""
    parts: list[ModelRequestPart] = []
    calls = (part for part in turn.parsed.parts if isinstance(part, ToolCallPart))
    for number, call in enumerate(calls, 1):
        result = turn.results.get(number, _NOT_FINISHED)
        text = codec.well_formed(result.text)
        parts.append(
            ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome="success" if result.ok else "failed")
        )
    if correction := turn.marker.get("correction"):
        parts.append(UserPromptPart(codec.well_formed(correction)))
    return parts


def _without_nulls(data: dict[str, Any], keep: str = "") -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None or name == keep}


def _well_formed(value: Any) -> Any:
    """A response is sent back in every later request, which a lone surrogate would break."""
    if isinstance(value, str):
        return codec.well_formed(value)
    if isinstance(value, dict):
        return {codec.well_formed(name): _well_formed(item) for name, item in value.items()}
    return [_well_formed(item) for item in value] if isinstance(value, list) else value
