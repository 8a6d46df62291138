"""Output for terminals and for programs. Stored text is never taken as markup or as control codes."""

import base64
import dataclasses
import json
import logging
import math
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from perdure.state import codec

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    "done": "green",
    "failed": "red",
    "parked": "red",
    "uncertain": "yellow",
    "aborted": "yellow",
    "marker": "green",
}
_PIPE_WIDTH = 100_000  # so that lines are not folded for grep


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], codec.well_formed(text))


def short(value: Any, limit: int = 200) -> str:
    text = "" if value is None else codec.as_text(value)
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


def emit(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(_jsonable(value), indent=indent), flush=True)


def start_logging(level: int = logging.INFO) -> None:
    class Inert(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Inert("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("perdure")
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no NaN
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else value
