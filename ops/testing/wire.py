"""A reply in the formats of OpenAI's two APIs, Anthropic's and the AI SDK's: as server-sent events, or as one body."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from perdure.consumers.harnesses.programs import wires
from perdure.consumers.harnesses.programs.wire_ai_sdk import AiSdk
from perdure.consumers.harnesses.programs.wire_anthropic import Anthropic
from perdure.consumers.harnesses.programs.wire_openai import Chat, Responses
from perdure.consumers.harnesses.programs.wires import Json, Wire, event
from perdure.ops.testing.script import Fault, Reply, arguments_text

MIDDLE = b""
"""Yielded halfway through each part of a reply: where a fault or a pause can come."""

CATALOG = {
    "data": [
        {
            "id": "scripted",
            "type": "language",
            "tags": ["tool-use", "reasoning", "vision", "file-input"],
            "context_window": 200_000,
            "max_tokens": 32_000,
            "reasoning_options": [{"type": "effort", "values": ["low", "medium", "high"]}],
        }
    ]
}
"""The models of the AI Gateway, as fx reads them."""

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error_body(fault: Fault) -> bytes:
    kind = fault.error_type or _ERROR_TYPES.get(fault.code, "api_error")
    return json.dumps({"type": "error", "error": {"type": kind, "code": kind, "message": fault.message}}).encode()


def _in_halves(text: str, encode: Callable[[str], bytes]) -> Iterator[bytes]:
    half = (len(text) + 1) // 2
    yield from (encode(text[:half]), MIDDLE, encode(text[half:]))


def _chat_completions(reply: Reply, body: dict[str, Any], number: int) -> Iterator[bytes]:
    model = body.get("model", "")
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1, "model": model}

    def chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return event(None, **head, choices=choices, **more)

    def call_chunks(index: int, name: str, arguments: str) -> Iterator[bytes]:
        opening = {"index": index, "id": f"call_{number}_{index}", "type": "function"}
        yield chunk({"tool_calls": [opening | {"function": {"name": name, "arguments": ""}}]})
        yield from _in_halves(
            arguments, lambda part: chunk({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
        )

    yield chunk({"role": "assistant"})
    if reply.thinking:
        yield chunk({"reasoning_content": reply.thinking})
    if reply.text:
        yield from _in_halves(reply.text, lambda part: chunk({"content": part}))
    for index, (name, arguments) in enumerate(reply.calls):
        yield from call_chunks(index, name, arguments_text(arguments))
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    reasons = {"max_tokens": "length", "refusal": "content_filter", None: "tool_calls" if reply.calls else "stop"}
    yield chunk({}, reasons[reply.stop], usage=usage)
    yield b"data: [DONE]\n\n"


def _responses(reply: Reply, body: dict[str, Any], number: int) -> Iterator[bytes]:
    model = body.get("model", "")
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model, "output": []}
    items: list[dict[str, Any]] = []

    def stream_item(opening: dict[str, Any], kind: str, text: str, closing: dict[str, Any]) -> Iterator[bytes]:
        place = {"output_index": len(items), "item_id": opening["id"], "content_index": 0, "summary_index": 0}
        yield event("response.output_item.added", output_index=len(items), item=opening)
        yield from _in_halves(text, lambda part: event(f"response.{kind}.delta", delta=part, logprobs=[], **place))
        yield event("response.output_item.done", output_index=len(items), item=opening | closing)
        items.append(opening | closing)

    yield event("response.created", response=response | {"status": "in_progress"})
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        opening: dict[str, Any] = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        closing = {"summary": summary, "encrypted_content": reply.signature}
        yield from stream_item(opening, "reasoning_summary_text", reply.thinking, closing)
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        opening = {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "status": "in_progress",
            "content": [],
        }
        yield from stream_item(opening, "output_text", reply.text, {"status": "completed", "content": content})
    for index, (name, arguments) in enumerate(reply.calls):
        text, suffix = arguments_text(arguments), f"{number}_{index}"
        namespace, _, name = name.rpartition("/")
        call = {"call_id": f"call_{suffix}", "name": name}
        if _takes_free_text(body, name):
            opening = {"type": "custom_tool_call", "id": f"ctc_{suffix}", **call}
            yield from stream_item(opening, "custom_tool_call_input", text, {"input": text, "status": "completed"})
            continue
        opening = {"type": "function_call", "id": f"fc_{suffix}", **call, "arguments": ""}
        opening |= {"namespace": namespace} if namespace else {}
        yield from stream_item(opening, "function_call_arguments", text, {"arguments": text, "status": "completed"})
    usage = {
        "input_tokens": 10, "output_tokens": 5, "total_tokens": 15,
        "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
    }  # fmt: skip
    ending: dict[str, Any] = {"status": "incomplete" if reply.stop else "completed", "output": items, "usage": usage}
    if reply.stop:
        reasons = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
        ending["incomplete_details"] = {"reason": reasons[reply.stop]}
    yield event(f"response.{ending['status']}", response=response | ending)


def _takes_free_text(section: dict[str, Any], name: str) -> bool:
    inner = (*(section.get("tools") or ()), *(section["input"] if isinstance(section.get("input"), list) else ()))
    return (section.get("type"), section.get("name")) == ("custom", name) or any(
        _takes_free_text(each, name) for each in inner
    )


def _anthropic(reply: Reply, body: dict[str, Any], number: int) -> Iterator[bytes]:
    def stream_block(index: int, block: dict[str, Any], kind: str, field: str, text: str) -> Iterator[bytes]:
        yield event("content_block_start", index=index, content_block=block)
        yield from _in_halves(
            text, lambda part: event("content_block_delta", index=index, delta={"type": kind, field: part})
        )
        if block["type"] == "thinking":
            yield event(
                "content_block_delta", index=index, delta={"type": "signature_delta", "signature": reply.signature}
            )
        yield event("content_block_stop", index=index)

    blocks: list[tuple[dict[str, Any], str, str, str]] = []
    if reply.thinking:
        blocks.append(
            ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", reply.thinking)
        )
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, "text_delta", "text", reply.text))
    for index, (name, arguments) in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments_text(arguments)))

    model = body.get("model", "")
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield event("message_start", message=message | {"usage": {"input_tokens": 10, "output_tokens": 0}})
    for index, parts in enumerate(blocks):
        yield from stream_block(index, *parts)
    reason = reply.stop or ("tool_use" if reply.calls else "end_turn")
    yield event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5})
    yield event("message_stop")


def _ai_sdk(reply: Reply, body: dict[str, Any], number: int) -> Iterator[bytes]:
    def stream_part(kind: str, id: str, text: str, **opening: Any) -> Iterator[bytes]:
        yield event(None, type=f"{kind}-start", id=id, **opening)
        yield from _in_halves(text, lambda part: event(None, type=f"{kind}-delta", id=id, delta=part))
        yield event(None, type=f"{kind}-end", id=id)

    yield event(None, type="stream-start", warnings=[])
    for kind, text in (("reasoning", reply.thinking), ("text", reply.text)):
        if text:
            yield from stream_part(kind, f"{kind}_{number}", text)
    for index, (name, arguments) in enumerate(reply.calls):
        call_id, text = f"call_{number}_{index}", arguments_text(arguments)
        yield from stream_part("tool-input", call_id, text, toolName=name)
        yield event(None, type="tool-call", toolCallId=call_id, toolName=name, input=text)
    reasons = {"max_tokens": "length", "refusal": "content-filter", None: "tool-calls" if reply.calls else "stop"}
    usage = {"inputTokens": {"total": 10}, "outputTokens": {"total": 5}}
    yield event(None, type="finish", finishReason={"unified": reasons[reply.stop]}, usage=usage)


def _whole_generation(parts: list[Json], about: Json) -> Json:
    return {"content": parts, "finishReason": about["finishReason"], "usage": about["usage"], "warnings": []}


def _whole_completion(parts: list[Json], about: Json) -> Json:
    said, *calls = parts
    message = {"role": "assistant", "content": None} | said | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": about.pop("finish_reason")}
    return about | {"object": "chat.completion", "choices": [choice]}


FORMATS = {
    "/v1/chat/completions": _chat_completions,
    "/v1/responses": _responses,
    "/v1/messages": _anthropic,
    AiSdk.path: _ai_sdk,
}

# The reader of each stream, and how its parts and the rest of the response make one body.
_WHOLE: dict[str, tuple[Wire, Callable[[list[Json], Json], Json]]] = {
    "/v1/chat/completions": (Chat(), _whole_completion),
    "/v1/responses": (Responses(), lambda parts, about: about | {"output": parts}),
    "/v1/messages": (Anthropic(), lambda parts, about: about | {"content": parts}),
    AiSdk.path: (AiSdk(), _whole_generation),
}


def unstreamed(path: str, events: list[bytes]) -> list[bytes]:
    """The JSON body that says what a stream does. It is put together from the stream, so that the two cannot differ."""
    (reader, as_body), read = _WHOLE[path], wires.Reply()
    for line in b"".join(events).splitlines():
        if line.startswith(b"data: {"):
            reader.take(read, json.loads(line.removeprefix(b"data: ")), lambda *_: None)
    return list(_in_halves(json.dumps(as_body(read.parts, read.about)), str.encode))
