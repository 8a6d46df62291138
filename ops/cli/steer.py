"""Commands that answer a run, pause it, or stop it."""

from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.cli import options
from perdure.ops.cli.options import By, Json, Namespace, Reason, Url
from perdure.ops.printing import age, short
from perdure.producers.client import Client
from perdure.state.common import codec
from perdure.state.common.errors import Conflict
from perdure.state.model import edits

approvals = typer.Typer(help="Calls that wait for a person's approval.", no_args_is_help=True)
questions = typer.Typer(help="Questions that wait for a person's answer.", no_args_is_help=True)


@approvals.command("list")
def list_approvals(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """List the open requests, with their arguments in full."""
    found = Client(options.locate(url, namespace), namespace=namespace).approvals()
    if json:
        return printing.emit(found)
    printing.table(
        ("ID", "TOOL", "ARGUMENTS", "SESSION", "PRINCIPAL", "METADATA", "AGE", "EXPIRES", "PROBLEM"),
        (
            (
                a.id, a.tool, codec.as_text(a.arguments), short(a.session_id), short(a.principal),
                short(a.metadata or None), age(a.asked), a.expires and a.expires.isoformat(timespec="seconds"),
                short(a.problem, 400),
            )
            for a in found
        ),
        empty="Nothing waits for approval.",
    )  # fmt: skip


@approvals.command()
def approve(
    id: str,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="Arguments to change first.")] = None,
    by: By = None,
    reason: Reason = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Let a call go ahead. Each request is decided once."""
    edit = (
        None if arguments is None else edits.checked(options.parse_json(arguments, "--arguments", """'{"cents": 5}'"""))
    )
    client = Client(options.locate(url, namespace), namespace=namespace)
    client.approve(id, by=options.operator(by), reason=reason, arguments=edit)
    said = f"Approved {id}" + ". If the tool refuses the new arguments, the call asks again." * bool(edit)
    printing.emit({"id": id, "decision": "approved"}) if json else printing.say(said)


@approvals.command()
def deny(
    id: str, by: By = None, reason: Reason = None, url: Url = None, namespace: Namespace = None, json: Json = False
) -> None:
    """Refuse a call. The model is told the reason."""
    Client(options.locate(url, namespace), namespace=namespace).deny(id, by=options.operator(by), reason=reason)
    printing.emit({"id": id, "decision": "denied"}) if json else printing.say(f"Denied {id}")


@questions.command("list")
def list_questions(
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """List the open questions."""
    found = Client(options.locate(url, namespace), namespace=namespace).questions(session=session)
    if json:
        return printing.emit(found)
    printing.table(
        ("ID", "QUESTION", "CHOICES", "SESSION", "PRINCIPAL", "AGE", "EXPIRES", "PROBLEM"),
        (
            (
                q.id, short(q.question, 2000), short(q.choices, 2000), short(q.session_id), short(q.principal),
                age(q.asked), q.expires and q.expires.isoformat(timespec="seconds"), short(q.problem, 400),
            )
            for q in found
        ),
        empty="No question is open.",
    )  # fmt: skip


@questions.command()
def answer(
    id: str,
    value: str,
    parse: Annotated[bool, typer.Option("--parse", help="Read VALUE as JSON. Otherwise it is text.")] = False,
    by: By = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Answer a question. Each is answered once."""
    given = options.parse_json(value, "The answer", """'{"order": 7}'""") if parse else value
    Client(options.locate(url, namespace), namespace=namespace).answer(id, given, by=options.operator(by))
    printing.emit({"id": id, "answer": given}) if json else printing.say(f"Answered {id}")


def signal(
    session: str,
    name: str,
    payload: Annotated[str, typer.Argument(metavar="JSON")] = "null",
    key: Annotated[str | None, typer.Option(help="A second signal with the same key is dropped.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Answer a ctx.wait_for in a session. A run that was given no session has one named by its id."""
    value = options.parse_json(payload, "The payload", """'{"paid": true}'""")
    sent = Client(options.locate(url, namespace), namespace=namespace).session(session).signal(name, value, key=key)
    printing.emit({"sent": sent}) if json else printing.say("Sent" if sent else "Dropped: that key was sent before")


def cancel(
    run: str,
    compensate: Annotated[bool, typer.Option("--compensate", help="Also undo its finished effects.")] = False,
    by: By = None,
    reason: Reason = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Stop a run and its descendants. A `never` tool in flight is allowed to finish."""
    handle = Client(options.locate(url, namespace), namespace=namespace).run(run)
    handle.cancel(compensate=compensate, by=options.operator(by), reason=reason)
    info = handle.info()
    if info.status in ("done", "failed"):
        raise Conflict(f"Run {run} has ended as {info.status}, so it was not cancelled.")
    if json:
        stopping = {"stopping": info.stopping, "waits_for": info.waits_for} if info.stopping else {}
        return printing.emit({"id": run, "status": info.status} | stopping)
    stands = f"Run {run} is stopping, and will end as {info.stopping}. It waits for {info.waits_for}"
    printing.say(stands if info.stopping else f"Cancelled {run}")


def pause(
    run: str, by: By = None, reason: Reason = None, url: Url = None, namespace: Namespace = None, json: Json = False
) -> None:
    """Start no more steps of a run or its descendants. Running steps finish."""
    handle = Client(options.locate(url, namespace), namespace=namespace).run(run)
    if not handle.pause(by=options.operator(by), reason=reason) and not handle.info().paused:
        raise Conflict(f"Run {run} has ended or is being cancelled, so it was not paused.")
    printing.emit({"id": run, "paused": True}) if json else printing.say(
        f"Paused {run}. To go on: perdure resume {run}"
    )


def resume(
    run: str, by: By = None, reason: Reason = None, url: Url = None, namespace: Namespace = None, json: Json = False
) -> None:
    """Let a paused run go on."""
    handle = Client(options.locate(url, namespace), namespace=namespace).run(run)
    changed = handle.resume(by=options.operator(by), reason=reason)
    if json:
        return printing.emit({"id": run, "paused": False})
    info = handle.info()
    stands = f"waits for {info.waits_for}" if info.waits_for else f"is {info.status}"
    printing.say(f"Resumed {run}" if changed else f"Run {run} was not paused. It {stands}")
