"""Commands that add work."""

import os
import sys
from datetime import datetime
from typing import Annotated, Any

import typer

from perdure.ops import printing
from perdure.ops.admin.data import seekable
from perdure.ops.admin.input_file import InputFile
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Key, Labels, Namespace, Queue, Session, Timeout, Url
from perdure.ops.rendering import jsonable
from perdure.producers import background, reruns
from perdure.producers.client import Client, Run
from perdure.producers.submissions import SubmitOptions, parse_labels
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput, PerdureError, RunError
from perdure.state.model import attachments, status_text
from perdure.state.model.actions import Note

Wait = Annotated[bool, typer.Option("--wait", help="Wait for the result, and print it.")]
Delay = Annotated[float | None, typer.Option(help="Start no sooner than this many seconds from now.")]
At = Annotated[str | None, typer.Option(help="Start no sooner than this time, such as 2030-01-31T09:00+01:00.")]

Deadline = Annotated[float | None, typer.Option(help="Cancel the run if it has not ended in this many seconds.")]
Principal = Annotated[str | None, typer.Option(help="On whose behalf the run acts.")]
Tenant = Annotated[str | None, typer.Option(help="Whose turns and limits the run uses. Default: the principal.")]
Priority = Annotated[int, typer.Option(help="From 0 to 100. Within a queue, the steps of a higher one go first.")]
Debounce = Annotated[
    float | None, typer.Option(help="Answer the session's prompts together, after so many quiet seconds.")
]
File = Annotated[str | None, typer.Option(help="JSON Lines with one input each, or - for standard input.")]
Batch = Annotated[str | None, typer.Option(help="The batch that --file makes. Default: the file's name.")]
Metadata = Annotated[str | None, typer.Option(metavar="JSON", help="An object that tools and approvals see.")]


