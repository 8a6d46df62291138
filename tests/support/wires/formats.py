"""An answer or an error in each wire format. OpenAI's and Anthropic's events are those of `ScriptedModel`."""

import base64
import json
import struct
import zlib
from dataclasses import replace

from perdure.consumers.harnesses.programs.wires import event
from perdure.ops.testing import wire as scripted
from perdure.ops.testing.script import Fault, arguments_text

DONE = b"data: [DONE]\n\n"
_STATUSES = ("completed", "failed", "cancelled", "incomplete", "in_progress", "queued")
_GOOGLE_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_BEDROCK_ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def events(wire, answer, body, number):
    """`number` makes the response's ids unique."""
    return list(_ENCODERS[wire](answer, body, number))


def content_type(wire):
    return "application/vnd.amazon.eventstream" if wire == "bedrock" else "text/event-stream"


def ping(wire):
    """Bedrock documents none, so it gets an event that carries no content."""
    if wire == "bedrock":
        return _bedrock_event("contentBlockDelta", contentBlockIndex=0, delta={"text": ""})
    if wire == "google":  # its library cannot read a comment
        return b"\r\n"
    return event("ping") if wire == "anthropic" else b": keep-alive\n\n"


def error_response(wire, error):
    """The headers and the body."""
    headers = {"content-type": "application/json"}
    if wire == "bedrock":
        headers["x-amzn-errortype"] = _bedrock_error(error)
        body = json.dumps({"message": error.message}).encode()
    elif wire == "google":
        status = error.kind or _GOOGLE_ERRORS.get(error.status, "INTERNAL")
        body = json.dumps({"error": {"code": error.status, "message": error.message, "status": status}}).encode()
    else:
        body = scripted.error_body(Fault.status(error.status, error.message, error_type=error.kind))
        if wire == "mistral":
            body = json.dumps({"object": "error", **json.loads(body)["error"]}).encode()
    return headers | {name.lower(): value for name, value in error.headers.items()}, error.body or body


def error_event(wire, error):
    _, body = error_response(wire, error)
    if wire == "bedrock":
        name = _bedrock_error(error).replace("ModelError", "ModelStreamError")
        return _frame({":message-type": "exception", ":exception-type": name[0].lower() + name[1:]}, body)
    if wire == "openai-responses":
        details = json.loads(body)["error"]
        return event("error", code=details["code"], message=details["message"], param=None, sequence_number=0)
    return (b"event: error\n" if wire in ("anthropic", "groq") else b"") + b"data: %b\n\n" % body


def _bedrock_error(error):
    return error.kind or _BEDROCK_ERRORS.get(error.status, "InternalServerException")


def _scripted(path, answer, body, number):
    """The events' data."""
    encoded = scripted.FORMATS[path](answer, body, number)
    return [json.loads(each.partition(b"data: ")[2]) for each in encoded if each not in (scripted.MIDDLE, DONE)]


def _unnamed(data):
    return b"data: %b\n\n" % json.dumps(data).encode()


def _named(data):
    return b"event: %b\n%b" % (data["type"].encode(), _unnamed(data))


def _halves(text):
    half = (len(text) + 1) // 2
    return [part for part in (text[:half], text[half:]) if part]


def _finish(answer, usual):
    return usual if answer.finish is None else answer.finish or None


def _chat_chunks(answer, body, number):
    """The chunks, and the usage, which each provider puts in another place."""
    chunks, tokens = _scripted("/v1/chat/completions", answer, body, number), answer.tokens
    last = chunks[-1]["choices"][0]
    last["finish_reason"] = _finish(answer, last["finish_reason"])
    del chunks[-1]["usage"]
    return chunks, {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }


def _openai_chat(answer, body, number):
    chunks, usage = _chat_chunks(answer, body, number)
    return [*map(_unnamed, [*chunks, chunks[-1] | {"choices": [], "usage": usage}]), DONE]


def _groq(answer, body, number):
    chunks, usage = _chat_chunks(answer, body, number)
    for chunk in chunks:
        if "reasoning_content" in (delta := chunk["choices"][0]["delta"]):
            delta["reasoning"] = delta.pop("reasoning_content")
    chunks[-1] |= {"usage": usage, "x_groq": {"id": f"req_{number}", "usage": usage}}
    return [*map(_unnamed, chunks), DONE]


