"""Repair a conversation in perdure's own messages, for a custom harness, whose provider is not known."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from perdure.consumers.llm.repair import values
from perdure.state.common import codec
from perdure.state.model.exchanges import CallResult, Exchange, Message, ToolCall, Turn

_NOT_FINISHED = CallResult(values.NO_RESULT, False)


def messages(exchanges: Iterable[Exchange]) -> list[Message]:
    ids = values.CallIds()
    whole = (replace(each, turns=[_turn(turn, ids) for turn in each.turns]) for each in exchanges)
    repaired = [_with_text(message) for exchange in whole for message in exchange.messages()]
    return [Message("user", values.OPENING), *repaired] if repaired and repaired[0].role != "user" else repaired


def _turn(turn: Turn, ids: values.CallIds) -> Turn:
    results = {number: turn.results.get(number, _NOT_FINISHED) for number in range(1, len(turn.calls()) + 1)}
    parts = [{"part_kind": "text", "content": turn.text()}, *_calls(turn.calls(), results.values(), ids)]
    return replace(turn, marker={"response": {"parts": parts}}, results=results)


def _calls(calls: Iterable[ToolCall], results: Iterable[CallResult], ids: values.CallIds) -> Iterator[object]:
    for call, result in zip(calls, results, strict=True):
        name, arguments = call.name, values.well_formed(call.arguments)
        if not result.ok:  # a call that succeeded is in the form that its harness wants
            name, arguments = values.tool_name(codec.as_text(name or "")), values.arguments(arguments)
        id = ids.take(codec.as_text(call.id or ""))
        yield {"part_kind": "tool-call", "tool_call_id": id, "tool_name": name, "args": arguments}


def _with_text(message: Message) -> Message:
    placeholder = {"user": values.EMPTY_PROMPT, "tool": values.EMPTY_RESULT}.get(message.role, values.NO_ANSWER)
    has_more = message.tool_calls or (message.files and message.role == "user")
    return replace(message, content=values.text_or(message.content, "" if has_more else placeholder))
