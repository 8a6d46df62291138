"""What a reconciler can answer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Done:
    """The call took effect. `result` stands for what it would have returned."""

    result: Any = None


@dataclass(frozen=True)
class NotDone:
    """The target has no trace of the call, so it may be made again, with the same idempotency key."""


@dataclass(frozen=True)
class Unknown:
    """It cannot be told now. The reconciler is asked again after a backoff, and in the end a person is."""

    reason: str = "it gave no reason"
