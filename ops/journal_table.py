"""A run's journal as a table for a terminal."""

from perdure.ops.admin.service import JournalEntry
from perdure.ops.printing import say, short, table
from perdure.state.common import handlers
from perdure.state.model import questions, status_text
from perdure.state.model.exchanges import Turn
from perdure.state.model.step_ids import place_of


def print_journal(journal: list[JournalEntry]) -> None:
    """Each step's latest traceback follows the table."""
    table(
        ("TIME (UTC)", "EVENT", "STEP", "TRY", "WHAT"),
        ((e.time.strftime("%H:%M:%S.%f")[:-3], e.type, e.step, e.attempt, _summary(e)) for e in journal),
    )
    for entry in {entry.step: entry for entry in journal if entry.traceback}.values():
        say(f"\nStep {entry.step}, attempt {entry.attempt}:\n{entry.traceback}")


def _summary(entry: JournalEntry) -> str:
    details = entry.details
    match entry.type:
        case "intent" if details.get("question"):
            return f"asks {short(questions.from_input(entry.data)['question'])}"
        case "intent":
            handler = handlers.parse(details["handler"])
            kind = "harness" if details.get("harness") else "model request" if place_of(entry.step or "") else "step"
            what = kind if handler.kind == "agent" else f"{handler.name} ({details.get('mode', details['replay'])})"
            inside = f", with {short(entry.data)}" if entry.data else ""
            return f"{'undo ' * (handler.kind == 'undo')}{what}{inside} on {details['worker']}"
        case "files":
            changes = [*entry.data["written"], *(f"-{path}" for path in entry.data["removed"])]
            return short(f"{details['volume']}: {', '.join(changes)}")
        case "marker" if "usage" in details:
            turn = Turn(entry.data)
            return short(" ".join([turn.text(), *(f"{call.name}({short(call.arguments)})" for call in turn.calls())]))
        case "marker":
            source = f" (from {details['reused']})" if "reused" in details else ""
            return ("" if details["ok"] else "error: ") + short(entry.extra or entry.data) + source
        case "aborted":
            why = short(status_text.explain(details["cause"], details.get("detail"), entry.data))
            return f"{why}; output: {short(entry.extra[-200:])}" if entry.extra else why
        case "context":
            return short(entry.data.get("summary"))
        case "not_done":
            return "the reconciler found no trace" + ("" if details["believed"] else ", but it is too early to be sure")
        case "spawned":
            return f"{details['total']:,} of {handlers.parse(details['handler'])}"
        case "resolved" | "retried" | "discarded" | "cancelled" | "decided" if entry.data:
            said = [details.get("decision"), entry.data["by"] and f"by {entry.data['by']}", entry.data["reason"]]
            said.append("token" in entry.data and f"with the token {entry.data['token']}")
            return short(", ".join(filter(None, said)))
    return short(entry.data if entry.data is not None else ", ".join(map(str, details.values())))
