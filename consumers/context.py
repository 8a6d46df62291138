"""What a running tool is told about itself."""

from typing import Any

from perdure.consumers.output import Output
from perdure.state import views
from perdure.state.leases import Lease


class Context:
    """Given to a tool that has a parameter of this type."""

    idempotency_key: str
    """The same in every attempt at this step, and in no other step. Pass it on to the systems that you call."""
    session_id: str
    run_id: str
    attempt: int
    """Counts from 1."""
    principal: str | None
    metadata: dict[str, Any]
    deps: Any
    """What the app's lifespan gave. It is never stored."""

    def __init__(self, lease: Lease, deps: Any, output: Output) -> None:
        submitted = lease.context()
        self.idempotency_key = views.idempotency_key(lease.run, lease.step)
        self.session_id = submitted.get("session", lease.run)
        self.run_id = lease.run
        self.attempt = lease.attempt
        self.principal = submitted.get("principal")
        self.metadata = submitted.get("metadata", {})
        self.deps = deps
        self._output = output

    def output(self, text: str) -> None:
        """Report progress. If the call is cut, the last 4,000 characters are kept as evidence."""
        self._output.write(str(text), urgent=True)
