"""Keep perdure's own loggers working, and free of secrets, whatever the app does to `logging`."""

import logging
from collections.abc import Callable

from perdure.state.common.redaction import redact

on_recover: Callable[[], None] = lambda: None  # noqa: E731
"""Set by a command that has a handler of its own to put back."""


class _AlwaysEnabled(logging.Logger):
    """dictConfig and fileConfig disable every logger that they do not name, and a tool can call them at any time."""

    disabled = property(lambda self: False, lambda self, value: None)


def recover() -> None:
    """Call after the app's module or its lifespan has run."""
    for name, logger in existing().items():
        if name.partition(".")[0] == "perdure":
            logger.disabled = False
            logger.addFilter(_redact)
            if type(logger) is logging.Logger:
                logger.__class__ = _AlwaysEnabled
    on_recover()


def existing() -> dict[str, logging.Logger]:
    known = logging.root.manager.loggerDict.copy()
    return {name: logger for name, logger in known.items() if isinstance(logger, logging.Logger)}


def _redact(record: logging.LogRecord) -> bool:
    """The app's handlers have formatters of their own. Only warnings and errors quote the text of an error."""
    if record.levelno < logging.WARNING:
        return True
    if (message := record.getMessage()) != (redacted := redact(message)):
        record.msg, record.args = redacted, ()
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
    return True
