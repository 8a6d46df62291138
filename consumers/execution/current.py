"""The step that the running code belongs to, for log lines and spans."""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from perdure.state.common import handlers
from perdure.state.common.errors import CorruptData
from perdure.state.model.leases import Lease

lease: ContextVar[Lease | None] = ContextVar("perdure_lease", default=None)

_LONGEST_SESSION_ID = 200


def submitted(lease: Lease) -> dict[str, Any]:
    """The run's submission options. A step whose data is corrupt is still logged and traced."""
    with suppress(CorruptData):
        if isinstance(context := lease.context(), dict):
            return context
    return {}


def describe(lease: Lease) -> dict[str, Any]:
    handler = handlers.parse(lease.handler)
    fields = {
        "session": submitted(lease).get("session", lease.run)[:_LONGEST_SESSION_ID],
        "run": lease.run,
        "step": lease.step,
        "attempt": lease.attempt,
        "mode": lease.mode,
        "queue": lease.queue,
        "agent": handler.agent,
        "tool": None if handler.kind == "agent" else handler.name,
    }
    return {name: value for name, value in fields.items() if value is not None}
