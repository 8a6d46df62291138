"""Logs, as text for people or as lines of JSON. Neither holds secrets or control codes."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from perdure.consumers.execution import current
from perdure.ops.rendering import inert, jsonable
from perdure.state.common import checks
from perdure.state.common.redaction import redact

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")


def start(format: str = "text", level: str = "info") -> None:
    """JSON takes over the app's loggers too, so that a collector meets one format. It has a line for each attempt."""
    checks.choice(format, "--log-format", FORMATS)
    checks.choice(level.lower(), "--log-level", LEVELS)
    handler = logging.StreamHandler()
    if format == "json":
        handler.setFormatter(_Json())
        logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
        logging.captureWarnings(True)
        return
    handler.setFormatter(_Text("%(asctime)s %(levelname)s %(message)s"))
    for name in ("perdure", "uvicorn"):
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(level.upper())
        logger.propagate = False
    if level.lower() != "debug":
        logging.getLogger("perdure.attempt").setLevel(logging.WARNING)


def are_json() -> bool:
    return any(isinstance(handler.formatter, _Json) for handler in logging.getLogger().handlers)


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
