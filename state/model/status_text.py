"""Why a step or a run is where it is, in words."""

from typing import Any

from perdure.state.common import handlers
from perdure.state.model.events import from_millis
from perdure.state.model.records import Notice, Step
from perdure.state.model.step_ids import place_of

_CAUSES = {
    "crash": "its process died",
    "hang": "it passed its deadline and could not be interrupted",
    "lost": "its worker went silent",
    "drain": "its worker was stopped",
    "forgotten": "Redis lost the record of how it ended, as in a failover",
    "imported": "it was under way when its session was exported or moved",
    "erased": "its session is being erased",
    "policy": 'an attempt was cut, and the tool is now replay="never"',
    "corrupt": "its stored data is corrupt",
    "cancelled": "its run was cancelled",
    "parent": "the tool or run that started it stopped",
    "deadline": "its run's deadline passed",
    "budget": "its budget is spent",
}
COMMITTED_EARLY = "The function of ctx.transaction committed by itself"
INCOMPLETE = {"cut": "cut at the model's token limit", "empty": "empty"}
HOW_TO_DECLARE = "(a tool that knows it failed can raise ToolError, or Transient if nothing happened)"
"""Stored after a `never` tool's exception. The first release knows it by these words."""
HOW_TO_AVOID = f'{HOW_TO_DECLARE[:-1]}, and one that may run twice can have replay="safe")'


def with_advice(error: str) -> str:
    return error.replace(HOW_TO_DECLARE, HOW_TO_AVOID)


def explain(cause: str | None, detail: str | None, error: str | None) -> str | None:
    """Why an attempt or a run ended, from the script's cause and detail or from the worker's own error."""
    if cause not in _CAUSES:
        return error
    detail = detail or (error if cause == "corrupt" else None)
    return _CAUSES[cause] + (f" ({detail})" if detail else "")


def step_error(record: Step | Notice, error: str | None) -> str | None:
    handler = handlers.parse(record["handler"])
    if record.get("cause") == "unknown":
        return f"no worker on queue {record['queue']!r} knows the {handler}"
    if record.get("cause") == "elsewhere":
        return f"it goes to another worker, which knows the {handler}"
    why = explain(record.get("cause"), record.get("detail"), error and with_advice(error))
    if record.get("place") == "uncertain" and str(record.get("spawned")).startswith(f"stray {record.get('doubted')} "):
        return f"{why}, and a process or thread that it started may still be running, so a NotDone is not trusted"
    return why


def by_whom(by: str | None, reason: str | None) -> str:
    return (f" by {by}" if by else "") + (f" ({reason})" if reason else "")


def progress(done: float, total: float | None, message: str | None) -> str:
    return f"{done}" + ("" if total is None else f" of {total}") + (f": {message}" if message else "")


def end_of_pause(run: str) -> str:
    return f"the end of a pause: perdure resume {run}"


def waits_for(record: Step, id: str, error: str | None, more: Any, ahead: str, *, served: bool) -> str:
    """`more` is what a tool's branches wait for, or else what its reconciler last said."""
    what = _describe(record)
    unserved = "" if served else f"; no worker serves queue {record['queue']!r}: start `perdure worker MODULE:app`"
    if record.get("paused"):
        unserved = f"; queue {record['queue']!r} is paused: perdure queues resume {record['queue']}"
    elif record.get("suspended"):
        unserved = "; RQ is suspended: rq resume"
    due = from_millis(record["due"]).isoformat(timespec="seconds") if "due" in record else None
    checked = f" Its reconciler could not tell: {more}." if more and "wait" not in record else ""
    match record.get("wait"):
        case "approval":
            return f"approval of {what}: perdure approvals approve {id}" + (f", by {due}" if due else "")
        case "question":
            return f"an answer to its question: perdure questions answer {id} VALUE" + (f", by {due}" if due else "")
        case "effect" if record["behind"] != "the archive":
            return f"step {record['behind']}, which has the same business key, to be settled"
        case "archive" | "effect":
            return "a worker that has PERDURE_ARCHIVE_URL to bring a session back from the archive"
        case "pause":
            return end_of_pause(record["paused_by"])
        case "limit":
            return f"its turn under {record['limit']}, before {what}{unserved}"
        case "document":
            return f"another call to finish with the document or the workspace that {what} uses"
        case "inner":
            return (more or "an operator's decision on one of its steps") + (
                f"; it wakes at {due}{unserved}" if due else ""
            )
    match record["place"]:
        case "uncertain":
            return (
                f"a person to find out whether {what} took effect, because {error}.{checked} "
                f"Then: perdure uncertain resolve {id} --done JSON | --not-done | --fail"
            )
        case "parked" | "unreadable":
            error = error and error.removesuffix(".")
            return f"a person, because {what} is parked: {error}. After a fix: perdure parked retry {record['run']}"
        case "stopped":
            return "a retry of its run"
        case "inbox" if ahead:
            return f"its turn in the session, after {ahead}{unserved}"
        case "delayed" if record.get("awaits") == "":
            why = f", which a worker has left out: {record['lacks']}" if "lacks" in record else unserved
            return f"a worker that can run the agent {handlers.parse(record['handler']).agent}{why}"
        case "delayed" if "awaits" in record:
            return f"the MCP server {record['awaits']}, whose tools no worker has listed yet: perdure doctor says why"
        case _ if record.get("mode") == "reconcile":
            when = f" The next check is at {due}" if due else ""
            return f"its reconciler to find out whether {what} took effect, because {error}.{checked}{when}{unserved}"
        case "running":
            return f"{what} to finish (attempt {record['attempt']})"
        case "delayed" if "needs" in record:
            return f"a worker whose perdure reads format {record['needs']}"
        case "delayed" if record.get("cause") in ("unknown", "elsewhere"):
            return f"a worker that can run it: {error}"
        case _ if due:
            return (f"a retry of {what} at {due}, after: {error}" if error else f"its time, {due}") + unserved
    return f"a worker to start {what}{unserved}"


def _describe(record: Step) -> str:
    handler = handlers.parse(record["handler"])
    if record.get("harness"):
        return f"the harness {handler.name}"
    if "parent" in record and place_of(record["id"]) is None:
        return f"a step inside {handler.name}"
    if handler.kind == "agent":
        return "the model request"
    return f"the {'compensation' if handler.kind == 'undo' else 'call'} of {handler.name}"
