"""Classify a model request's error: retry, park or fail."""

import math

from pydantic_ai import exceptions

from perdure.consumers.definitions.retry import Retry, is_transient, try_later
from perdure.consumers.errors import Transient
from perdure.state.common.redaction import error_text
from perdure.state.model.outcomes import Abort, Fail, Park
from perdure.state.model.records import ModelGates

_PAYMENT_REQUIRED, _TOO_MANY_REQUESTS = 402, 429
_WORTH_RETRYING = (408, 409, 425, 429)
_LONGEST_RETRY_AFTER = 86400.0


class StreamBroken(Exception):
    """The stream stalled, or ended before the response did."""


def outcome_of(error: BaseException, retry: Retry, failures: int, partial: str, gate: ModelGates | None) -> Abort:
    """A 429 also holds back every other request that goes through the model's gate."""
    outcome = _classify(error, retry, failures, partial)
    rate_limited = getattr(error, "status_code", None) == _TOO_MANY_REQUESTS
    if gate and rate_limited and not isinstance(error, exceptions.ModelQuotaExceededError):
        outcome.cool = (gate["key"], min(retry.delay, 1.0) if (seconds := _retry_after(error)) is None else seconds)
    return outcome


def _classify(error: BaseException, retry: Retry, failures: int, partial: str) -> Abort:
    if isinstance(error, exceptions.FallbackExceptionGroup):
        error = error.exceptions[-1]
    if isinstance(error, Transient):
        return try_later(retry, failures, error_text(error, named=False), partial, after=error.after)
    text = error_text(error, named=not isinstance(error, StreamBroken | exceptions.ModelAPIError))
    status = getattr(error, "status_code", None) or 0
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == _PAYMENT_REQUIRED:
        return Park("quota", f"the model's quota is spent: {text}", partial)
    if isinstance(error, retry.on) or _is_retryable(error, status, retry):
        return try_later(retry, failures, text, partial, after=_retry_after(error))
    return Fail("failed", f"the model request failed: {text}", partial, park_as="environment")


def _is_retryable(error: BaseException, status: int, retry: Retry) -> bool:
    if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.ContentFilterError):
        return False
    if 400 <= status < 500:
        return status in _WORTH_RETRYING
    unusable = StreamBroken | exceptions.ModelAPIError | exceptions.UnexpectedModelBehavior
    return isinstance(error, unusable) or is_transient(retry, error)


def _retry_after(error: BaseException) -> float | None:
    seconds = getattr(error, "retry_after", None)
    if seconds is None:
        try:
            # pydantic-ai reads whole seconds and dates, but no fractions.
            seconds = float((getattr(error, "headers", None) or {})["retry-after"])
        except (KeyError, ValueError):
            return None
    return None if math.isnan(seconds) else min(max(float(seconds), 0.0), _LONGEST_RETRY_AFTER)
