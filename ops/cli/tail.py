"""The command that follows events."""

from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.cli import options
from perdure.ops.cli.options import Namespace, Url
from perdure.ops.printing import short
from perdure.ops.rendering import inert
from perdure.producers.client import Client
from perdure.state.common.errors import InvalidInput
from perdure.state.model.live_events import Event, OutputDelta, ProgressReported, RunAccepted, TextDelta, ThinkingDelta
from perdure.state.model.status_text import INCOMPLETE, progress

_SHOWN = (
    "name", "tool", "input", "result", "reason", "id", "question", "choices", "outcome", "answer", "decision", "patch",
    "status", "kind",
)  # fmt: skip


def tail(
    run: Annotated[str, typer.Argument(help="A run's id or, with --session, a session's.")],
    session: Annotated[bool, typer.Option("--session", help="Follow a whole session, until stopped.")] = False,
    children: Annotated[bool, typer.Option("--children", help="Also follow the run's descendants.")] = False,
    after: Annotated[str | None, typer.Option(help="An event's cursor, to go on from.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each event.")] = False,
) -> None:
    """Follow a run's events until it ends."""
    if session and children:
        raise InvalidInput("--children is for one run: leave out --session, and give a run's id.")
    client, printer = Client(options.locate(url, namespace), namespace=namespace), _Printer(run if children else None)
    for event in client.session(run).events(after) if session else client.run(run).events(after, children=children):
        printing.emit({"type": event.type, **vars(event)}, indent=None) if json else printer.show(event)


class _Printer:
    """With a `top` run, the lines of the others say whose they are."""

    def __init__(self, top: str | None) -> None:
        self._top, self._names = top, dict[str | None, str]()
        self._is_mid_line, self._speaker = False, top

    def show(self, event: Event) -> None:
        if isinstance(event, RunAccepted) and event.parent_id:
            self._names[event.run_id] = event.name
        if isinstance(event, TextDelta | OutputDelta):
            if self._top and event.run_id != self._speaker:
                self._line(event, "")
            print(inert(event.text), end="", flush=True)
            self._is_mid_line = not event.text.endswith("\n")
        elif not isinstance(event, ThinkingDelta) and getattr(event, "kind", None) != "intent":
            self._line(event, _summary(event))

    def _line(self, event: Event, what: str) -> None:
        whose = [self._names.get(event.run_id), event.run_id] if self._top not in (None, event.run_id) else []
        label = " ".join(filter(None, [*whose, event.step, event.type]))
        printing.say("\n" * self._is_mid_line + f"[{label}] {what}".rstrip(), "dim")
        self._is_mid_line, self._speaker = False, event.run_id


def _summary(event: Event) -> str:
    if isinstance(event, ProgressReported):
        return short(progress(event.done, event.total, event.message))
    if incomplete := getattr(event, "incomplete", None):
        return INCOMPLETE[incomplete]
    if handoff := getattr(event, "handoff", None):
        return f"hands over to {handoff}"
    return " ".join(short(value) for name in _SHOWN if (value := getattr(event, name, None)) is not None)
