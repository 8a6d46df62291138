"""Repair what a model once said in a program's request. The program keeps it in its transcript, as it came."""

import json

from perdure.consumers.harnesses.programs.wires import Json, text_of
from perdure.consumers.llm.repair import values
from perdure.state.model.exchanges import parse_arguments


def anthropic(messages: list[Json]) -> list[Json]:
    """A last message of the assistant's is paused, and goes back as it is."""
    return [*(_anthropic(each) if each["role"] == "assistant" else each for each in messages[:-1]), *messages[-1:]]


def chat(messages: list[Json]) -> list[Json]:
    return [_chat(each) if each.get("role") == "assistant" else each for each in messages]


def responses(items: list[Json]) -> list[Json]:
    """Reasoning is refused unless what it led to follows it."""
    kept: list[Json] = []
    for item in items:
        while item.get("role") not in (None, "assistant") and kept and kept[-1].get("type") == "reasoning":
            kept.pop()
        kept.append(_call(item) if item.get("type") == "function_call" else item)
    return kept


def _anthropic(message: Json) -> Json:
    if isinstance(content := message["content"], str):
        return message | {"content": values.text_or(content, values.NO_ANSWER)}
    blocks = [_call(each) if each["type"] == "tool_use" else each for each in content if not _is_blank(each)]
    while blocks and blocks[-1]["type"].endswith("thinking"):
        blocks.pop()
    return message | {"content": blocks or [{"type": "text", "text": values.NO_ANSWER}]}


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and values.is_blank(block["text"])


def _chat(message: Json) -> Json:
    if calls := message.get("tool_calls"):
        repaired = [each | {"function": _call(each["function"])} if "function" in each else each for each in calls]
        return message | {"tool_calls": repaired}
    return message | {"content": values.NO_ANSWER} if values.is_blank(text_of(message.get("content"))) else message


def _call(call: Json) -> Json:
    call = call | {"name": values.tool_name(call["name"])}
    if isinstance(raw := call.get("arguments"), str):
        arguments = values.arguments(raw)
        if not raw or arguments != parse_arguments(raw):
            return call | {"arguments": json.dumps(arguments)}
    return call
