"""A run's journal as the dashboard shows it: each entry in words, with long values truncated."""

from typing import Any

from perdure.ops.admin.service import journal_entry
from perdure.state.common import codec, handlers, identifiers
from perdure.state.model import attachments, events, evidence, prompts, status_text
from perdure.state.model.events import Entry
from perdure.state.model.exchanges import Turn
from perdure.state.model.usage import from_counters

_SHOWN_CHARS = 20_000
_SHOWN_CHILDREN = 50


def clipped(value: Any) -> Any:
    value = attachments.labelled(value)[0]
    text = codec.as_text(value)
    if len(text) <= _SHOWN_CHARS:
        return value
    return f"{text[:_SHOWN_CHARS]}\n[... {len(text) - _SHOWN_CHARS:,} more characters. The HTTP API has them all.]"


def moment(stored: Entry, *, with_traceback: bool) -> dict[str, Any]:
    entry, traceback = evidence.of_entry(stored)
    plain = journal_entry(entry)
    shown = {"time": plain.time, "type": plain.type, "step": plain.step, "attempt": plain.attempt, **plain.details}
    if traceback and with_traceback:
        shown["traceback"] = traceback
    if usage := plain.details.get("usage"):
        shown["usage"] = from_counters(usage)
    if handler := plain.details.get("handler"):
        shown["kind"], _, shown["name"] = handlers.parse(handler)
    try:
        return shown | _content(entry)
    except (KeyError, TypeError, AttributeError):  # a damaged entry must not hide the others
        return shown | {"data": clipped(entry.data)}


def _content(entry: Entry) -> dict[str, Any]:
    match event := entry.event:
        case events.Input() if event.handler.startswith("agent:"):
            files = [f"{file.name or 'file'} ({file.media_type})" for file in prompts.files_of(entry.data)]
            return {"data": clipped(prompts.text_of(entry.data)), "files": files}
        case events.Marker() if hasattr(event, "usage"):
            turn = Turn(entry.data)
            calls = [{"name": call.name, "arguments": clipped(call.arguments)} for call in turn.calls()]
            return {"text": clipped(turn.text()), "calls": calls, "rejected": entry.data.get("rejected", {})}
        case events.Marker():
            return {"data": clipped(entry.extra or entry.data)}
        case events.Aborted():
            return {"why": status_text.explain(event.cause, event.detail, entry.data), "output": entry.extra}
        case events.Spawned():
            shown = range(min(event.total, _SHOWN_CHILDREN))
            return {"children": [identifiers.child_run_id(entry.run, event.step, index) for index in shown]}
        case events.Checkpoint():
            return {"data": clipped(entry.data.get("summary"))}
    return {"data": clipped(entry.data)}
