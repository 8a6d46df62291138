"""A journal's entries as the dashboard shows them: long values are cut, and files are only described."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from perdure.ops.admin.service import journal_entry
from perdure.state.common import codec, handlers, identifiers
from perdure.state.model import attachments, events, evidence, prompts, status_text
from perdure.state.model.events import Entry
from perdure.state.model.exchanges import Exchange, Message, Turn
from perdure.state.model.prompts import File
from perdure.state.model.usage import from_counters

ENTRIES_PER_PAGE = 300
_SHOWN_CHARS = 20_000
_UNUSED = frozenset(("handler", "hash", "replay", "seen"))


def clipped(value: Any) -> Any:
    value = attachments.labelled(value)[0]
    text = codec.as_text(value)
    if len(text) <= _SHOWN_CHARS:
        return value
    return f"{text[:_SHOWN_CHARS]}\n[... {len(text) - _SHOWN_CHARS:,} more characters. The HTTP API has them all.]"


def of(entries: Iterable[Entry], *, with_tracebacks: bool) -> list[dict[str, Any]]:
    return [_moment(entry, with_tracebacks) for entry in entries]


def _moment(stored: Entry, with_traceback: bool) -> dict[str, Any]:
    entry, traceback = evidence.of_entry(stored)
    plain = journal_entry(entry)
    shown = {"id": entry.id, "run": entry.run, "time": plain.time, "type": plain.type, "step": plain.step}
    shown |= {"attempt": plain.attempt} | {name: fact for name, fact in plain.details.items() if name not in _UNUSED}
    if traceback and with_traceback:
        shown["traceback"] = traceback
    if usage := plain.details.get("usage"):
        shown["usage"] = from_counters(usage)
    if handler := plain.details.get("handler"):
        shown["kind"], shown["agent"], shown["name"] = handlers.parse(handler)
    try:
        return shown | _content(entry)
    except (KeyError, TypeError, ValueError, AttributeError):  # a damaged entry must not hide the others
        return shown | {"data": clipped(entry.data)}


def files_of(entry: Entry) -> tuple[File, ...]:
    """In the order of the numbers that `of` gives them."""
    if _is_prompt(entry):
        return prompts.files_of(entry.data)
    if isinstance(entry.event, events.Appended):
        return tuple(file for message in _appended(entry) for file in message.files)
    return attachments.labelled(entry.data)[1]


def _content(entry: Entry) -> dict[str, Any]:
    if _is_prompt(entry):
        return {"data": clipped(prompts.text_of(entry.data)), "files": _described(files_of(entry), count())}
    match event := entry.event:
        case events.Marker() if hasattr(event, "usage"):
            return _reply(Turn(entry.data))
        case events.Marker() if event.attachments and entry.data is not None:
            data = entry.data["answer"] if event.harness else entry.data
            return {"data": attachments.show(data).text, "files": _described(files_of(entry), count())}
        case events.Marker():
            return {"data": clipped(entry.extra or (entry.data["answer"] if event.harness else entry.data))}
        case events.Aborted():
            return {"why": status_text.explain(event.cause, event.detail, entry.data), "output": entry.extra}
        case events.Spawned() if event.total == 1:
            return {"child": identifiers.child_run_id(entry.run, event.step, 0)}
        case events.Asked():
            return {"data": clipped(entry.data), "problem": entry.extra}
        case events.Appended():
            numbers = count()
            return {"messages": [_message(each, numbers) for each in _appended(entry)]}
        case events.Checkpoint():
            return {"data": clipped(entry.data.get("summary"))}
    return {"data": clipped(entry.data)}


def _is_prompt(entry: Entry) -> bool:
    event = entry.event
    return isinstance(event, events.Joined) or (isinstance(event, events.Input) and event.handler.startswith("agent:"))


def _reply(turn: Turn) -> dict[str, Any]:
    settled = {call: {"ok": result.ok, "data": clipped(result.text)} for call, result in turn.settled_results().items()}
    calls = [
        {"name": call.name, "arguments": clipped(call.arguments), "settled": settled.get(number)}
        for number, call in enumerate(turn.calls(), 1)
    ]
    said = {"text": clipped(turn.text()), "thinking": clipped(turn.thinking()), "calls": calls}
    return said | {"handoff": turn.handoff(), "incomplete": turn.incomplete()}


def _appended(entry: Entry) -> Iterator[Message]:
    return (message for plain in entry.data for message in Exchange.from_plain(plain).messages())


def _message(message: Message, numbers: Iterator[int]) -> dict[str, Any]:
    calls = [{"name": call.name, "arguments": clipped(call.arguments), "id": call.id} for call in message.tool_calls]
    shown = {"role": message.role, "text": clipped(message.content), "calls": calls, "ok": not message.is_error}
    return shown | {"answers": message.tool_call_id, "files": _described(message.files, numbers)}


def _described(files: Iterable[File], numbers: Iterator[int]) -> list[dict[str, Any]]:
    return [
        {"number": next(numbers), "name": file.name, "media_type": file.media_type, "size": len(file.data)}
        for file in files
    ]
