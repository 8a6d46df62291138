"""Repair the parts of one response."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    CompactionPart,
    FilePart,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from perdure.consumers.llm.repair import values
from perdure.consumers.llm.repair.rules import Rules

Parts = list[ModelResponsePart]

_LONGEST_ITEM_ID = 64


def readable(response: ModelResponse, rules: Rules, open_calls: Collection[str]) -> Parts:
    """The parts that this provider can read. `open_calls` are the server tools' calls that await their results."""
    own, replays = rules.is_own(response), rules.replays_server_tools(response)
    called = {*open_calls}
    kept: Parts = []
    broken = False
    for part in response.parts:
        if isinstance(part, TextPart) and values.is_blank(part.content):
            if kept and isinstance(before := kept[-1], TextPart):
                kept[-1] = replace(before, content=before.content + part.content)
            broken |= bool(part.id)
        elif isinstance(part, ThinkingPart) and part.signature and own:
            kept.append(part)  # a signature covers the exact text
        elif isinstance(part, ThinkingPart) and (not own or rules.signs_thinking):
            continue
        elif isinstance(part, TextPart | ThinkingPart):
            text = values.well_formed(part.content)
            kept.append(part if text == part.content else replace(part, content=text))
        elif isinstance(part, NativeToolCallPart | NativeToolReturnPart):
            if isinstance(part, NativeToolCallPart):
                called.add(part.tool_call_id)
            kept += [part] * (replays and part.tool_call_id in called)
        elif isinstance(part, CompactionPart | FilePart):
            kept += [part] * (own and (isinstance(part, CompactionPart) or rules.format in ("google", "other")))
        else:
            kept.append(part)
    if rules.format == "responses" and (broken or _lacks_reasoning(kept)):
        return without_item_ids(kept)
    return _text_before_calls(kept) if rules.format == "bedrock" else kept


def finished(parts: Parts, rules: Rules, *, paused: bool) -> Parts:
    """A response must say something, and thinking must be followed by what it led to."""
    end = len(parts)
    while end and isinstance(parts[end - 1], ThinkingPart):
        end -= 1
    # In Chat Completions, thinking is a field of the message, and its signature may have come last.
    parts = parts if end and rules.format == "chat" else parts[:end]
    if paused and parts:
        last = parts[-1]
        return [*parts[:-1], replace(last, content=last.content.rstrip())] if isinstance(last, TextPart) else parts
    if all(isinstance(part, NativeToolCallPart | NativeToolReturnPart | ThinkingPart) for part in parts):
        return [*parts, TextPart(values.NO_ANSWER)]
    return parts


def unanswered(parts: Sequence[ModelResponsePart]) -> set[str]:
    """The ids of server tools' calls that have no result among these parts."""
    return {part.tool_call_id for part in parts if isinstance(part, NativeToolCallPart)} - answered(parts)


def answered(parts: Sequence[ModelResponsePart]) -> set[str]:
    return {part.tool_call_id for part in parts if isinstance(part, NativeToolReturnPart)}


def without_server_calls(parts: Sequence[ModelResponsePart], ids: Collection[str], rules: Rules) -> Parts:
    kept: Parts = []
    for part in parts:
        if isinstance(part, NativeToolCallPart) and part.tool_call_id in ids:
            # Anthropic refuses thinking blocks that have become neighbours.
            while len(kept) > 1 and isinstance(kept[-1], ThinkingPart):
                kept.pop()
        else:
            kept.append(part)
    return without_item_ids(kept) if ids and rules.format == "responses" else kept


def with_unique_item_ids(parts: Parts, taken: set[str]) -> Parts:
    ids = {id for part in parts if (id := getattr(part, "id", None))}
    if not taken.isdisjoint(ids) or any(len(id) > _LONGEST_ITEM_ID for id in ids):
        return without_item_ids(parts)
    taken |= ids
    return parts


def without_item_ids(parts: Parts) -> Parts:
    """The Responses API takes a response's items by their ids either all together, or not at all."""
    return [
        replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
        for part in parts
        if not isinstance(part, ThinkingPart | NativeToolCallPart | NativeToolReturnPart)
    ]


def unsigned(response: ModelResponse) -> ModelResponse:
    """Its text and its calls, with nothing that a provider would verify or look up."""
    said = (part for part in response.parts if isinstance(part, TextPart | ToolCallPart))
    return ModelResponse([replace(part, id=None, provider_name=None, provider_details=None) for part in said])


def is_signed(response: ModelResponse) -> bool:
    return any(getattr(part, "provider_name", None) for part in response.parts)


def _lacks_reasoning(parts: Parts) -> bool:
    """pydantic-ai does not send a reasoning item that has nothing in it."""
    thoughts = [part for part in parts if isinstance(part, ThinkingPart)]
    sent = {part.id for part in thoughts if part.signature or part.content or part.provider_details}
    return any(part.id not in sent for part in thoughts)


def _text_before_calls(parts: Parts) -> Parts:
    first = next((at for at, part in enumerate(parts) if isinstance(part, ToolCallPart)), len(parts))
    return parts[:first] + sorted(parts[first:], key=lambda part: not isinstance(part, TextPart))
