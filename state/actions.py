"""Who acted on a run or a queue, and why: the note that goes with a request, and the log of all of them."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.state import codec
from perdure.state.checks import optional_text
from perdure.state.events import from_millis
from perdure.state.paging import Page, check_cursor
from perdure.state.scripts import Call
from perdure.state.wording import by_whom

_LOGGED_CHARS = 500


@dataclass(frozen=True)
class Note:
    """`token` is the name of the HTTP API's token. Requests with one `bulk` share an entry in the log."""

    by: str | None = None
    reason: str | None = None
    token: str | None = None
    bulk: str | None = None

    def __post_init__(self) -> None:
        optional_text(self.by, "by=")
        optional_text(self.reason, "reason=")

    def __str__(self) -> str:
        return by_whom(self.by, self.reason)

    def fields(self) -> dict[str, Any]:
        said = {"by": self.by, "reason": self.reason} | ({"token": self.token} if self.token else {})
        logged = {name: text and text[:_LOGGED_CHARS] for name, text in said.items()}
        return {"note": codec.encode(said), "logged": codec.encode_inline(logged), "bulk": self.bulk}


@dataclass(frozen=True)
class Action:
    """One entry of the log. Of an action on many runs, `run_id` is the first and `count` how many."""

    time: datetime
    action: str
    """requeue, retry, discard, cancel, withdraw, approve, deny, resolve_done, resolve_not_done, resolve_fail,
    pause or resume."""
    run_id: str | None
    queue: str | None
    count: int
    by: str | None
    token: str | None
    reason: str | None


def page(limit: int, cursor: str | None = None) -> Call[Page[Action]]:
    """Newest first."""

    def parse(members: list[bytes]) -> Page[Action]:
        actions, serial = [], None
        for head, _, logged in (member.partition(b"\n") for member in members[:limit]):
            entry, note = json.loads(head), codec.decode(logged) or {}
            serial, what = str(entry["serial"]), (entry["action"], entry.get("run"), entry.get("queue"), entry["count"])
            actions.append(Action(from_millis(entry["time"]), *what, *map(note.get, ("by", "token", "reason"))))
        return Page(actions, serial if len(members) > limit else None)

    check_cursor(cursor, r"[0-9]{1,14}")
    return Call("read_actions", parse, count=limit + 1, before=cursor)
