"""The exceptions with which a tool says how it failed."""

from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.common.errors import PerdureError


class ToolError(PerdureError):
    """The call definitely failed. The model gets the text as an error result, and a task fails with it."""


class Transient(PerdureError):
    """Nothing happened, so the call is made again after a backoff, and no sooner than `after`."""

    def __init__(self, message: str = "the tool asked to be tried later", *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else checks.seconds(after, "Transient's after=")


class ContextExceeded(ToolError):
    """The conversation is too long for the model. A harness may shorten it, and make another request."""


class SignalTimeout(ToolError, TimeoutError):
    """`ctx.wait_for` or `ctx.ask` waited in vain. If the tool lets it out, the call has failed."""


class ErrorResult(ToolError):
    """A failure that comes with a whole result, which may be long or hold files."""

    def __init__(self, result: object) -> None:
        super().__init__(result if isinstance(result, str) else "the tool gave an error result")
        self.result = result
