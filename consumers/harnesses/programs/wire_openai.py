"""OpenAI's two APIs. In Responses a part is an output item. In Chat Completions it is the message, or one call."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from perdure.consumers.harnesses.programs import repair
from perdure.consumers.harnesses.programs.wires import Json, Reply, Tell, Wire, event, is_go_on, text_of
from perdure.state.model.exchanges import ToolCall, parse_arguments

_PLAIN_NAMESPACE = "functions"
_THINKING = ("reasoning_content", "reasoning")


class Responses(Wire):
    provider, path, conversation = "openai", "/responses", "input"
    ends_with_calls: ClassVar[Json] = {"status": "completed", "incomplete_details": None}

    def take(self, reply: Reply, event: Json, tell: Tell) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.reasoning_summary_text.delta":
                tell(event["delta"], "reasoning" in event["type"])
            case "response.output_item.done":
                reply.parts.append(event["item"])
            case "response.completed" | "response.incomplete":
                kept = ("id", "object", "created_at", "model", "status", "usage", "incomplete_details", "end_turn")
                reply.about = {name: value for name, value in event["response"].items() if name in kept}
                reply.about.setdefault("status", event["type"].removeprefix("response."))
                reply.complete = True

    def finish_reason(self, reply: Reply) -> str | None:
        if any(each.get("refusal") for part in reply.parts for each in part.get("content") or ()):
            return "refusal"
        return (reply.about.get("incomplete_details") or {}).get("reason") or reply.about.get("status")

    def call_in(self, part: Json) -> ToolCall | None:
        """Any item that waits for an output is a call."""
        if not part.get("call_id") or not part.get("type", "").endswith("_call"):
            return None
        namespace = (part.get("namespace") or "").removesuffix("__")
        name = "__".join(filter(None, [None if namespace == _PLAIN_NAMESPACE else namespace, part.get("name")]))
        free_form = {"input": part.get("input", part.get("action"))}
        arguments = parse_arguments(part["arguments"]) if "arguments" in part else free_form
        return ToolCall(part["call_id"], name or part["type"].removesuffix("_call"), arguments)

    def words_in(self, part: Json) -> tuple[str, str]:
        said = "".join(each.get("text") or each.get("refusal", "") for each in part.get("content") or ())
        thought = "".join(each["text"] for each in part.get("summary") or ())
        return (said, "") if part.get("type") == "message" else ("", thought)

    def tokens(self, reply: Reply) -> dict[str, int]:
        actions = [part.get("action") or {} for part in reply.parts if part.get("type") == "web_search_call"]
        searches = {"web_searches": sum(action.get("type") == "search" for action in actions)}
        return _tokens(reply.about.get("usage") or {}, "input_tokens", "output_tokens") | searches

    def stream(self, parts: list[Json], about: Json, number: int) -> Iterator[bytes]:
        yield event("response.created", response=about | {"status": "in_progress", "output": []})
        for index, item in enumerate(parts):
            place = {"output_index": index, "item_id": item.get("id"), "content_index": 0}
            empty = {
                name: type(item[name])() for name in ("content", "summary", "arguments", "input") if item.get(name)
            }
            yield event("response.output_item.added", output_index=index, item=item | empty)
            if item["type"] == "message":
                yield event(
                    "response.content_part.added", part={"type": "output_text", "text": "", "annotations": []}, **place
                )
                yield event("response.output_text.delta", delta=self.words_in(item)[0], **place)
            elif item["type"] == "function_call":
                yield event("response.function_call_arguments.delta", delta=item["arguments"], **place)
            for at, summary in enumerate(item.get("summary") or ()):
                yield event(
                    "response.reasoning_summary_part.added", summary_index=at, part=summary | {"text": ""}, **place
                )
                yield event("response.reasoning_summary_text.delta", summary_index=at, delta=summary["text"], **place)
                yield event("response.reasoning_summary_part.done", summary_index=at, part=summary, **place)
            yield event("response.output_item.done", output_index=index, item=item)
        status = "incomplete" if about.get("status") == "incomplete" else "completed"
        yield event(f"response.{status}", response=about | {"output": parts})

    def as_call_of(self, part: Json, name: str, arguments: Json) -> Json:
        namespace, _, name = name.rpartition("/")
        call = {"type": "function_call", "id": f"fc_{part['call_id']}", "call_id": part["call_id"], "name": name}
        call |= {"arguments": json.dumps(arguments), "status": "completed"}
        return call | {"namespace": namespace} if namespace else call

    def tool_names(self, body: Json) -> list[str]:
        """A tool in a namespace is named NAMESPACE/NAME. Newer models are given their tools among the input."""
        listed = [tool for section in (body, *body["input"]) for tool in section.get("tools") or ()]
        names = [
            f"{tool['name']}/{each['name']}" if "tools" in tool else tool.get("name", tool["type"])
            for tool in listed
            for each in tool.get("tools", [tool])
        ]
        return [name.removeprefix(f"{_PLAIN_NAMESPACE}/") for name in names]

    def result_in(self, body: Json, call_id: str) -> tuple[str, bool] | None:
        found = next((item for item in reversed(body["input"]) if _answers(item) == call_id), None)
        return None if found is None else (text_of(found.get("output")), True)

    def _restored(self, conversation: list[Json], follows: Mapping[str, str]) -> list[Json]:
        kept: list[Json] = []
        kinds: dict[str, str] = {}
        for item in map(self._original, conversation):
            if call := self.call_in(item):
                kinds[call.id] = item["type"]
                _insert_after(kept, item, follows.get(call.id), lambda each: self.call_in(each) and each["call_id"])
            elif call_id := _answers(item):
                item = item | {"type": "custom_tool_call_output"} if kinds.get(call_id) == "custom_tool_call" else item
                _insert_after(kept, item, follows.get(call_id), _answers)
            elif not (item.get("role") == "user" and is_go_on(item.get("content"))):
                kept.append(item)
        return repair.responses(kept)


class Chat(Wire):
    provider, path = "openai", "/chat/completions"
    ends_with_calls: ClassVar[Json] = {"finish_reason": "tool_calls"}

    def take(self, reply: Reply, event: Json, tell: Tell) -> None:
        reply.parts = reply.parts or [{}]
        reply.about |= {name: value for name, value in event.items() if name != "choices" and value is not None}
        for choice in event.get("choices", [])[:1]:
            delta = dict(choice.get("delta") or {})
            for call in delta.pop("tool_calls", None) or ():
                at = call.pop("index", len(reply.parts) - 1 - (not call.get("id"))) + 1
                reply.parts += [{"function": {"name": "", "arguments": ""}}] * (at == len(reply.parts))
                _merge(reply.parts[at]["function"], call.pop("function", None) or {})
                reply.parts[at] |= {name: value for name, value in call.items() if value}
            _merge(reply.parts[0], {name: value for name, value in delta.items() if name != "role"})
            for text, thinking in zip(self.words_in(delta), (False, True), strict=True):
                tell(text, thinking)
            if choice.get("finish_reason"):
                reply.about["finish_reason"], reply.complete = choice["finish_reason"], True

    def finish_reason(self, reply: Reply) -> str | None:
        return "refusal" if any(part.get("refusal") for part in reply.parts) else reply.about.get("finish_reason")

    def call_in(self, part: Json) -> ToolCall | None:
        if "function" not in part:
            return None
        return ToolCall(part.get("id", ""), part["function"]["name"], parse_arguments(part["function"]["arguments"]))

    def words_in(self, part: Json) -> tuple[str, str]:
        return text_of(part.get("content")), next(
            (part[name] for name in _THINKING if isinstance(part.get(name), str)), ""
        )

    def tokens(self, reply: Reply) -> dict[str, int]:
        return _tokens(reply.about.get("usage") or {}, "prompt_tokens", "completion_tokens")

    def stream(self, parts: list[Json], about: Json, number: int) -> Iterator[bytes]:
        head = {name: value for name, value in about.items() if name not in ("usage", "finish_reason")}
        for part in parts:
            delta = {"tool_calls": [{"index": 0, "type": "function"} | part]} if "function" in part else part
            yield event(None, **head, choices=[{"index": 0, "delta": {"role": "assistant"} | delta}])
        reason = "stop" if about.get("finish_reason") == "tool_calls" else about.get("finish_reason")
        reason = "tool_calls" if any(map(self.call_in, parts)) else reason
        ending: Json = {"index": 0, "delta": {}, "finish_reason": reason}
        yield event(None, **head, choices=[ending], usage=about.get("usage"))
        yield b"data: [DONE]\n\n"

    def as_call_of(self, part: Json, name: str, arguments: Json) -> Json:
        return {"id": part["id"], "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}

    def result_in(self, body: Json, call_id: str) -> tuple[str, bool] | None:
        found = next((each for each in reversed(body["messages"]) if each.get("tool_call_id") == call_id), None)
        return None if found is None else (text_of(found.get("content")), True)

    def _restored(self, conversation: list[Json], follows: Mapping[str, str]) -> list[Json]:
        kept: list[Json] = []
        asked: dict[str, list[Json]] = {}
        for message in conversation:
            if calls := [self._original(call) for call in message.get("tool_calls") or ()]:
                if (home := asked.get(follows.get(calls[0]["id"], ""))) is None:
                    kept.append(message | {"tool_calls": (home := [])})
                home += calls
                asked |= {call["id"]: home for call in calls}
            elif message.get("role") == "tool":
                _insert_after(
                    kept, message, follows.get(message["tool_call_id"]), lambda each: each.get("tool_call_id")
                )
            elif not (message.get("role") == "user" and is_go_on(message.get("content"))):
                kept.append(message)
        return repair.chat(kept)


def _answers(item: Json) -> str | None:
    return item.get("call_id") if item.get("type", "").endswith("_output") else None


def _insert_after(items: list[Json], item: Json, earlier: str | None, id_of: Any) -> None:
    places = (at for at in reversed(range(len(items) if earlier else 0)) if id_of(items[at]) == earlier)
    items.insert(next(places, len(items)) + 1, item)


def _merge(whole: Json, delta: Json) -> None:
    for name, more in delta.items():
        if more is not None:
            whole[name] = whole[name] + more if isinstance(more, str | list) and name in whole else more


def _tokens(used: Json, input: str, output: str) -> dict[str, int]:
    given, made = (used.get(f"{name}_details") or {} for name in (input, output))
    return {
        "input_tokens": used.get(input) or 0,
        "output_tokens": used.get(output) or 0,
        "cache_read_tokens": given.get("cached_tokens") or 0,
        "cache_write_tokens": given.get("cache_write_tokens") or 0,
        "output_reasoning_tokens": made.get("reasoning_tokens") or 0,
    }
