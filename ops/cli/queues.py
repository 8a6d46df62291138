"""Commands for queues."""

from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.cli import options
from perdure.ops.cli.options import By, Json, Namespace, Reason, Url
from perdure.state.queries.overview import QueueInfo

queues = typer.Typer(help="List, pause and resume queues.", no_args_is_help=True)


@queues.command("list")
def list_queues(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """List the queues, with what waits in each."""
    found = options.admin(url, namespace).status().queues
    printing.emit(found) if json else print_queues(found)


def print_queues(found: Iterable[QueueInfo]) -> None:
    def row(q: QueueInfo) -> tuple[object, ...]:
        oldest = f"{q.oldest_seconds:.0f}s" if q.queued else ""
        return q.name, q.queued, q.limited, q.delayed, q.running, q.workers, oldest, "paused" if q.paused else "open"

    headers = ("QUEUE", "QUEUED", "LIMITED", "DELAYED", "RUNNING", "WORKERS", "OLDEST", "STATE")
    printing.table(headers, map(row, found), empty="No queue has been used yet.")


def _add_command(command: str, summary: str, change: Callable[..., bool], state: str) -> None:
    @queues.command(command, help=summary)
    def act(
        queue: Annotated[str, typer.Argument()],
        by: By = None,
        reason: Reason = None,
        url: Url = None,
        namespace: Namespace = None,
        json: Json = False,
    ) -> None:
        admin = options.admin(url, namespace)
        changed = change(admin, queue, by=options.operator(by), reason=reason)
        if json:
            return printing.emit({"queue": queue, "paused": state == "paused", "changed": changed})
        printing.say(f"Queue {queue} {'is now' if changed else 'was already'} {state}")


_add_command("pause", "Start no more steps from a queue. Running ones finish.", Admin.pause, "paused")
_add_command("resume", "Open a paused queue again.", Admin.resume, "open")
