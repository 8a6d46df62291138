"""Recorded responses, and what each says, read without any provider's library."""

import base64
import gzip
import json
import re
import struct
from dataclasses import dataclass
from functools import cached_property

WHOLE = ("stop", "STOP", "end_turn", "completed", "tool_calls", "tool_use")


@dataclass
class Recording:
    name: str
    host: str
    path: str
    model: str | None
    status: int
    content_type: str
    body: bytes

    @property
    def wire(self):
        for sign, wire in [("/converse", "bedrock"), ("GenerateContent", "google"), ("/messages", "anthropic")]:
            if sign in self.path:
                return wire
        if self.path.endswith("/responses"):
            return "openai-responses"
        return next((wire for wire in ("groq", "mistral") if wire in self.host), "openai-chat")

    @cached_property
    def events(self):
        if self.wire != "bedrock":
            return re.findall(rb".+?(?:\r\n\r\n|\n\n|\Z)", self.body, re.DOTALL)
        frames, start = [], 0
        while start < len(self.body):
            frames.append(self.body[start : (start := start + struct.unpack_from("!I", self.body, start)[0])])
        return frames

    @cached_property
    def said(self):
        """For each event: its text, the names of the calls that it starts, and its finish reason."""
        return [_READERS.get(self.wire, _chat)(self.data_of(event)) for event in self.events]

    @property
    def is_whole(self):
        return self.status == 200 and any(reason in WHOLE for _, _, reason in self.said)

    def data_of(self, event):
        if self.wire == "bedrock":
            return json.loads(event[12 + struct.unpack_from("!I", event, 4)[0] : -4])
        found = re.search(rb"^data: ?(\{.*)", event, re.MULTILINE)
        return json.loads(found[1]) if found else {}


def load(folder):
    with gzip.open(folder / "responses.jsonl.gz") as lines:
        rows = [json.loads(line) for line in lines]
    return [
        Recording(
            f"{number}-{row['source'].rpartition('/')[2]}",
            *(row[field] for field in ("host", "path", "model", "status", "content_type")),
            base64.b64decode(row["body_base64"]) if "body_base64" in row else row["body"].encode(),
        )
        for number, row in enumerate(rows)
    ]


def _chat(data):
    if "error" in data:
        return "", [], data["error"]["code"]
    choice = (data.get("choices") or [{}])[0]
    delta = choice.get("delta") or {}
    text = delta.get("content") or ""
    if isinstance(text, list):  # Mistral's
        text = "".join(part.get("text", "") for part in text)
    names = [name for call in delta.get("tool_calls") or () if (name := call["function"].get("name"))]
    return text, names, choice.get("finish_reason")


def _responses(data):
    kind, item = data.get("type"), data.get("item", {})
    starts_call = kind == "response.output_item.added" and item["type"] == "function_call"
    is_last = kind in ("response.completed", "response.incomplete", "response.failed")
    text = data["delta"] if kind == "response.output_text.delta" else ""
    return text, [item["name"]] if starts_call else [], data["response"]["status"] if is_last else None


def _anthropic(data):
    delta, block = data.get("delta", {}), data.get("content_block", {})
    return delta.get("text", ""), [block["name"]] if block.get("type") == "tool_use" else [], delta.get("stop_reason")


def _google(data):
    candidate = (data.get("candidates") or [{}])[0]
    parts = candidate.get("content", {}).get("parts", [])
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    return (
        text,
        [part["functionCall"]["name"] for part in parts if "functionCall" in part],
        candidate.get("finishReason"),
    )


def _bedrock(data):
    call = data.get("start", {}).get("toolUse")
    names = [call["name"]] if call and call.get("type") != "server_tool_use" else []
    return data.get("delta", {}).get("text", ""), names, data.get("stopReason")


_READERS = {"openai-responses": _responses, "anthropic": _anthropic, "google": _google, "bedrock": _bedrock}
