"""A reconciler's possible answers."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Done:
    """The call took effect. `result` replaces the value that it would have returned."""

    result: Any = None


@dataclass(frozen=True)
class NotDone:
    """The target has no trace of the call, so it may be made again, with the same idempotency key."""


@dataclass(frozen=True)
class Unknown:
    """The outcome is not known yet. The reconciler is retried after a backoff, and then an operator decides."""

    reason: str = "it gave no reason"
