"""Commands for the steps that need a person."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.admin.parked import ParkedFilter
from perdure.ops.cli import options
from perdure.ops.cli.options import By, Json, Namespace, Reason, Url
from perdure.ops.cli.submit import print_changed
from perdure.ops.printing import age, short
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput
from perdure.state.model.views import StepInfo

parked = typer.Typer(help="The dead-letter queue.", no_args_is_help=True)
uncertain = typer.Typer(help="Calls that may or may not have taken effect.", no_args_is_help=True)

Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")]
All = Annotated[bool, typer.Option("--all", help="Every parked run.")]
Name = Annotated[
    str | None, typer.Option("--name", "--agent", "--task", "--tool", help="Only this agent, task or tool.")
]
Queue = Annotated[str | None, typer.Option(help="Only steps from this queue.")]
Session = Annotated[str | None, typer.Option(help="Only this session.")]
Cause = Annotated[
    str | None, typer.Option(help="Only this cause, as the list shows it: crash, exhausted or mismatch, for example.")
]
Error = Annotated[str | None, typer.Option(help="Only steps whose error contains this text.")]
Group = Annotated[str | None, typer.Option(help="Only this group, as the list shows it.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only steps that were parked at this time or before.")]
Steps = Annotated[
    list[str] | None, typer.Option("--step", metavar="ID", help="Exactly this parked attempt. Repeat it for more.")
]
Expect = Annotated[int | None, typer.Option(help="Change nothing unless exactly this many parked steps match.")]


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time
    raise InvalidInput(f"--until is {checks.brief(text)}: pass a time with its zone, such as 2030-01-31T09:30:00Z.")


def _add_reading_command(command: str, summary: str, render: Callable[[list[StepInfo]], None]) -> None:
    @parked.command(command, help=summary)
    def read(
        runs: Runs = None,
        all: All = False,
        name: Name = None,
        queue: Queue = None,
        session: Session = None,
        cause: Cause = None,
        error: Error = None,
        group: Group = None,
        until: Until = None,
        url: Url = None,
        namespace: Namespace = None,
        json: Json = False,
    ) -> None:
        admin = options.admin(url, namespace)
        filters = ParkedFilter(name=name, queue=queue, session=session, cause=cause, error=error, group=group)
        filters["until"] = _time(until)
        steps = admin.parked(runs or (), **filters)
        if json:
            printing.emit(steps)
        elif steps:
            render(steps)
            latest = max(step.since for step in steps).isoformat(timespec="milliseconds")
            choice = "the same choice with " if runs or any(filters.values()) else "--all "
            printing.note(f"To act on exactly these, pass {choice}--until {latest} --expect {len(steps)}")
        else:
            printing.say("No parked step matches." if runs or any(filters.values()) else "Nothing is parked.")


def _add_changing_command(command: str, summary: str, change: Callable[..., list[str]], verb: str) -> None:
    @parked.command(command, help=summary)
    def act(
        runs: Runs = None,
        all: All = False,
        name: Name = None,
        queue: Queue = None,
        session: Session = None,
        cause: Cause = None,
        error: Error = None,
        group: Group = None,
        until: Until = None,
        steps: Steps = None,
        expect: Expect = None,
        by: By = None,
        reason: Reason = None,
        url: Url = None,
        namespace: Namespace = None,
        json: Json = False,
    ) -> None:
        admin = options.admin(url, namespace)
        filters = ParkedFilter(name=name, queue=queue, session=session, cause=cause, error=error, group=group)
        filters["until"] = _time(until)
        changed = change(
            admin,
            runs or (),
            all=all,
            steps=steps or (),
            expect=expect,
            by=options.operator(by),
            reason=reason,
            **filters,
        )
        print_changed(changed, verb, json)
        if not changed:
            printing.note("No parked step matches.")


def print_parked(steps: list[StepInfo]) -> None:
    printing.table(
        ("RUN", "STEP", "NAME", "CAUSE", "ATTEMPTS", "AGE", "GROUP", "ERROR"),
        ((s.run_id, s.step, s.name, s.cause, s.attempts, age(s.since), s.group, short(s.error)) for s in steps),
    )


_add_reading_command("list", "List the parked steps.", print_parked)
_add_reading_command("show", "Show parked steps with their evidence.", printing.evidence)
_add_changing_command("retry", "Requeue parked steps, with fresh retries.", Admin.retry_parked, "Requeued")
_add_changing_command("accept", "Keep the stored result at a mismatch, and requeue.", Admin.accept_parked, "Accepted")
_add_changing_command("discard", "Fail parked runs, so that their sessions go on.", Admin.discard_parked, "Discarded")


@uncertain.command("list")
def list_uncertain(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """List the uncertain calls. An id, less its last part, is the idempotency key that the call had."""
    steps = options.admin(url, namespace).uncertain()
    if json:
        return printing.emit(steps)
    printing.table(
        ("ID", "TOOL", "ARGUMENTS", "AGE", "WHY", "LAST OUTPUT"),
        (
            (s.id, s.name, short(s.arguments), age(s.since), short(s.error, 400), short((s.output or "")[-200:]))
            for s in steps
        ),
        empty="Nothing is uncertain.",
    )


@uncertain.command()
def resolve(
    id: str,
    done: Annotated[str | None, typer.Option(metavar="JSON", help="It took effect, with this result.")] = None,
    not_done: Annotated[
        bool, typer.Option("--not-done", help="It did not, so run it again with the same key.")
    ] = False,
    fail: Annotated[
        bool, typer.Option("--fail", help="Take it as failed: the model is told, or the task fails.")
    ] = False,
    by: By = None,
    reason: Reason = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Say what became of an uncertain call. Each is decided once."""
    if (done is not None) + not_done + fail != 1:
        raise InvalidInput("Pass exactly one of --done JSON, --not-done and --fail.")
    result = None if done is None else options.parse_json(done, "--done", """'"receipt 12"' or null""")
    decision: Literal["done", "not_done", "fail"] = "not_done" if not_done else "fail" if fail else "done"
    options.admin(url, namespace).resolve(id, decision, result, by=options.operator(by), reason=reason)
    printing.emit({"id": id, "decision": decision}) if json else printing.say(f"Resolved {id} as {decision}")
