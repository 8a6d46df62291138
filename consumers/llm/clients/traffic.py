"""What the libraries' hooks see of one request."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

DEFAULT_TIMEOUTS = (60, 300, 600, 1200)
"""Those of the libraries, in seconds. Any other was chosen by the app, and is kept."""


@dataclass
class Traffic:
    timeout: float
    """The least that a library's default timeouts are raised to."""
    signs: int = 0
    """Goes up with each sign of life that `response` does not count."""
    status: int | None = None
    """Of the latest response, once its headers have come."""
    response: Any = None
    """httpx's."""
    connection: Any = None
    """urllib3's, while boto waits for the headers."""

    def progress(self) -> tuple[int, int]:
        """Changes whenever bytes come. Pings count, though the libraries drop them."""
        return self.signs, getattr(self.response, "num_bytes_downloaded", 0)

    def answered(self, status: int, response: Any = None) -> None:
        self.status, self.response, self.connection = status, response, None
        self.signs += 1

    def instead_of(self, seconds: Any) -> Any:
        """A library's own timeout must not end a request before its deadline."""
        return max(seconds, self.timeout) if seconds in DEFAULT_TIMEOUTS else seconds


current: ContextVar[Traffic | None] = ContextVar("perdure_traffic", default=None)
"""The hooks do nothing without one, so an app's own use of its client is left as it is."""
