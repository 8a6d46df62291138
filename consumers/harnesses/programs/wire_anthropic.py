"""Anthropic's Messages API. A part is a content block."""

import json
from collections.abc import Iterator, Mapping
from typing import ClassVar

from perdure.consumers.harnesses.programs import repair
from perdure.consumers.harnesses.programs.wires import Json, Reply, Tell, Wire, event, is_go_on, text_of
from perdure.state.model.exchanges import ToolCall, parse_arguments

# The texts that Claude Code inserts between a tool's result and the prompt that restarts it.
_FILLERS = ("No response requested.", "Continue from where you left off.")
_STREAMED = ("text", "thinking")


class Anthropic(Wire):
    provider, path = "anthropic", "/v1/messages"
    ends_with_calls: ClassVar[Json] = {"stop_reason": "tool_use"}

    def take(self, reply: Reply, event: Json, tell: Tell) -> None:
        match event.get("type"):
            case "message_start":
                reply.about = event["message"]
            case "content_block_start":
                reply.parts.append(event["content_block"])
            case "content_block_delta":
                _extend(reply.parts[event["index"]], event["delta"], tell)
            case "content_block_stop" if arguments := reply.parts[event["index"]].pop("partial_json", None):
                parsed = parse_arguments(arguments)
                reply.parts[event["index"]]["input"] = parsed if isinstance(parsed, dict) else {"unparsed": arguments}
            case "message_delta":
                used = {name: value for name, value in event.get("usage", {}).items() if value is not None}
                reply.about |= event["delta"] | {"usage": reply.about.get("usage", {}) | used}
            case "message_stop":
                reply.complete = True

    def finish_reason(self, reply: Reply) -> str | None:
        return reply.about.get("stop_reason")

    def call_in(self, part: Json) -> ToolCall | None:
        return ToolCall(part["id"], part["name"], part["input"]) if part.get("type") == "tool_use" else None

    def words_in(self, part: Json) -> tuple[str, str]:
        return part.get("text", ""), part.get("thinking", "")

    def tokens(self, reply: Reply) -> dict[str, int]:
        used = reply.about.get("usage", {})
        # The totals leave out the provider's own summaries of the context.
        paid = [used, *(each for each in used.get("iterations") or () if each.get("type") == "compaction")]

        def total(name: str, section: str | None = None) -> int:
            return sum(((each.get(section) or {}) if section else each).get(name) or 0 for each in paid)

        read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
        return {
            "input_tokens": total("input_tokens") + read + written,
            "output_tokens": total("output_tokens"),
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "cache_write_1h_tokens": min(total("ephemeral_1h_input_tokens", "cache_creation"), written),
            "output_reasoning_tokens": total("thinking_tokens", "output_tokens_details"),
            "web_searches": total("web_search_requests", "server_tool_use"),
        }

    def stream(self, parts: list[Json], about: Json, number: int) -> Iterator[bytes]:
        opening: Json = {"id": about.get("id", "msg") + f"_{number}" * (number > 1), "content": [], "stop_reason": None}
        yield event("message_start", message=about | opening)
        for index, part in enumerate(parts):
            empty, deltas = dict(part), []
            if part["type"] in _STREAMED:
                empty[part["type"]] = ""
                deltas.append({"type": f"{part['type']}_delta", part["type"]: part[part["type"]]})
            if part["type"] == "thinking":
                empty["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": part.get("signature", "")})
            if "input" in part:
                empty["input"] = {}
                deltas.append({"type": "input_json_delta", "partial_json": json.dumps(part["input"])})
            yield event("content_block_start", index=index, content_block=empty)
            yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield event("content_block_stop", index=index)
        reason = "end_turn" if about.get("stop_reason") == "tool_use" else about.get("stop_reason")
        reason = "tool_use" if any(map(self.call_in, parts)) else reason
        yield event("message_delta", delta={"stop_reason": reason}, usage=about.get("usage", {}))
        yield event("message_stop")

    def as_call_of(self, part: Json, name: str, arguments: Json) -> Json:
        return {"type": "tool_use", "id": part["id"], "name": name, "input": arguments}

    def result_in(self, body: Json, call_id: str) -> tuple[str, bool] | None:
        blocks = (block for message in reversed(body["messages"]) for block in _blocks(message))
        found = next((block for block in blocks if block.get("tool_use_id") == call_id), None)
        return None if found is None else (text_of(found.get("content")), not found.get("is_error"))

    def _restored(self, conversation: list[Json], follows: Mapping[str, str]) -> list[Json]:
        kept: list[Json] = []
        asked: dict[str, list[Json]] = {}
        answered: dict[str, list[Json]] = {}
        for message in conversation:
            given = _blocks(message)
            real = (each for each in given if not is_go_on([each]) and each.get("text", "").strip() not in _FILLERS)
            blocks = list(map(self._original, real))
            calls = [each["id"] for each in blocks if each.get("type") == "tool_use"]
            if calls and follows.get(calls[0]) in asked:
                asked[follows[calls[0]]] += blocks
                asked |= dict.fromkeys(calls, asked[follows[calls[0]]])
                continue
            asked |= dict.fromkeys(calls, blocks)
            for result in [each for each in blocks if each.get("type") == "tool_result"]:
                home = answered.get(follows.get(result["tool_use_id"], ""), blocks)
                if home is not blocks:
                    blocks.remove(result)
                    home.insert(sum(each.get("type") == "tool_result" for each in home), result)
                answered[result["tool_use_id"]] = home
            if blocks or not given:
                kept.append(message if isinstance(message["content"], str) else message | {"content": blocks})
        return repair.anthropic(kept)


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _extend(block: Json, delta: Json, tell: Tell) -> None:
    for name, more in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or ()), more]
        elif name != "type" and isinstance(more, str):
            block[name] = (block.get(name) or "") + more
            if name in _STREAMED:
                tell(more, name == "thinking")
