"""Output for terminals and for programs. Stored text is never taken as markup or as control codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from perdure.ops.rendering import inert, jsonable
from perdure.state.model import attachments
from perdure.state.model.views import StepInfo

_COLOURS = {
    "done": "green",
    "failed": "red",
    "parked": "red",
    "uncertain": "yellow",
    "aborted": "yellow",
    "marker": "green",
}
_PIPE_WIDTH = 100_000  # so that lines are not folded for grep


def short(value: Any, limit: int = 200) -> str:
    text = "" if value is None else attachments.as_text(value)
    return " ".join(text[:limit].split()) + ("..." if len(text) > limit else "")


def age(since: datetime) -> str:
    seconds = max((datetime.now(UTC) - since).total_seconds(), 0)
    unit, size = next(((u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{seconds // size:.0f}{unit}"


def say(text: str, style: str = "") -> None:
    _console().print(Text(inert(text), style=style), soft_wrap=True)


def note(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"Error: {text}")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """The first column holds ids, which are never folded."""
    drawn = Table(box=None, header_style="bold", pad_edge=False)
    for number, header in enumerate(headers):
        drawn.add_column(header, overflow="fold", no_wrap=number == 0)
    for row in rows:
        cells = ("" if cell is None else str(cell) for cell in row)
        drawn.add_row(*(Text(inert(cell), style=_COLOURS.get(cell, "")) for cell in cells))
    if not drawn.row_count:
        return say(empty) if empty else None
    with (console := _console()).capture() as captured:
        console.print(drawn)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def fields(pairs: Iterable[tuple[str, object]]) -> None:
    for name, value in pairs:
        if value is not None and value != "":
            say(f"{name + ':':<11}{value}")


def evidence(steps: list[StepInfo]) -> None:
    for step in steps:
        fields([
            ("Run", step.run_id), ("Step", f"{step.step} ({step.kind} {step.name}, queue {step.queue})"),
            ("Id", step.id), ("Group", step.group),
            ("Arguments", short(step.arguments, 2000)), ("Cause", step.cause), ("Error", step.error),
            ("Attempts", step.attempts), ("Since", step.since.isoformat(timespec="seconds")), ("Output", step.output),
        ])  # fmt: skip
        if step.traceback:
            say(step.traceback)
        say("")


def emit(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(jsonable(value), indent=indent), flush=True)


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar, if the errors go to a terminal."""
    columns = (TextColumn(what), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
