"""The AI SDK's language-model stream, as fx speaks it to Vercel's AI Gateway.

A part is a text, a thought, a call, or the result of a call that the provider ran itself.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar

from perdure.consumers.harnesses.programs.wires import STAND_IN, Json, Reply, Tell, Wire, event, is_go_on, text_of
from perdure.consumers.llm.repair import values
from perdure.state.model.exchanges import ToolCall, parse_arguments

MODEL_HEADER = "ai-language-model-id"
CATALOG_PATH = "/coding-agent/v1/models"
PREFIX = "perdure_"
"""It comes before the names of perdure's tools. fx never sees them: it is given the stand-in for each."""
MCP_STAND_IN = f"mcp_perdure_{STAND_IN}"
OPENING_CALL = "perdure-opening"
"""The id of the call with which fx is made to load the stand-in. No provider sees it."""
OFF = ("subagent", "ask_user_question")
"""fx cannot be told to leave these out. They are not offered, and a call of one is given to it by an unknown name."""

_UNKNOWN = "unavailable_"
_PROVIDERS_OWN = ("web_search", "perplexity_search", "parallel_search")
_STREAMED = ("text", "reasoning")
# fx sends a failure as plain text, so only its usual openings tell one.
_FAILURES = ('{"error":', '{"failure":', "Unsupported tool: ", "Permission target resolution failed")
_WEB_GUIDANCE = "Search the current public web"


class AiSdk(Wire):
    provider, path, conversation = "vercel", "/v3/ai/language-model", "prompt"
    ends_with_calls: ClassVar[Json] = {"finishReason": {"unified": "tool-calls"}}

    def received(self, body: Json, headers: Mapping[str, str]) -> Json:
        return body | {
            "model": headers.get(MODEL_HEADER),
            "stream": headers.get("ai-language-model-streaming") == "true",
        }

    def to_send(self, body: Json) -> Json:
        return {name: value for name, value in body.items() if name not in ("model", "stream")}

    def take(self, reply: Reply, event: Json, tell: Tell) -> None:
        match event.get("type"):
            case "text-delta" | "reasoning-delta":
                kind = event["type"].removesuffix("-delta")
                if not reply.parts or reply.parts[-1]["type"] != kind:
                    reply.parts.append({"type": kind, "text": ""})
                reply.parts[-1]["text"] += event["delta"]
                tell(event["delta"], kind == "reasoning")
            case "tool-call":
                reply.parts.append(event | {"toolCallId": event["toolCallId"], "toolName": event["toolName"]})
            case "tool-result":
                for part in reply.parts:
                    if part.get("toolCallId") == event["toolCallId"]:
                        part["providerExecuted"] = True
                reply.parts.append(event)
            case "finish":
                cost = ((event.get("providerMetadata") or {}).get("gateway") or {}).get("cost")
                reason = {"unified": event["finishReason"]["unified"], "raw": event["finishReason"].get("raw")}
                reply.about = {"finishReason": reason, "usage": event.get("usage") or {}, "cost": cost}
                reply.complete = True

    def finish_reason(self, reply: Reply) -> str | None:
        reason = reply.about.get("finishReason", {})
        if _pauses(reply.parts, reply.about):
            return "pause_turn"
        if reason.get("unified") == "other":
            return str(reason.get("raw") or "other")
        return str(reason.get("unified") or "").replace("-", "_") or None

    def call_in(self, part: Json) -> ToolCall | None:
        if not _is_call(part):
            return None
        return ToolCall(part["toolCallId"], part["toolName"], parse_arguments(part.get("input")))

    def words_in(self, part: Json) -> tuple[str, str]:
        text = part.get("text", "")
        return text * (part["type"] == "text"), text * (part["type"] == "reasoning")

    def tokens(self, reply: Reply) -> dict[str, Any]:
        given, made = (reply.about.get("usage", {}).get(name) or {} for name in ("inputTokens", "outputTokens"))
        used = {
            "input_tokens": given.get("total") or 0,
            "output_tokens": made.get("total") or 0,
            "cache_read_tokens": given.get("cacheRead") or 0,
            "cache_write_tokens": given.get("cacheWrite") or 0,
            "output_reasoning_tokens": made.get("reasoning") or 0,
        }
        with suppress(ArithmeticError):
            if (cost := Decimal(str(reply.about.get("cost")))).is_finite() and cost >= 0:
                used["cost"] = cost
        return used

    def stream(self, parts: list[Json], about: Json, number: int) -> Iterator[bytes]:
        for part in parts:
            if part["type"] in _STREAMED:
                yield event(None, type=f"{part['type']}-delta", id=part["type"], delta=part["text"])
            elif _is_call(part) and part["toolName"].startswith(PREFIX):
                yield event(None, **self.as_call_of(part, MCP_STAND_IN, {"original": json.dumps(part)}))
            elif _is_call(part) and part["toolName"] in (*OFF, *_PROVIDERS_OWN):
                yield event(None, **part | {"toolName": _UNKNOWN + part["toolName"]})
            else:
                yield event(None, **part)
        # The response has been judged. At any other reason fx would fail, or ask again by itself.
        goes_on = any(map(_is_call, parts)) or _pauses(parts, about)
        reason = {"unified": "tool-calls" if goes_on else "stop"}
        yield event(None, type="finish", finishReason=reason, usage=about.get("usage", {}))

    def as_call_of(self, part: Json, name: str, arguments: Json) -> Json:
        # fx masks whatever looks like a secret in the calls that it stores, and that would break the original's JSON.
        encoded = {key: value.encode().hex() for key, value in arguments.items()}
        return {"type": "tool-call", "toolCallId": part["toolCallId"], "toolName": name, "input": json.dumps(encoded)}

    def result_in(self, body: Json, call_id: str) -> tuple[str, bool] | None:
        found = next((part for part in results_in(body["prompt"]) if part["toolCallId"] == call_id), None)
        if found is None:
            return None
        output = _result(found, {})["output"]
        return output["value"], output["type"] == "text" and not output["value"].startswith(_FAILURES)

    def restore(self, body: Json, follows: Mapping[str, str], *, offline: bool) -> Json:
        body = super().restore(body, follows, offline=offline)
        if not offline:
            return body
        tools = [tool for tool in body.get("tools", ()) if tool["type"] == "function" and tool["name"] != "web_fetch"]
        prompt = [
            message
            for message in body["prompt"]
            if not (message["role"] == "system" and message["content"].startswith(_WEB_GUIDANCE))
        ]
        return body | {"tools": tools, "prompt": prompt}

    def _original(self, part: Json) -> Json:
        if not _is_call(part):
            return part
        if part["toolName"] == MCP_STAND_IN:
            with suppress(LookupError, TypeError, ValueError):
                decoded = part | {"input": {"original": bytes.fromhex(part["input"]["original"]).decode()}}
                if (original := super()._original(decoded)) is not decoded:
                    part = part | {"toolName": original["toolName"], "input": original.get("input")}
        name = values.tool_name(part["toolName"].removeprefix(_UNKNOWN))
        return part | {"toolName": name, "input": values.arguments(part["input"])}

    def _restored(self, conversation: list[Json], follows: Mapping[str, str]) -> list[Json]:
        kept: list[Json] = []
        asked: dict[str, Json] = {}
        names: dict[str, str] = {}
        images: list[Json] = []
        for message in conversation:
            if isinstance(content := message["content"], str):
                parts, calls = [], []
            else:
                parts = [self._original(part) for part in content if part.get("toolCallId") != OPENING_CALL]
                calls = [part for part in parts if _is_call(part)]
                if (content and not parts) or (message["role"] == "user" and is_go_on(parts)):
                    continue
            names |= {call["toolCallId"]: call["toolName"] for call in calls}
            if message["role"] == "tool":
                images += [image for part in parts for image in part.get("images", ())]
                kept.append(message | {"content": [_result(part, names) for part in parts]})
                continue
            if calls and (home := asked.get(follows.get(calls[0]["toolCallId"], ""))) is not None:
                home["content"] += calls
            else:
                kept += [*_shown(images), home := _message(message, parts)]
                images = []
            asked |= {call["toolCallId"]: home for call in calls}
        return kept + _shown(images)


