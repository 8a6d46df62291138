"""Read the log of what operators did."""

import json

from perdure.state.common import codec
from perdure.state.common.paging import Page, check_cursor
from perdure.state.model.actions import Action
from perdure.state.model.events import from_millis
from perdure.state.redis.scripts import Call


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
