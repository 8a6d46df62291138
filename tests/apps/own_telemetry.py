"""An app that sets up logging or tracing in the way that SETUP names, at the time that WHEN names."""

import io
import logging
import logging.config
import os
import sys

from perdure import App, Context, ToolError, tool

log = logging.getLogger("shop")

HANDLERS = {
    "console": {"class": "logging.StreamHandler", "formatter": "own"},
    "file": {"class": "logging.FileHandler", "filename": "app.log", "formatter": "own"},
}
INI = """
[loggers]
keys=root
[handlers]
keys=console
[formatters]
keys=
[logger_root]
handlers=console
[handler_console]
class=StreamHandler
args=(sys.stdout,)
"""


class Bridge(logging.Handler):
    """As the one that people copy from loguru's manual."""

    def emit(self, record):
        print(record.getMessage(), file=sys.stderr)


def configure(**settings):
    formatters = {"own": {"format": "OWN %(message)s"}}
    logging.config.dictConfig({"version": 1, "formatters": formatters, "handlers": HANDLERS, **settings})


def rich_handler():
    from rich.console import Console
    from rich.logging import RichHandler

    logging.getLogger("perdure").addHandler(RichHandler(console=Console(width=1000)))


def own_provider():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda span: f"OWN {span.name}\n")))
    trace.set_tracer_provider(provider)


SETUPS = {
    "nothing": lambda: None,
    "dictConfig": lambda: configure(root={"handlers": ["console", "file"], "level": "WARNING"}),
    "dictConfig, empty": configure,
    "dictConfig, keeping loggers": lambda: configure(disable_existing_loggers=False, root={"handlers": ["console"]}),
    "dictConfig, level of perdure": lambda: configure(loggers={"perdure": {"level": "INFO"}}),
    "dictConfig, console of perdure": lambda: configure(loggers={"perdure": {"handlers": ["console"]}}),
    "dictConfig, file of perdure": lambda: configure(loggers={"perdure": {"handlers": ["file"], "propagate": False}}),
    "dictConfig, perdure propagates": lambda: configure(
        loggers={"perdure": {"propagate": True}}, root={"handlers": ["console", "file"]}
    ),
    "dictConfig, console of the app": lambda: configure(
        loggers={"shop": {"handlers": ["console"], "propagate": False}}
    ),
    "fileConfig": lambda: logging.config.fileConfig(io.StringIO(INI)),
    "basicConfig": lambda: logging.basicConfig(level="INFO"),
    "basicConfig, force": lambda: logging.basicConfig(level="ERROR", stream=sys.stdout, force=True),
    "bridge on the root": lambda: logging.basicConfig(handlers=[Bridge()], force=True),
    "console on the root": lambda: logging.root.addHandler(logging.StreamHandler()),
    "console on perdure": lambda: logging.getLogger("perdure").addHandler(logging.StreamHandler()),
    "rich on perdure": rich_handler,
    "provider": own_provider,
}


def set_up(when):
    if os.environ.get("WHEN", "import") == when:
        SETUPS[os.environ.get("SETUP", "nothing")]()
        if "BROKEN" in os.environ:
            raise RuntimeError("no database")


def lifespan():
    set_up("lifespan")
    yield


@tool(replay="safe")
def refuse():
    set_up("tool")
    log.error("the app's own line")
    logging.getLogger("perdure.step").warning("with %s", os.environ.get("BANK_KEY"))
    raise ToolError("out of stock")


def look_up(ctx: Context):
    logging.getLogger("perdure.step").warning("a line from the reconciler")


@tool(reconcile=look_up)
def pay():
    return "paid"


set_up("import")
app = App(tasks=[refuse, pay], lifespan=lifespan)
