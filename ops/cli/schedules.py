"""Commands for the schedules that are made at run time."""

import re
from datetime import datetime
from typing import Annotated, Any

import typer

from perdure.ops import printing
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Namespace, Queue, Url
from perdure.ops.cli.submit import Metadata, Principal, Tenant
from perdure.producers.background import wait
from perdure.producers.client import Client
from perdure.state.common import checks
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.schedules import storage

schedules = typer.Typer(help="List, add and remove schedules. An App's own are in its code.", no_args_is_help=True)


@schedules.command("list")
def list_schedules(
    principal: Annotated[str | None, typer.Option(help="Only this principal's.")] = None,
    session: Annotated[str | None, typer.Option(help="Only those whose runs go to this session.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """List the schedules that were added, by name."""
    found = _client(url, namespace).schedules(principal=principal, session=session)
    if json:
        return printing.emit(found)
    rows = ((s.name, s.cron, s.timezone, f"{s.kind} {s.target}", _shown(s.next_tick), s.last_run_id) for s in found)
    printing.table(("NAME", "CRON", "ZONE", "TARGET", "NEXT", "LAST RUN"), rows, empty="There are no schedules.")


@schedules.command()
def add(
    name: str,
    cron: Annotated[str, typer.Argument(help="Such as '0 8 * * mon-fri', in quotes.")],
    target: Annotated[str, typer.Argument(help="The name of an agent or a task.")],
    input: Annotated[
        str | None, typer.Argument(help="A task's arguments, as a JSON object. Any other text is an agent's prompt.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="In place of INPUT, for a prompt that starts with '{'.")] = None,
    timezone: Annotated[str, typer.Option(help="An IANA name, such as Europe/Paris.")] = "UTC",
    missed: Annotated[str, typer.Option(help="After a time with no worker: latest or skip.")] = "latest",
    overlap: Annotated[str, typer.Option(help="While the last run is unfinished: skip or allow.")] = "skip",
    session: Annotated[str | None, typer.Option(help="The session of its runs. Default: one for each.")] = None,
    principal: Principal = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    queue: Queue = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Start a run at each tick of a cron expression. It replaces a schedule of that name."""
    chosen: dict[str, Any] = {"timezone": timezone, "missed": missed, "overlap": overlap, "queue": queue}
    chosen |= {"session": session, "principal": principal, "tenant": tenant}
    if metadata is not None:
        chosen["metadata"] = options.parse_json(metadata, "The metadata", """'{"plan": "pro"}'""")
    made = _client(url, namespace).schedule(name, cron, target, _input(input, prompt), **chosen)
    if json:
        return printing.emit(made)
    printing.say(f"Scheduled {made.name}, for the {made.kind} {made.target}. Next tick: {_shown(made.next_tick)}")


@schedules.command()
def remove(
    name: Annotated[str | None, typer.Argument()] = None,
    id: Annotated[str | None, typer.Option(help="In place of NAME, for one that `perdure doctor` reports.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Remove a schedule. The runs that it has started go on."""
    if (name is None) == (id is None):
        raise InvalidInput("Give either the schedule's name or --id.")
    if id is not None and not re.fullmatch(r"[0-9a-f]{32}", id):
        raise InvalidInput(f"--id is {checks.brief(id)}: pass the 32 characters that `perdure doctor` shows.")
    client = _client(url, namespace)
    if id is None:
        removed = client.unschedule(name or "")
    else:
        removed = wait(storage.remove(client.__perdure__.pipelines, id, lambda state: True))
    if not removed:
        raise NotFound(f"There is no schedule {checks.brief(name or id)}. `perdure schedules list` shows them.")
    printing.emit({"removed": name or id}) if json else printing.say(f"Removed {name or id}")


def _client(url: str | None, namespace: str | None) -> Client:
    return Client(options.locate(url, namespace), namespace=namespace)


def _input(text: str | None, prompt: str | None) -> Any:
    if text is not None and prompt is not None:
        raise InvalidInput("Both an input and --prompt were given: pass one of them.")
    if text is not None and text.lstrip("\ufeff \t\r\n").startswith("{"):
        return options.parse_json(text, "The task's input", """'{"user": 42}'""")
    return prompt if text is None else text


def _shown(tick: datetime) -> str:
    return tick.isoformat(timespec="seconds")
