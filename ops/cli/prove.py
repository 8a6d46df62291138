"""Commands that check a run against the outside world."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Any

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Namespace, Url
from perdure.ops.printing import short
from perdure.state.common import settings
from perdure.state.common.errors import InvalidInput

_OWN_QUEUE = "verify"


def verify(
    run: str,
    app: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:app", help="Run the reconcilers here. Default: PERDURE_APP, or else the workers do."
        ),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for the reconcilers.")] = 30.0,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Ask the reconcilers whether a run's finished effects still hold. Exits with 1 if one is missing or unknown."""
    url, app = options.locate(url, namespace), app or settings.read("PERDURE_APP")
    with ExitStack() as stack:
        if app:
            from perdure.consumers.definitions.app import load
            from perdure.ops.testing.harness import worker

            stack.enter_context(worker(load(app), url, namespace=namespace, queues=[_OWN_QUEUE], schedules=False))
        checks = Admin(url, namespace=namespace).verify(run, timeout=timeout, queue=_OWN_QUEUE if app else None)
    if json:
        printing.emit(checks)
    else:
        printing.table(
            ("STEP", "TOOL", "ARGUMENTS", "VERDICT", "DETAIL"),
            ((f"{c.run_id}:{c.step}", c.tool, short(c.arguments), c.verdict, short(c.detail, 400)) for c in checks),
            empty="The run has no finished effect to check.",
        )
    if any(check.verdict in ("missing", "unknown") for check in checks):
        raise typer.Exit(1)


def drill(
    app: Annotated[str, typer.Argument(metavar="MODULE:app")],
    agent: Annotated[str, typer.Argument(help="An agent, or a task.")],
    prompt: Annotated[str, typer.Argument(help="For a task, its arguments as JSON.")],
    check: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="Checks the outside world after each run. Default: the app module's drill_check.",
        ),
    ] = None,
    reset: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION", help="Resets it before each run. Default: the app module's drill_reset."
        ),
    ] = None,
    signal: Annotated[list[str] | None, typer.Option(metavar="NAME=JSON", help="A signal to send to each run.")] = None,
    only: Annotated[str | None, typer.Option(help="Only the windows of this tool, or of 'model'.")] = None,
    real_time: Annotated[bool, typer.Option("--real-time", help="Do not skip sleeps and settle times.")] = False,
    timeout: Annotated[float, typer.Option(help="Seconds that one run may take.")] = 120.0,
    json: Json = False,
) -> None:
    """Kill a worker in every window of every step of a run, on a private Redis. Your tools really run."""
    from perdure.ops.drill.report import HEADERS
    from perdure.ops.drill.runner import Drill

    signals = {}
    for given in signal or ():
        name, _, payload = given.partition("=")
        signals[name] = options.parse_json(payload or "null", f"--signal {name}", "paid='{\"cents\": 5}'")
    printing.note(
        "Warning: the drill really runs your tools and calls your model, many times, and approves every request."
    )
    report = Drill(
        app, agent, prompt, check=_function(check), reset=_function(reset), signals=signals, only=only,
        real_time=real_time, timeout=timeout, progress=printing.note,
    ).run()  # fmt: skip
    if json:
        printing.emit(report.windows)
    else:
        printing.table(HEADERS, report.rows())
        printing.say(f"\n{report.summary()}", "red" if report.violations else "green")
    if report.violations:
        raise typer.Exit(1)


def _function(path: str | None) -> Callable[..., Any] | None:
    from perdure.consumers.definitions.app import import_module

    if path is None:
        return None
    module, _, name = path.partition(":")
    if not callable(found := getattr(import_module(module), name, None)):
        raise InvalidInput(f"{path} is not a function. Name one as MODULE:FUNCTION.")
    return found  # type: ignore[no-any-return]
