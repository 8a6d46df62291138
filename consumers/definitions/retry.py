"""When to try a step again, and when to park it."""

import random
from collections.abc import Iterable

from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.outcomes import Abort, BackOff, Park

# Most client libraries have errors of their own for these, which derive from nothing in the standard library.
_BROKEN_CONNECTION_NAMES = frozenset({
    "APIConnectionError", "ChunkedEncodingError", "ClientConnectionError", "ClientPayloadError", "ConnectionError",
    "IncompleteRead", "NetworkError", "RemoteProtocolError", "SSLEOFError", "Timeout", "TimeoutError",
    "TimeoutException", "TimeoutExpired", "gaierror",
})  # fmt: skip


class Retry:
    """Up to `attempts` tries. The wait starts at `delay` and doubles up to `max_delay`, less up to half as jitter.

    `on` lists more exceptions to take as transient. It has no effect on a `never` tool, which may have acted.
    """

    def __init__(
        self,
        attempts: int = 8,
        *,
        delay: Duration = 1.0,
        max_delay: Duration = 60.0,
        on: type[BaseException] | Iterable[type[BaseException]] = (),
    ) -> None:
        self.attempts = checks.count(attempts, "Retry's attempts=")
        self.delay = checks.seconds(delay, "Retry's delay=")
        self.max_delay = max(self.delay, checks.seconds(max_delay, "Retry's max_delay="))
        self.on = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise InvalidInput(f"Retry's on= is {checks.brief(on)}: pass exception classes.")

    def __repr__(self) -> str:
        return f"Retry({self.attempts}, delay={self.delay}, max_delay={self.max_delay}, on={self.on})"


def checked(retry: object) -> Retry:
    if retry is not None and not isinstance(retry, Retry):
        raise InvalidInput(f"retry= is {checks.brief(retry)}: pass a Retry, such as Retry(attempts=3).")
    return retry or Retry()


def backoff(retry: Retry, failures: int) -> float:
    return min(retry.delay * 2.0 ** min(failures, 60), retry.max_delay) * random.uniform(0.5, 1)


def try_later(
    retry: Retry, failures: int, error: str, output: str, *, after: float | None = None, cut: bool = False
) -> Abort:
    """The outcome of a transient failure that follows `failures` others."""
    if failures + 1 >= retry.attempts:
        why = f"its retries are spent after {failures + 1} of {retry.attempts} tries, the last: {error}"
        return Park("exhausted", why, output, cut)
    delay = backoff(retry, failures)
    if after is not None:
        # Jitter, because many steps may have been given the same time.
        delay = max(delay, after + random.uniform(0, min(after / 10, 1)))
    return BackOff("transient", error, output, cut, delay=delay)


def is_transient(retry: Retry, error: BaseException) -> bool:
    """Whether the error, or one that caused it, is a timeout, a broken connection, or listed in `retry.on`."""
    pending, seen = [error], set()
    while pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        if isinstance(current, retry.on) or any(k.__name__ in _BROKEN_CONNECTION_NAMES for k in type(current).__mro__):
            return True
        # urllib keeps the socket's error in `args`.
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        linked = (current.__cause__, *current.args, *members)
        pending += [other for other in linked if isinstance(other, BaseException)]
    return False
