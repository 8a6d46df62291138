"""Commands for data over time."""

import math
import re
import sys
from functools import partial
from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.admin.client import Admin
from perdure.ops.cli import options
from perdure.ops.cli.options import Json, Namespace, Url
from perdure.state.common import checks
from perdure.state.common import encryption as keyring
from perdure.state.common.errors import InvalidInput
from perdure.state.lifecycle.erasure import Erased

retention = typer.Typer(help="For how long finished sessions are kept.", no_args_is_help=True)
encryption = typer.Typer(help="Encryption of stored content.", no_args_is_help=True)

SessionId = Annotated[str | None, typer.Argument(metavar="[SESSION]")]
Principal = Annotated[str | None, typer.Option(help="All the sessions of this principal.")]

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def archive(
    idle: Annotated[float, typer.Option(help="Seconds that a session must have rested.")] = 86400.0,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Move resting sessions to PERDURE_ARCHIVE_URL now. Workers that have it also do so by themselves."""
    admin = options.admin(url, namespace)
    with printing.progress("Archiving") as progress:
        moved = admin.archive(idle=idle, progress=progress)
    printing.emit({"sessions": moved}) if json else printing.say(f"Sessions archived: {moved:,}")


def export(
    session: SessionId = None,
    principal: Principal = None,
    all: Annotated[bool, typer.Option("--all", help="The whole namespace.")] = False,
    output: Annotated[str, typer.Option("--output", "-o", help="A file. Default: standard output.")] = "-",
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Write sessions as JSON Lines, unencrypted."""
    admin, file = options.admin(url, namespace), sys.stdout.buffer if output == "-" else output
    with printing.progress("Exporting") as progress:
        done = admin.export(file, session=session, principal=principal, all=all, progress=progress)
    sys.stdout.flush()
    printing.note(f"Exported sessions: {done.sessions:,}, runs: {done.runs:,}.{_schedules(done.schedules)}")
    if done.unfinished_runs:
        printing.note(
            f"Unfinished runs: {done.unfinished_runs:,}. If they go on here and also where this is imported, "
            "their effects happen twice."
        )


def import_(
    file: Annotated[str, typer.Argument(help="A file from `perdure export`, or - for standard input.")],
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Store an export. Its unfinished runs go on here."""
    admin = options.admin(url, namespace)
    with printing.progress("Importing") as progress:
        done = admin.import_(sys.stdin.buffer if file == "-" else file, progress=progress)
    if json:
        return _emit_counts(done)
    skipped = f" Sessions that were imported before: {done.skipped:,}." if done.skipped else ""
    counts = f"sessions: {done.sessions:,}, runs: {done.runs:,}, unfinished: {done.unfinished_runs:,}"
    printing.say(f"Imported {counts}.{_schedules(done.schedules)}{skipped}")


def erase(
    session: SessionId = None,
    principal: Principal = None,
    keep_forks: Annotated[bool, typer.Option("--keep-forks", help="Leave its forks, and what they copied.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Delete a session, or a principal's sessions, for good. Unfinished runs are stopped."""
    admin = options.admin(url, namespace)
    erase = partial(admin.erase, session=session, principal=principal, keep_forks=keep_forks)
    if not yes and ((found := erase(dry_run=True)).sessions or found.schedules):
        printing.note(f"This would remove {_listed(found)}.")
        if not sys.stdin.isatty():
            raise InvalidInput("Nothing was erased. Pass --yes to go ahead.")
        typer.confirm("It cannot be undone. Go ahead?", abort=True, err=True)
        yes = True
    erased = erase(dry_run=not yes)
    was_stored = erased.sessions or erased.archive_rows or erased.schedules
    if json:
        _emit_counts(erased)
    elif was_stored:
        printing.say(f"Removed {_listed(erased)}.")
    if not was_stored:
        printing.note("Nothing is stored under that name. Check it, and the namespace.")
        raise typer.Exit(1)


def migrate(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Take the namespace to this version's stored format. Older versions can then no longer use it."""
    admin = options.admin(url, namespace)
    with printing.progress("Migrating") as progress:
        done = admin.migrate(progress=progress)
    if json:
        printing.emit(done)
    elif done.before == done.after:
        changes = f"Runs newly found by tenant or parent: {done.indexed:,}." if done.indexed else "Nothing was changed."
        printing.say(f"The namespace is in format {done.after}, the newest. {changes}")
    else:
        printing.say(
            f"The namespace went from format {done.before} to {done.after}. Sessions changed: {done.sessions:,}."
        )


def move(
    to: Annotated[
        str | None, typer.Option(envvar="PERDURE_MOVE_TO", help="The cluster's URL: redis+cluster://HOST:PORT.")
    ] = None,
    abort: Annotated[bool, typer.Option("--abort", help="Give up a move. With --to, delete what was copied.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Move the namespace from its server to a cluster. Stop its workers first. If it is stopped, run it again."""
    admin, to = options.admin(url, namespace), options.cleaned(to) or None
    if abort:
        found = admin.abort_move(to)
        said = (
            "The move is aborted, and the server takes writes again." if found.was_moving else "No move was under way."
        )
        copy = (
            "The cluster's unfinished copy is deleted." if found.deleted_copy else "That cluster has no copy to delete."
        )
        said += f" {copy}" if to else " To delete any copy on the cluster, add --to URL."
        return printing.emit(found) if json else printing.say(said)
    if to is None:
        raise InvalidInput("Name the cluster, with --to or PERDURE_MOVE_TO.")
    with printing.progress("Moving") as progress:
        done = admin.move(to, progress=progress)
    if json:
        return _emit_counts(done)
    counts = f"Moved sessions: {done.sessions:,}, runs: {done.runs:,}, unfinished: {done.unfinished_runs:,}."
    said = counts if done.sessions else "The move is finished, and no session was left to copy."
    printing.say(f"{said}{_schedules(done.schedules)} Give the cluster's URL to all producers, servers and workers.")


@retention.command("set")
def set_retention(
    keep: Annotated[str, typer.Argument(help="Such as 30d, 12h, 5m or 90s. Or 'forever', or 'unset'.")],
    agent: Annotated[
        str | None, typer.Option("--agent", "--task", help="Only for this one. Default: the namespace.")
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Have workers delete finished sessions that long after their last entry."""
    # A bare number could be meant as days, and be taken as seconds.
    timed = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([dhms])", keep)
    if not timed and keep not in ("forever", "unset"):
        raise InvalidInput(
            f"The retention is {checks.brief(keep)}: give it a unit, as in 30d, or say forever or unset."
        )
    seconds = float(timed[1]) * _UNITS[timed[2]] if timed else math.inf if keep == "forever" else None
    (admin := options.admin(url, namespace)).set_retention(seconds, agent=agent)
    _print_retention(admin, json)


@retention.command("show")
def show_retention(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Show what is set. * is the namespace."""
    _print_retention(options.admin(url, namespace), json)


@encryption.command()
def new_key() -> None:
    """Print a new random key for PERDURE_ENCRYPTION_KEYS."""
    printing.say(keyring.new_key())


@encryption.command()
def status(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Show the ids of the keys that the namespace uses."""
    use = options.admin(url, namespace).encryption()
    if json:
        return printing.emit(use)
    needed, accepted = ", ".join(use.needed) or "none", ", ".join(use.accepted)
    printing.fields([("Needed", needed), ("Accepted", accepted), ("Here", keyring.ring.held)])


@encryption.command()
def rotate(url: Url = None, namespace: Namespace = None, json: Json = False) -> None:
    """Encrypt all that is stored with the first of PERDURE_ENCRYPTION_KEYS."""
    admin = options.admin(url, namespace)
    with printing.progress("Rewriting") as progress:
        sessions = admin.rotate_key(progress=progress)
    if json:
        return printing.emit({"key": keyring.ring.write_id, "sessions": sessions})
    printing.say(f"Sessions rewritten: {sessions:,}. The namespace now needs no key but {keyring.ring.write_id}.")


def _emit_counts(counts: object) -> None:
    """With no schedules, it prints what it did before there were any."""
    printing.emit({name: count for name, count in vars(counts).items() if count or name != "schedules"})


def _schedules(count: int) -> str:
    return f" Schedules: {count:,}." if count else ""


def _listed(erased: Erased) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in vars(erased).items() if count)


def _print_retention(admin: Admin, json: bool) -> None:
    def in_words(seconds: float) -> str:
        unit, size = next((pair for pair in _UNITS.items() if seconds % pair[1] == 0), ("s", 1))
        return "forever" if seconds == math.inf else f"{seconds / size:g}{unit}"

    kept = admin.retention()
    if json:
        return printing.emit({name: None if seconds == math.inf else seconds for name, seconds in kept.items()})
    printing.table(
        ("AGENT", "KEPT"), ((name, in_words(seconds)) for name, seconds in kept.items()), empty="Everything is kept."
    )
