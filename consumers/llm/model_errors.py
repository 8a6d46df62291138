"""What follows from a model request's error: retry, compact, park or fail. docs/reference/agents.md has it as a table.

A harness's request may raise any HTTP library's error, so errors are read by their attributes.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic_ai import exceptions

from perdure.consumers.definitions.retry import Retry, backoff, is_transient, try_later
from perdure.consumers.errors import ContextExceeded, Transient
from perdure.consumers.llm.judgement import TRIES, Hopeless, StreamBroken, Unusable
from perdure.state.common.redaction import error_text
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import Abort, BackOff, Fail, Park
from perdure.state.model.records import ModelGates

Trouble = Literal["passing", "unusable", "too long", "quota", "rejected"]

_PAYMENT_REQUIRED, _TOO_LARGE, _TOO_MANY_REQUESTS = 402, 413, 429
# 424 is a failure of the model behind Bedrock. 498 is Groq's lack of capacity, and 499 a request that it cancelled.
PASSING_STATUSES = (408, 409, 424, 425, 429, 498, 499)
_TOO_LONG_STATUSES = (0, 200, 400, 422, 500)  # llama.cpp has used 500
_TOO_LONG_SIGNS = (
    "context_length_exceeded", "maximum context length", "context window",  # OpenAI, vLLM, Mistral
    "prompt is too long", "exceed context limit",  # Anthropic
    "input is too long",  # Bedrock
    "exceeds the maximum number of tokens",  # Google
    "reduce the length of the messages",  # Groq
    "exceed_context_size", "available context size", "context size has been exceeded",  # llama.cpp
)  # fmt: skip
_QUOTA_SIGNS = ("insufficient_quota", "credit balance is too low")
_LONGEST_RETRY_AFTER = 86400.0
_LONGEST_CHAIN = 8


def trouble_of(error: BaseException, retry: Retry) -> Trouble:
    error = _last(error)
    if isinstance(error, Unusable):
        return "unusable"
    if isinstance(error, Transient | StreamBroken):
        return "passing"
    if isinstance(error, Hopeless | exceptions.ContentFilterError):
        return "rejected"
    status = _status_of(error)
    # Only a provider's words are read: an app's own error may quote anything.
    said = _words_of(error) if status or isinstance(error, exceptions.ModelAPIError) else ""
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == _PAYMENT_REQUIRED or _has(said, _QUOTA_SIGNS):
        return "quota"
    if (
        isinstance(error, ContextExceeded | exceptions.ModelContextWindowExceededError)
        or status == _TOO_LARGE
        or (status in _TOO_LONG_STATUSES and _has(said, _TOO_LONG_SIGNS))
    ):
        return "too long"
    if isinstance(error, retry.on) or status in PASSING_STATUSES or status >= 500:
        return "passing"
    if "tool_use_failed" in said:
        return "unusable"
    if status >= 400 or isinstance(error, exceptions.ModelRequestRejectedError):
        return "rejected"
    from_library = isinstance(error, exceptions.ModelAPIError | exceptions.UnexpectedModelBehavior)
    return "passing" if from_library or is_transient(retry, error) else "rejected"


def is_last_try(lease: Lease, retry: Retry) -> bool:
    """Whether the model gets no further try if this response is of no use."""
    return lease.record.get("unusable", 0) + 1 >= min(TRIES, retry.attempts)


def outcome_of(
    error: BaseException, lease: Lease, retry: Retry, failures: int, partial: str, gate: ModelGates | None
) -> Abort:
    """A 429 also holds back every other request that goes through the model's gate."""
    trouble, error = trouble_of(error, retry), _last(error)
    own = Transient | StreamBroken | Unusable | Hopeless | ContextExceeded | exceptions.ModelAPIError
    text = error_text(error, named=not isinstance(error, own))
    if trouble == "quota":
        return Park("quota", f"the model's quota is spent: {text}", partial)
    if trouble == "passing":
        after = error.after if isinstance(error, Transient) else _retry_after(error)
        outcome = try_later(retry, failures, text, partial, after=after)
        if gate and _status_of(error) == _TOO_MANY_REQUESTS:
            outcome.cool = (gate["key"], min(retry.delay, 1.0) if after is None else after)
        return outcome
    if trouble == "unusable":
        if not is_last_try(lease, retry):
            so_far = lease.record.get("unusable", 0) + 1
            return BackOff("transient", text, partial, delay=backoff(retry, 0), counted=0, unusable=so_far)
        text = f"no usable response came in {min(TRIES, retry.attempts)} tries, the last: {text}"
    return Fail("failed", f"the model request failed: {text}", partial, park_as="environment")


def _last(error: BaseException) -> BaseException:
    return error.exceptions[-1] if isinstance(error, exceptions.FallbackExceptionGroup) else error


def _bearers(error: BaseException) -> Iterator[Any]:
    """The objects that may tell of the HTTP response. An app may have wrapped its client's error."""
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        yield from (cause, getattr(cause, "response", None))
        if cause is None or isinstance(cause, Transient | exceptions.ModelAPIError):
            return
        cause = cause.__cause__


def _status_of(error: BaseException) -> int:
    for bearer in _bearers(error):
        statuses = [getattr(bearer, name, None) for name in ("status_code", "status")]
        statuses.append(_aws_metadata(bearer).get("HTTPStatusCode"))
        if status := next((each for each in statuses if isinstance(each, int) and 100 <= each < 600), 0):
            return status
    return 0


def _aws_metadata(bearer: Any) -> Mapping[str, Any]:
    return bearer.get("ResponseMetadata") or {} if isinstance(bearer, Mapping) else {}


def _words_of(error: BaseException) -> str:
    """httpx and requests leave the body out of their errors' text, and pydantic-ai the code of one in a stream."""
    bodies = (getattr(bearer, "_content", None) or bearer for bearer in _bearers(error) if bearer is not None)
    return " ".join(str(each)[:10_000] for each in (*bodies, getattr(error, "provider_error_code", ""))).lower()


def _has(text: str, signs: tuple[str, ...]) -> bool:
    return any(sign in text for sign in signs)


def _retry_after(error: BaseException) -> float | None:
    for bearer in _bearers(error):
        # pydantic-ai reads whole seconds and dates, but no fractions.
        headers = getattr(bearer, "headers", None) or _aws_metadata(bearer).get("HTTPHeaders") or {}
        given = getattr(bearer, "retry_after", None)
        try:
            seconds = float(headers.get("retry-after") if given is None else given)  # type: ignore[arg-type]
        except (AttributeError, TypeError, ValueError):
            continue
        return None if math.isnan(seconds) else min(max(seconds, 0.0), _LONGEST_RETRY_AFTER)
    return None
