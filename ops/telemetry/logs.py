"""Logs, as text for people or as lines of JSON. Neither holds secrets or control codes."""

import json
import logging
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from logging.handlers import HTTPHandler, SMTPHandler, SocketHandler, SysLogHandler
from typing import Any

from perdure.consumers.execution import current
from perdure.ops.rendering import inert, jsonable
from perdure.state.common import checks, loggers
from perdure.state.common.redaction import redact

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")
_CONSOLE_STREAMS = ("stderr", "stdout", "__stderr__", "__stdout__")
_STORES = (logging.FileHandler, HTTPHandler, SMTPHandler, SocketHandler, SysLogHandler)

_handler: logging.Handler | None = None


def start(format: str = "text", level: str = "info") -> None:
    """JSON takes over the app's loggers too, so that a collector meets one format. It has a line for each attempt."""
    global _handler
    checks.choice(format, "--log-format", FORMATS)
    checks.choice(level.lower(), "--log-level", LEVELS)
    if format == "json":
        _handler = logging.StreamHandler()
        _handler.setFormatter(_Json())
        logging.basicConfig(handlers=[_handler], level=level.upper(), force=True)
        logging.captureWarnings(True)
        loggers.on_recover = partial(_attach_json, _handler, level.upper())
    else:
        _handler = _TextHandler()
        _handler.setFormatter(_Text("%(asctime)s %(levelname)s %(message)s"))
        for name in ("perdure", "uvicorn"):
            logging.getLogger(name).propagate = False
        loggers.on_recover = partial(_attach_text, _handler, level.upper())
    loggers.recover()


def are_json() -> bool:
    return _handler is not None and isinstance(_handler.formatter, _Json)


def _attach_text(handler: logging.Handler, level: str) -> None:
    for logger in map(logging.getLogger, ("perdure", "uvicorn")):
        logger.addHandler(handler)
        logger.setLevel(logger.level or level)
    if not logging.getLogger("perdure").isEnabledFor(logging.DEBUG):
        attempts = logging.getLogger("perdure.attempt")
        attempts.setLevel(attempts.level or logging.WARNING)


def _attach_json(handler: logging.Handler, level: str) -> None:
    """Take the place of the app's console handlers. Only a logger that passes nothing on gets ours."""
    own = logging.getLogger("perdure")
    own.setLevel(own.level or level)
    for logger in (logging.root, *loggers.existing().values()):
        consoles = list(filter(_is_console, logger.handlers))
        for console in consoles:
            logger.removeHandler(console)
        if logger is logging.root or (not logger.propagate and (consoles or logger is own)):
            logger.addHandler(handler)


def _is_console(handler: logging.Handler) -> bool:
    """rich's handler has a `console` in place of a `stream`."""
    stream = getattr(getattr(handler, "console", None), "file", getattr(handler, "stream", None))
    return stream is not None and any(stream is getattr(sys, name) for name in _CONSOLE_STREAMS)


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger is not None:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


class _TextHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Looks at the app's handlers for each line, because a tool can add one at any time."""

    def emit(self, record: logging.LogRecord) -> None:
        others = [each for each in _handlers_of(logging.getLogger(record.name)) if each is not self]
        if not any(_is_console(each) and record.levelno >= each.level for each in others):
            super().emit(record)
        if all(isinstance(each, logging.NullHandler) for each in others):
            # Any other kind of handler may lead to the console, where the line already is.
            for each in logging.root.handlers:
                if isinstance(each, _STORES) and record.levelno >= each.level:
                    each.handle(record)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(redact(super().format(record)))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            "pid": record.process,
        }
        if (lease := current.lease.get()) is not None:
            line |= current.describe(lease)
        if (trace := sys.modules.get("opentelemetry.trace")) and (span := trace.get_current_span()).is_recording():
            context = span.get_span_context()
            line |= {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}
        if isinstance(fields := getattr(record, "fields", None), dict):
            line = jsonable(fields) | line
        if record.exc_info:
            line["exception"] = redact(self.formatException(record.exc_info))
        return json.dumps(line, default=str, skipkeys=True)
