"""Commands for a session's files and forks."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from perdure.ops import printing
from perdure.ops.cli import checkout, options
from perdure.ops.cli.options import Json, Namespace, Url
from perdure.ops.rendering import inert
from perdure.producers import session_files
from perdure.producers.background import wait
from perdure.producers.client import Client
from perdure.producers.patches import quoted
from perdure.state.common.errors import InvalidInput
from perdure.state.model.trees import Tree

_NAMED = 10


def files(
    session: str,
    diff: Annotated[bool, typer.Option("--diff", help="Print the changes since the seed, for `git apply`.")] = False,
    to: Annotated[str | None, typer.Option(metavar="FOLDER", help="Copy them to a new or empty folder.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """List the files of a session's workspace, show what changed, or copy them out."""
    if diff and to is not None:
        raise InvalidInput("Pass --diff or --to, and not both.")
    if to == "":
        raise InvalidInput("--to is empty: name a new or an empty folder.")
    client = Client(options.locate(url, namespace), namespace=namespace)
    if diff:
        patch = client.session(session).diff()
        return printing.emit({"patch": patch}) if json else _print_patch(patch)
    tree = wait(session_files.workspace(client.__perdure__, session)).tree
    if to is not None:
        return _copy(tree, Path(to), json)
    found = session_files.listing(tree)
    if json:
        return printing.emit(found)
    if not found:
        printing.note("The session has no files. Only those of a Virtual or a Sandbox workspace are stored.")
    # Drawing a table takes seconds for the files of a large repository.
    for each in found:
        mode, target = ("link", f" -> {quoted(each.target)}") if each.target else (f"{each.mode:03o}", "")
        print(f"{mode:<4} {each.size:>9} {quoted(each.path)}{target}")


def fork(
    session: str,
    at: Annotated[
        str | None, typer.Option(help="A run's id for its end, RUN:STEP, or an event's cursor. Default: now.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="The new session's id. Default: a random one.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    json: Json = False,
) -> None:
    """Copy a session's conversation, documents and files to a new session, and print its id."""
    if id == "":
        raise InvalidInput("--id is empty: name the fork, or leave it out.")
    client = Client(options.locate(url, namespace), namespace=namespace)
    new = wait(wait(session_files.existing(client.__perdure__, session)).fork(id, at))
    printing.emit({"id": new}) if json else printing.say(new)


def _print_patch(patch: bytes) -> None:
    if sys.stdout.isatty():
        patch = inert(patch.decode(errors="backslashreplace")).encode()
    # Unbuffered, as under PYTHONUNBUFFERED, one write may take only a part.
    rest = memoryview(patch)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _copy(tree: Tree, folder: Path, json: bool) -> None:
    kept, left_out = checkout.without_repositories(tree)
    checkout.write(kept, folder)
    count = sum(node.kind != "folder" for node in kept.values())
    if json:
        return printing.emit({"folder": str(folder), "files": count, "left_out": left_out})
    if left_out:
        names = ", ".join(map(quoted, left_out[:_NAMED])) + ", ..." * (len(left_out) > _NAMED)
        printing.note(f"Left out, because git would run the commands in a repository's settings and hooks: {names}")
    printing.say(f"Files copied to {folder}: {count:,}")
