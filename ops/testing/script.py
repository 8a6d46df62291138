"""A scripted model's requests, replies and faults."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# Wrapped programs add these as if the user had said them.
_REMINDERS = ("<system-reminder>", "<environment_context>")


@dataclass(frozen=True)
class Reply:
    """A response. Each call is a tool's name and its arguments: a mapping, or any text to send as it is.

    In the Responses API, a tool in a namespace is named NAMESPACE/NAME.
    """

    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    thinking: str | None = None
    signature: str = "scripted-signature"
    delay: float = 0.0
    """Seconds to pause in the middle of the response."""
    stop: Literal["max_tokens", "refusal"] | None = None
    """Why the provider ends the response early. Only `ScriptedModel` sends it."""


@dataclass(frozen=True)
class Fault:
    """A failure, made by one of the class methods.

    A stream's fault comes halfway through its last part, and that of any other response halfway through its body.
    """

    kind: Literal["status", "cut", "truncate", "stall"]
    code: int = 200
    message: str = ""
    error_type: str | None = None
    retry_after: float | None = None

    @classmethod
    def status(
        cls,
        code: int,
        message: str = "scripted failure",
        *,
        error_type: str | None = None,
        retry_after: float | None = None,
    ) -> "Fault":
        """An HTTP error. `error_type` is the provider's name for it, such as 'insufficient_quota'."""
        return cls("status", code, message, error_type, retry_after)

    @classmethod
    def cut(cls) -> "Fault":
        """The connection breaks."""
        return cls("cut")

    @classmethod
    def truncate(cls) -> "Fault":
        """The response ends cleanly, but early."""
        return cls("truncate")

    @classmethod
    def stall(cls) -> "Fault":
        """The connection stays open, and nothing more comes."""
        return cls("stall")


@dataclass(frozen=True)
class Request:
    """A request that the model received, read the same way in every wire format."""

    path: str
    body: dict[str, Any]
    time: float
    """`time.time()` when it came."""
    prompt: str
    """The latest user message."""
    turn: int
    """How many responses have followed that message: 0 in a run's first request."""
    results: tuple[str, ...]
    """The tool results since that message."""


Script = Sequence[Reply | str] | Callable[[Request], Reply | Fault | str]


def read_request(path: str, body: dict[str, Any], time: float) -> Request:
    prompt, turn, results, responding = "", 0, list[str](), False
    messages: Any = body.get("messages") or body.get("input") or body.get("prompt") or ()
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    for message in messages:
        role, kind, content = message.get("role"), message.get("type"), message.get("content")
        from_model = role == "assistant" or kind in ("function_call", "custom_tool_call", "reasoning")
        turn += from_model and not responding
        responding = from_model
        if role == "tool" or kind in ("function_call_output", "custom_tool_call_output"):
            results.append(_text(content or message.get("output")))
        elif role == "user":
            for block in [{"text": content}] if isinstance(content, str) else content:
                if block.get("type") == "tool_result":
                    results.append(_text(block.get("content")))
                elif "text" in block and not block["text"].startswith(_REMINDERS):
                    prompt, turn, results = block["text"], 0, []
    return Request(path, body, time, prompt, turn, tuple(results))


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content or ""
    return "".join(
        arguments_text(block["output"].get("value", ""))
        if block.get("type") == "tool-result"
        else block.get("text", "")
        for block in content
    )