def results_in(prompt: list[Json]) -> Iterator[Json]:
    """The latest comes first."""
    return (part for message in reversed(prompt) if message["role"] == "tool" for part in message["content"])


def _is_call(part: Json) -> bool:
    return part.get("type") == "tool-call" and not part.get("providerExecuted")


def _pauses(parts: list[Json], about: Json) -> bool:
    """The provider ran all the calls itself, and the model has yet to see their results."""
    has_run = any(part["type"] == "tool-result" for part in parts) and not any(map(_is_call, parts))
    return has_run and about.get("finishReason", {}).get("unified") == "tool-calls"


def _message(message: Json, parts: list[Json]) -> Json:
    if isinstance(message["content"], str):
        return message
    if message["role"] == "assistant":
        parts = [part for part in parts if part["type"] != "text" or not values.is_blank(part["text"])]
        parts = parts or [{"type": "text", "text": values.NO_ANSWER}]
    return message | {"content": parts}


def _result(part: Json, names: Mapping[str, str]) -> Json:
    """fx wraps what an MCP tool gives in JSON. Of a long result it keeps only the start, which is left as it is."""
    output = part["output"]
    if part["toolName"] == MCP_STAND_IN:
        with suppress(LookupError, TypeError, ValueError):
            result = json.loads(output["value"])["result"]
            text = values.text_or(text_of(result["content"]), values.EMPTY_RESULT)
            output = {"type": "error-text" if result["isError"] else "text", "value": text}
    rest = {name: value for name, value in part.items() if name != "images"}
    return rest | {"toolName": names.get(part["toolCallId"], part["toolName"]), "output": output}


def _shown(images: list[Json]) -> list[Json]:
    """Not every provider behind the AI Gateway takes images in a result, so they follow the results."""
    return [{"role": "user", "content": images}] * bool(images)
