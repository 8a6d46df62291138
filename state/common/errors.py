"""The errors that perdure raises."""


class PerdureError(Exception):
    """The base of every perdure error."""


class InvalidInput(PerdureError, ValueError):
    """An argument, setting or definition cannot be used. Nothing was stored."""


class MissingRequirement(InvalidInput):
    """This machine lacks something that an agent needs, such as a program. Another machine may run the agent."""


class InvalidResult(PerdureError, TypeError):
    """A stored result does not fit the type in `returns=`. It stays stored, and `value` is its JSON data."""

    def __init__(self, message: str, value: object = None) -> None:
        super().__init__(message)
        self.value = value


class NotFound(PerdureError, LookupError):
    """No such run or step exists in this namespace."""


class Conflict(PerdureError):
    """The request contradicts what is stored, such as a key that names other work."""


class SessionBusy(Conflict):
    """The session has an active run, and the request was one that does not wait for it."""


class ForeignSession(Conflict):
    """The session belongs to another principal."""


class StoreError(PerdureError):
    """Redis refused a request, or cannot be used as it is set up."""


class StoreUnavailable(StoreError, ConnectionError):
    """Redis cannot be reached. A write that was under way may or may not have been stored."""


class ArchiveUnavailable(StoreUnavailable):
    """A session is in the archive, which cannot be used from here now. Other sessions are not affected."""


class StoreFull(StoreError):
    """Redis is at its memory limit. The submission was not stored."""


class IncompatibleStore(StoreError):
    """A newer perdure wrote this namespace, and it was left untouched."""


class WrongKey(IncompatibleStore):
    """This process lacks the namespace's encryption key, or has another. Nothing was changed."""


class CorruptData(StoreError):
    """Something stored cannot be read back as it was written."""


class RunError(PerdureError):
    """A run gave no answer. `run_id` names it, and `reason` says why."""

    _summary = "gave no answer"

    def __init__(self, run_id: str, reason: str) -> None:
        super().__init__(f"Run {run_id} {self._summary}: {reason}")
        self.run_id = run_id
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.run_id, self.reason)


class RunFailed(RunError):
    """The run failed. `run.retry()` resumes it from the failed step."""

    _summary = "failed"


class RunCancelled(RunError):
    """The run was cancelled."""

    _summary = "was cancelled"


class NeedsAttention(RunError):
    """The run is parked or uncertain, and goes on only when a person acts."""

    _summary = "needs attention"


class WaitTimeout(RunError, TimeoutError):
    """The wait for a result ended. The run itself goes on."""

    _summary = "has not finished yet"
