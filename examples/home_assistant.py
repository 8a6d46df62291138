"""A home assistant that files a folder of documents and adds a calendar event.

    perdure drill examples.home_assistant:app home "File my post, and remind me of the dentist"

It works in example-data/home, on a scripted model. Set MODEL, such as to openai:gpt-6.2-sol, for a real one.
"""

import json
import os
import shutil
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import Literal

from perdure import Agent, App, Context, Done, NotDone, ToolError, tool
from perdure.testing import Reply, fake_model

HOME = Path("example-data/home")
INBOX, CALENDAR = HOME / "inbox", HOME / "calendar.jsonl"
Folder = Literal["bills", "health", "other"]


@tool(replay="safe")
def list_inbox() -> list[str]:
    """List the documents that are not filed yet."""
    return sorted(path.name for path in INBOX.glob("*"))


def file_one(name: str, folder: str) -> str:
    """It aims at an end state, "this document is in that folder", so it is safe to repeat."""
    if name != Path(name).name or name in ("", ".."):
        raise ToolError(f"{name!r} is not the name of a document.")
    source, destination = INBOX / name, HOME / folder / name
    if source.exists() == destination.exists():
        raise ToolError(f"{folder} already has another {name}." if source.exists() else f"There is no {name}.")
    if source.exists():
        destination.parent.mkdir(exist_ok=True)
        source.rename(destination)
    return f"Filed in {folder}."


@tool(replay="safe")
async def file_documents(ctx: Context, folders: dict[str, Folder]) -> dict[str, str]:
    """File documents.

    Args:
        folders: The folder for each document's name.
    """
    report = {}
    for name, folder in folders.items():
        try:
            report[name] = await ctx.step(name, file_one, name, folder, replay="safe")
        except ToolError as error:
            report[name] = str(error)
    return report


def events() -> list[dict]:
    return [json.loads(line) for line in CALENDAR.read_text().splitlines()] if CALENDAR.exists() else []


def event_id(ctx: Context) -> str:
    return sha256(ctx.idempotency_key.encode()).hexdigest()[:16]


def find_event(ctx: Context) -> Done | NotDone:
    return Done(event_id(ctx)) if any(event["id"] == event_id(ctx) for event in events()) else NotDone()


@tool(replay="safe")
def remove_event(result: str) -> None:
    draft = CALENDAR.with_suffix(".draft")
    draft.write_text("".join(json.dumps(event) + "\n" for event in events() if event["id"] != result))
    draft.replace(CALENDAR)


@tool(reconcile=find_event, compensate=remove_event)
def add_event(ctx: Context, title: str, day: date) -> str:
    """Add an event to the calendar, and give its id."""
    HOME.mkdir(parents=True, exist_ok=True)
    with CALENDAR.open("a") as calendar:
        calendar.write(json.dumps({"id": event_id(ctx), "title": title, "day": day.isoformat()}) + "\n")
    return event_id(ctx)


def script(request):
    if request.turn == 0:
        return Reply(calls=[("list_inbox", {})])
    if request.turn == 1:
        folders = {name: "health" if "dentist" in name else "bills" for name in json.loads(request.results[0])}
        event = {"title": "Dentist", "day": "2030-03-04"}
        return Reply(calls=[("file_documents", {"folders": folders}), ("add_event", event)])
    return "Your post is filed, and the dentist is in your calendar."


home = Agent(
    "home",
    os.environ.get("MODEL") or fake_model(script),
    instructions="File every document in the inbox. Put the appointments that their names mention in the calendar.",
    tools=[list_inbox, file_documents, add_event],
)
app = App(agents=[home])

POST = {"dentist 2030-03-04.txt": "health", "gas bill.txt": "bills"}


def drill_reset():
    shutil.rmtree(HOME, ignore_errors=True)
    INBOX.mkdir(parents=True)
    for name in POST:
        (INBOX / name).write_text(name)


def drill_check():
    filed = {path.name: path.parent.name for path in HOME.glob("*/*")}
    assert filed == POST, f"the documents are at {filed}"
    assert len(events()) == 1, f"the calendar has {len(events())} events"