def _mistral(answer, body, number):
    """Its calls come whole, in the last chunk, with ids of nine letters and digits."""
    finish = answer.finish
    if finish is None and answer.calls and not answer.stop:
        finish = "tool_calls"
    chunks, usage = _chat_chunks(replace(answer, calls=(), finish=finish), body, number)
    for chunk in chunks:
        if thinking := (delta := chunk["choices"][0]["delta"]).pop("reasoning_content", None):
            delta["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}]
    if answer.calls:
        chunks[-1]["choices"][0]["delta"]["tool_calls"] = [
            {"id": f"c{number:05}{i:03}", "index": i, "function": {"name": name, "arguments": arguments_text(given)}}
            for i, (name, given) in enumerate(answer.calls)
        ]
    del usage["completion_tokens_details"]
    chunks[-1]["usage"] = usage
    return [*map(_unnamed, chunks), DONE]


def _openai_responses(answer, body, number):
    data, tokens = _scripted("/v1/responses", answer, body, number), answer.tokens
    response = data[-1]["response"]
    response["usage"] = {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }
    if answer.finish in _STATUSES:
        response["status"] = answer.finish
        if answer.finish == "failed":
            response["error"] = {"code": "server_error", "message": "scripted failure"}
    elif answer.finish:
        response |= {"status": "incomplete", "incomplete_details": {"reason": answer.finish}}
    elif answer.finish == "":
        del response["status"]
    status = response.get("status")
    data[-1]["type"] = f"response.{status if status in ('failed', 'incomplete') else 'completed'}"
    return [_named(each | {"sequence_number": index}) for index, each in enumerate(data)]


def _anthropic(answer, body, number):
    data, tokens = _scripted("/v1/messages", answer, body, number), answer.tokens
    data[0]["message"]["usage"] = {
        "input_tokens": tokens.input - tokens.cached - tokens.cache_written,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": tokens.cache_written,
        "output_tokens": 0,
    }
    data[-2]["delta"]["stop_reason"] = _finish(answer, data[-2]["delta"]["stop_reason"])
    data[-2]["usage"] = {"output_tokens": tokens.output}
    return map(_named, data)


def _google(answer, body, number):
    """Its calls come whole. The signature is on the first call, or else on the first text."""
    tokens = answer.tokens
    parts = [{"text": half} for half in _halves(answer.text)]
    calls = [
        {"functionCall": {"name": name, "args": json.loads(arguments_text(given))}} for name, given in answer.calls
    ]
    if answer.thinking and (signed := calls or parts):
        signed[0]["thoughtSignature"] = base64.b64encode(answer.signature.encode()).decode()
    thoughts = [{"text": half, "thought": True} for half in _halves(answer.thinking or "")]
    parts = [*thoughts, *parts, *calls, {"text": ""}]
    chunks = [
        {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}],
            "usageMetadata": {"promptTokenCount": tokens.input, "totalTokenCount": tokens.input},
            "modelVersion": body["model"],
            "responseId": f"response-{number}",
        }
        for part in parts
    ]
    if finish := _finish(answer, {None: "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}[answer.stop]):
        chunks[-1]["candidates"][0]["finishReason"] = finish
    chunks[-1]["usageMetadata"] |= {
        "candidatesTokenCount": tokens.output - tokens.reasoning,
        "thoughtsTokenCount": tokens.reasoning,
        "cachedContentTokenCount": tokens.cached,
        "totalTokenCount": tokens.input + tokens.output,
    }
    return [b"data: %b\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks]


def _frame(headers, payload):
    """A message of application/vnd.amazon.eventstream. Its headers are strings, whose type is 7."""
    head = b"".join(
        struct.pack("!B", len(name)) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    prelude = struct.pack("!II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack("!I", zlib.crc32(message))


def _bedrock_event(kind, **data):
    return _frame({":message-type": "event", ":event-type": kind}, json.dumps(data).encode())


def _bedrock(answer, body, number):
    blocks, tokens = [], answer.tokens
    if answer.thinking:
        thoughts = [*({"text": half} for half in _halves(answer.thinking)), {"signature": answer.signature}]
        blocks.append((None, [{"reasoningContent": each} for each in thoughts]))
    if answer.text:
        blocks.append((None, [{"text": half} for half in _halves(answer.text)]))
    for index, (name, arguments) in enumerate(answer.calls):
        start = {"toolUse": {"name": name, "toolUseId": f"tooluse_{number}_{index}"}}
        blocks.append((start, [{"toolUse": {"input": half}} for half in _halves(arguments_text(arguments))]))

    yield _bedrock_event("messageStart", role="assistant")
    for index, (start, deltas) in enumerate(blocks):
        if start:
            yield _bedrock_event("contentBlockStart", contentBlockIndex=index, start=start)
        for delta in deltas:
            yield _bedrock_event("contentBlockDelta", contentBlockIndex=index, delta=delta)
        yield _bedrock_event("contentBlockStop", contentBlockIndex=index)
    usual = {
        None: "tool_use" if answer.calls else "end_turn",
        "max_tokens": "max_tokens",
        "refusal": "content_filtered",
    }
    if finish := _finish(answer, usual[answer.stop]):
        yield _bedrock_event("messageStop", stopReason=finish)
    usage = {
        "inputTokens": tokens.input - tokens.cached - tokens.cache_written,
        "cacheReadInputTokens": tokens.cached,
        "cacheWriteInputTokens": tokens.cache_written,
        "outputTokens": tokens.output,
        "totalTokens": tokens.input + tokens.output,
    }
    yield _bedrock_event("metadata", usage=usage, metrics={"latencyMs": 1})


_ENCODERS = {
    "openai-chat": _openai_chat,
    "openai-responses": _openai_responses,
    "anthropic": _anthropic,
    "google": _google,
    "bedrock": _bedrock,
    "groq": _groq,
    "mistral": _mistral,
}
