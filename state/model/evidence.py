"""A traceback is stored after an attempt's output, in the same payload, so that every release can read it."""

from dataclasses import replace

from perdure.state.model import events

_MARK = "\x1e\n--- traceback ---\n"  # with a record separator, so that ordinary output is not taken for it
_RECONCILERS = "In its reconciler:\n"


def join(output: str, traceback: str) -> str:
    return output + _MARK + traceback


def split(stored: str | None) -> tuple[str | None, str | None]:
    """The output and the traceback."""
    output, mark, traceback = stored.rpartition(_MARK) if isinstance(stored, str) else ("", "", "")
    return (output or None, traceback) if mark else (stored or None, None)


def with_reconcilers(stored: str | None, traceback: str) -> str:
    """The call's evidence, with its reconciler's latest traceback after its own."""
    output, earlier = split(stored)
    own = (earlier or "").partition(_RECONCILERS)[0].rstrip()
    return join(output or "", f"{own}\n\n{_RECONCILERS}{traceback}".lstrip())


def of_entry(entry: events.Entry) -> tuple[events.Entry, str | None]:
    """The journal entry without its traceback, and that traceback."""
    if isinstance(entry.event, events.Aborted):
        output, traceback = split(entry.extra)
        return replace(entry, extra=output), traceback
    if isinstance(entry.event, events.Marker) and not entry.event.ok and (parts := split(entry.data))[1]:
        return replace(entry, data=parts[0], extra=None), parts[1]
    return entry, None