def submit(
    agent: str,
    prompt: Annotated[str | None, typer.Argument()] = None,
    session: Session = None,
    key: Key = None,
    queue: Queue = None,
    delay: Delay = None,
    at: At = None,
    deadline: Deadline = None,
    principal: Principal = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    labels: Labels = None,
    priority: Priority = 0,
    debounce: Debounce = None,
    file: File = None,
    batch: Batch = None,
    wait: Wait = False,
    timeout: Timeout = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Give an agent a prompt, and print the run's id."""
    check_timeout(timeout)
    _check_source(prompt, file, batch, key)
    if prompt is None and file is None:
        raise InvalidInput("Give a prompt, or --file with one on each line.")
    chosen = SubmitOptions(session=session, key=key, queue=queue, principal=principal, tenant=tenant)
    chosen |= SubmitOptions(metadata=_metadata(metadata), delay=delay, at=_time(at), deadline=deadline)
    chosen |= SubmitOptions(labels=parse_labels(labels or ()), priority=priority)
    chosen |= SubmitOptions(debounce=debounce) if debounce is not None else {}
    client = Client(options.locate(url, namespace), namespace=namespace)
    if file is not None:
        return _submit_file(client, file, agent, "prompt", batch, chosen, wait, timeout, json)
    _follow(client.submit(agent, prompt or "", **chosen), wait, timeout, json)


def enqueue(
    task: str,
    arguments: Annotated[str | None, typer.Argument(metavar="JSON", help="The task's arguments, as an object.")] = None,
    session: Session = None,
    key: Key = None,
    queue: Queue = None,
    delay: Delay = None,
    at: At = None,
    deadline: Deadline = None,
    principal: Principal = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    labels: Labels = None,
    priority: Priority = 0,
    file: File = None,
    batch: Batch = None,
    wait: Wait = False,
    timeout: Timeout = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Enqueue a task, and print the run's id."""
    check_timeout(timeout)
    _check_source(arguments, file, batch, key)
    parsed = None if arguments is None else options.parse_json(arguments, "The task's input", """'{"order_id": "7"}'""")
    chosen = SubmitOptions(session=session, key=key, queue=queue, principal=principal, tenant=tenant)
    chosen |= SubmitOptions(metadata=_metadata(metadata), delay=delay, at=_time(at), deadline=deadline)
    chosen |= SubmitOptions(labels=parse_labels(labels or ()), priority=priority)
    client = Client(options.locate(url, namespace), namespace=namespace)
    if file is not None:
        return _submit_file(client, file, task, "arguments", batch, chosen, wait, timeout, json)
    _follow(client.enqueue(task, parsed, **chosen), wait, timeout, json)


def retry(runs: list[str], url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Resume failed runs from their failed step, or requeue parked ones."""
    client = Client(options.locate(url, namespace), namespace=namespace)
    retried = []
    for run_id in dict.fromkeys(runs):
        try:
            client.run(run_id).retry()
            retried.append(run_id)
        except PerdureError as error:
            printing.complain(str(error))
    print_changed(retried, "Retrying", json)
    if len(retried) < len(set(runs)):
        raise typer.Exit(1)


def rerun(
    run: str,
    from_step: Annotated[
        str | None, typer.Option("--from", help="A ctx.step's name, or an agent's step id. Default: the start.")
    ] = None,
    repeat_effects: Annotated[
        bool, typer.Option("--repeat-effects", help="Also repeat effects with a business key or a compensation.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the effects that would run again.")] = False,
    key: Key = None,
    wait: Wait = False,
    timeout: Timeout = None,
    by: options.By = None,
    reason: options.Reason = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Start a new run that keeps what a run did before a step, and print its id."""
    check_timeout(timeout)
    client = Client(options.locate(url, namespace), namespace=namespace)
    if dry_run:
        effects = client.run(run).effects(from_step)
        rows = (
            (e.run_id, e.step, printing.short(e.name), e.has_key, e.has_compensation, e.is_unknown) for e in effects
        )
        headers = ("RUN", "STEP", "NAME", "BUSINESS KEY", "COMPENSATION", "UNKNOWN")
        return printing.emit(effects) if json else printing.table(headers, rows, empty="No effect would run again.")
    note = Note(options.operator(by), reason)
    new = background.wait(reruns.rerun(client.__perdure__, run, from_step, repeat_effects, key, note))
    if new.repeats:
        printing.note(f"These effects may run again: {reruns.described(new.repeats)}")
    _follow(client.run(new.id), wait, timeout, json)


def print_changed(run_ids: list[str], verb: str, json: bool) -> None:
    if json:
        return printing.emit(run_ids)
    for run_id in run_ids:
        printing.say(f"{verb} {run_id}")


def print_result(run: Run, timeout: float | None, json: bool) -> None:
    try:
        result = run.result(timeout)
    except RunError as error:
        if json:
            printing.emit({"id": run.id, "status": run.status(), "error": error.reason})
        raise
    incomplete = run.info().incomplete
    if json:
        printing.emit({"id": run.id, "status": "done", "result": result} | _mark(incomplete))
    else:
        printing.say(attachments.as_text(result))
    _warn_of(run.id, incomplete)


def _mark(incomplete: str | None) -> dict[str, str]:
    return {"incomplete": incomplete} if incomplete else {}


def _warn_of(run_id: str, incomplete: str | None) -> None:
    if incomplete:
        printing.note(f"Warning: the answer of {run_id} is {status_text.INCOMPLETE[incomplete]}.")


def check_timeout(timeout: float | None) -> None:
    if timeout is not None:
        checks.seconds(timeout, "--timeout")


def _check_source(input: str | None, file: str | None, batch: str | None, key: str | None) -> None:
    if file is not None and (input is not None or key is not None):
        raise InvalidInput("With --file, the inputs and their keys come from its lines. Leave the others out.")
    if (file is None and batch is not None) or (file == "-" and batch is None):
        raise InvalidInput("--batch names the inputs of --file, and is needed when that is standard input.")


def _submit_file(
    client: Client,
    file: str,
    target: str,
    field: str,
    batch: str | None,
    chosen: SubmitOptions,
    wait: bool,
    timeout: float | None,
    json: bool,
) -> None:
    batch = os.path.basename(file) if batch is None else batch
    with seekable(sys.stdin.buffer if file == "-" else file) as opened, printing.progress("Submitting") as progress:
        done = background.wait(InputFile(opened, target, field, batch, chosen).submit(client.__perdure__, progress))
    summary = f"Batch {batch}: {done.new:,} new, {done.known:,} submitted before."
    if not wait and timeout is None:
        return printing.emit(done) if json else printing.say(summary)
    printing.note(summary)
    ended = sorted(client.batch(batch).results(timeout=timeout), key=lambda item: item.index)
    if json:
        printing.emit([jsonable(item) | _mark(item.incomplete) for item in ended])
    else:
        rows = (
            (item.run_id, "done" if item.ok else "failed", printing.short(item.value if item.ok else item.error))
            for item in ended
        )
        printing.table(("RUN", "STATUS", "RESULT"), rows)
    for item in ended:
        _warn_of(item.run_id, item.incomplete)
    if not all(item.ok for item in ended):
        raise typer.Exit(1)


def _follow(run: Run, wait: bool, timeout: float | None, json: bool) -> None:
    if wait or timeout is not None:
        printing.note(f"{run.id} waits for {waits_for}" if (waits_for := run.info().waits_for) else run.id)
        print_result(run, timeout, json)
    elif json:
        printing.emit({"id": run.id, "status": run.status()})
    else:
        printing.say(run.id)


def _metadata(text: str | None) -> Any:
    return None if text is None else options.parse_json(text, "--metadata", """'{"plan": "pro"}'""")


def _time(at: str | None) -> datetime | None:
    if at is None:
        return None
    try:
        parsed = datetime.fromisoformat(at)
    except ValueError:
        parsed = None
    if parsed is None or parsed.tzinfo is None:
        raise InvalidInput(f"--at is {checks.brief(at)}: pass an ISO time with a zone, such as 2030-01-31T09:00Z.")
    return parsed
