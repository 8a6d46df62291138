"""What a WireServer is told to send, and what it received."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from perdure.ops.testing.script import Reply


@dataclass(frozen=True)
class Tokens:
    """`input` includes the cached and written tokens, and `output` the reasoning. Each format splits them its way."""

    input: int = 10
    output: int = 5
    cached: int = 0
    cache_written: int = 0
    """Only Anthropic and Bedrock report it."""
    reasoning: int = 0
    """Anthropic, Bedrock and Mistral do not report it."""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """How a stream's events are sent."""

    cut: int | None = None
    """Send only the events before this index, which may be negative."""
    partial_bytes: int = 0
    """And this much of the next event."""
    ending: Literal["close", "break", "stall", "pings"] = "close"
    """After the last event sent: the body ends cleanly, the connection breaks, nothing comes, or only pings come."""
    pings: float = 0.0
    """Seconds of nothing but pings, after the first event."""


@dataclass(frozen=True)
class Answer(Reply, Delivery):
    """A response: `Answer(text, calls, thinking)`. `delay` is a silence after the first event."""

    finish: str | None = field(default=None, kw_only=True)
    """The raw finish reason, instead of the format's own for `stop`. The empty string leaves it out.

    In the Responses API it is the status if it is one, and otherwise the reason for being incomplete.
    """
    tokens: Tokens = field(default=Tokens(), kw_only=True)
    error: "HttpError | None" = field(default=None, kw_only=True)
    """Sent as an error event, after the last event sent."""


@dataclass(frozen=True)
class Stream(Delivery):
    """Events that are encoded already."""

    events: Sequence[bytes]


@dataclass(frozen=True)
class HttpError:
    status: int
    message: str = "scripted failure"
    kind: str | None = None
    """The provider's name for the error, instead of its usual one for the status."""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    """Instead of the format's own body."""


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict[str, str]
    """The names are in lower case."""
    raw: bytes
    time: float

    @cached_property
    def body(self) -> Any:
        return json.loads(self.raw)
