"""The one judgement of a model's response, for agents and harnesses alike. docs/reference/agents.md has it as a table.

A response that can be kept gets a `Verdict`. Any other raises, and `model_errors` says what follows from that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perdure.consumers.errors import ContextExceeded
from perdure.state.common import checks

Ending = Literal["whole", "paused", "limit", "window", "refused", "broken", "garbled"]
Verdict = Literal["whole", "paused", "cut", "empty"]

REASONS: dict[Ending, tuple[str, ...]] = {
    "whole": (
        "stop", "completed", "end_turn", "stop_sequence", "eos", "eos_token",
        "tool_calls", "tool_call", "tool_use", "function_call",
    ),
    "paused": ("pause_turn", "compaction"),
    "limit": ("length", "max_tokens", "max_output_tokens", "continuation", "reasoning_deadline_exceeded"),
    "window": ("model_context_window_exceeded", "model_length"),
    "refused": (
        "content_filter", "content_filtered", "refusal", "guardrail_intervened", "safety", "recitation", "language",
        "blocklist", "prohibited_content", "spii", "image_safety", "image_prohibited_content", "image_recitation",
    ),
    "broken": ("error", "failed", "cancelled", "abort", "insufficient_system_resource", "other", "image_other"),
    "garbled": (
        "malformed_function_call", "malformed_tool_use", "malformed_model_output", "tool_use_failed",
        "unexpected_tool_call", "too_many_tool_calls", "no_image",
    ),
}  # fmt: skip
"""Providers' finish reasons, in lower case."""

TRIES = 3
"""How often a model may give a response of no use, in a row. Each is paid for."""
TOO_LONG = "the conversation is too long for the model: "
NOT_RUN = "The response reached its token limit, so this call may be incomplete. It was not run."

_ENDINGS = {reason: ending for ending, reasons in REASONS.items() for reason in reasons}
_RAISE_LIMIT = "Raise max_tokens in its model's settings, or ask for less"


class StreamBroken(Exception):
    """The stream stalled, or ended before the response did. Trying again is likely to help."""


class Unusable(Exception):
    """The response came whole, and is of no use. Another try or two may help."""


class Hopeless(Exception):
    """Trying again will not help."""


class Said(NamedTuple):
    """What a response holds. Blanks and thinking are no text."""

    has_text: bool
    has_calls: bool


@dataclass(frozen=True)
class Standing:
    """What came before a response in its run."""

    has_called: bool = False
    has_begun: bool = False
    """The response continues paused ones that had text."""
    cuts: int = 0
    """How many of the responses just before it were cut."""
    is_last_try: bool = False
    takes_text: bool = True
    """Whether any text is an answer, as opposed to data of an `output_type`."""


def ending_of(reason: str | None) -> Ending | None:
    """None if it is unknown."""
    return _ENDINGS.get((reason or "").strip().lower())


def check(reason: str | None, details: object = None) -> Ending:
    """Raises unless the provider has said that the response is whole, paused, or stopped at its token limit."""
    if not reason:
        raise StreamBroken("the model's stream ended before its response did")
    ending, named = ending_of(reason), checks.brief(reason)
    match ending:
        case "whole" | "paused" | "limit":
            return ending
        case "window":
            raise ContextExceeded(f"{TOO_LONG}its response filled the context window ({named})")
        case "refused":
            more = f": {details}" if details else ""
            raise Hopeless(f"the model refused, or the provider's content filter stopped it ({named}){more}")
        case "broken":
            raise StreamBroken(f"the provider broke the response off ({named})")
        case "garbled":
            raise Unusable(f"the provider could not read what the model wrote ({named})")
    raise Unusable(
        f"the response ended for an unknown reason, {named}. If this server means by it that a response is whole, "
        "give the agent require_finish_reason=False"
    )


def judge(ending: Ending, said: Said, find_standing: Callable[[], Standing]) -> Verdict:
    """Of a response that has passed `check`. No call of one that is `cut` may run."""
    if ending == "whole" and any(said):
        return "whole"
    standing = find_standing()
    says_something = any(said) or standing.has_begun
    if ending == "paused" and not said.has_calls:
        return "paused"
    if ending == "limit":
        if not says_something:
            raise Unusable(f"the model reached its token limit before it had said anything. {_RAISE_LIMIT}")
        is_answer = standing.takes_text and not said.has_calls
        if standing.cuts + 1 >= TRIES and not is_answer:
            raise Hopeless(f"{TRIES} responses in a row were cut at the model's token limit. {_RAISE_LIMIT}")
        return "cut"
    if says_something:
        return "whole"
    if standing.is_last_try and standing.has_called and standing.takes_text:
        return "empty"  # the work is done, and the model has nothing to add
    raise Unusable("the model's response was empty")
