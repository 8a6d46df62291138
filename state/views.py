"""Runs and steps as users see them: a status, and in words what each waits for."""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from perdure.state import codec, handlers
from perdure.state.errors import CorruptData
from perdure.state.events import from_millis


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    UNCERTAIN = "uncertain"
    PARKED = "parked"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class StepInfo:
    """An unfinished step, with the evidence from its latest attempt."""

    id: str
    """Names the latest attempt. `Admin.resolve` takes it."""
    run_id: str
    step: str
    kind: str
    """'model' or 'tool'."""
    name: str
    """The tool's name, or for a model request the agent's."""
    queue: str
    status: Status
    attempts: int
    since: datetime
    waits_for: str
    due: datetime | None
    cause: str | None
    error: str | None
    output: str | None
    arguments: Any
    """A tool's arguments. Only the lists of parked and uncertain steps load them."""

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.run_id, self.step)


@dataclass(frozen=True)
class RunInfo:
    """A run at one moment."""

    id: str
    status: Status
    kind: str
    """'agent' or 'task'."""
    name: str
    session_id: str
    principal: str | None
    metadata: dict[str, Any]
    accepted: datetime
    ended: datetime | None
    waits_for: str | None
    behind: str | None
    """The session's active run, while this one waits for its turn."""
    error: str | None
    steps: tuple[StepInfo, ...]


# A run shows the first of these that one of its steps has.
_URGENCY = (Status.UNCERTAIN, Status.PARKED, Status.RUNNING, Status.QUEUED, Status.WAITING, Status.FAILED)
_STATUS_OF_PLACE = {
    "inbox": Status.QUEUED,
    "queued": Status.QUEUED,
    "running": Status.RUNNING,
    "delayed": Status.WAITING,
    "uncertain": Status.UNCERTAIN,
    "stopped": Status.FAILED,
}
_CAUSES = {
    "crash": "its process died",
    "hang": "it passed its deadline and could not be interrupted",
    "lost": "its worker went silent",
    "drain": "its worker was stopped",
    "policy": 'an attempt was cut, and the tool is now replay="never"',
    "corrupt": "its stored data is corrupt",
}


def idempotency_key(run: str, step: str) -> str:
    return f"{run}:{step}"


def step_order(step: str) -> list[tuple[int, str]]:
    return [(len(part), part) for part in step.split(".")]


def explain(cause: str | None, detail: str | None, error: str | None) -> str | None:
    """Why an attempt ended, from the script's cause and detail or from the worker's own error."""
    if cause not in _CAUSES:
        return error
    detail = detail or (error if cause == "corrupt" else None)
    return _CAUSES[cause] + (f" ({detail})" if detail else "")


def run_info(reply: list[Any]) -> RunInfo:
    record = json.loads(reply[0])
    context = _readable(reply[1])
    context = context if isinstance(context, dict) else {}
    steps = sorted((_step_info(step, reply[3].decode()) for step in reply[4]), key=lambda s: step_order(s.step))
    foremost = min(steps, key=lambda step: _URGENCY.index(step.status), default=None)
    ended = "status" in record
    target = handlers.parse(record["handler"])
    return RunInfo(
        id=record["id"],
        status=Status(record["status"]) if ended else foremost.status if foremost else Status.PARKED,
        kind=target.kind,
        name=target.name,
        session_id=context.get("session", record["id"]),
        principal=context.get("principal"),
        metadata=context.get("metadata", {}),
        accepted=from_millis(record["accepted"]),
        ended=from_millis(record["ended"]) if ended else None,
        waits_for=None if ended else foremost.waits_for if foremost else "a repair: its steps are missing",
        behind=reply[3].decode() or None,
        error=_readable(reply[2]),
        steps=tuple(steps),
    )


def _step_info(reply: list[Any], ahead: str) -> StepInfo:
    record = json.loads(reply[0])
    handler = handlers.parse(record["handler"])
    cause = record.get("cause")
    error = explain(cause, record.get("detail"), _readable(reply[1]))
    if cause == "unknown":
        error = f"no worker on queue {record['queue']!r} knows the {handler}"
    elif cause == "elsewhere":
        error = f"it goes to another worker, which knows the {handler}"
    attempt_id = f"{record['run']}:{record['id']}:{record['attempt']}"
    return StepInfo(
        id=attempt_id,
        run_id=record["run"],
        step=record["id"],
        kind="model" if handler.kind == "agent" else "tool",
        name=handler.name,
        queue=record["queue"],
        status=_STATUS_OF_PLACE.get(record["place"], Status.PARKED),
        attempts=record["attempt"],
        since=from_millis(record["since"]),
        waits_for=_waits_for(record, attempt_id, error, ahead, served=reply[4] > 0),
        due=from_millis(record["due"]) if "due" in record else None,
        cause=cause,
        error=error,
        output=_readable(reply[2]),
        arguments=_readable(reply[3]),
    )


def _waits_for(record: dict[str, Any], attempt_id: str, error: str | None, ahead: str, *, served: bool) -> str:
    handler = handlers.parse(record["handler"])
    what = "the model request" if handler.kind == "agent" else f"the call of {handler.name}"
    unserved = "" if served else f"; no worker serves queue {record['queue']!r}: start `perdure worker MODULE:app`"
    match record["place"]:
        case "running":
            return f"{what} to finish (attempt {record['attempt']})"
        case "queued":
            return f"a worker to start {what}{unserved}"
        case "inbox":
            return f"its turn in the session, after {ahead}{unserved}"
        case "delayed" if record.get("cause") in ("unknown", "elsewhere"):
            return f"a worker that can run it: {error}"
        case "delayed":
            due = from_millis(record["due"]).isoformat(timespec="seconds")
            return (f"a retry of {what} at {due}, after: {error}" if error else f"its time, {due}") + unserved
        case "uncertain":
            return (
                f"a person to find out whether {what} took effect, because {error}. "
                f"Then: perdure uncertain resolve {attempt_id} --done JSON | --not-done | --fail"
            )
        case "stopped":
            return "a retry of its run"
    return f"a person, because {what} is parked: {error}. After a fix: perdure parked retry {record['run']}"


def _readable(payload: bytes) -> Any:
    """Evidence that is itself corrupt must not hide the run that it belongs to."""
    try:
        return codec.decode(payload)
    except CorruptData as error:
        return f"<{error}>"
