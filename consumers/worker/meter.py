"""The interface through which a worker reports metrics."""

from typing import NamedTuple, Protocol


class AttemptReport(NamedTuple):
    """One attempt's end. The times are unknown if the attempt died with its process."""

    queue: str
    handler: str
    outcome: str
    will_retry: bool
    seconds: float | None = None
    waited: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Meter(Protocol):
    def attempted(self, attempt: AttemptReport) -> None: ...

    def redis_failed(self, times: int) -> None: ...

    def process_died(self) -> None: ...
