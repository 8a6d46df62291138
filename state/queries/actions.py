"""Read the log of what operators did."""

import json

from perdure.state.common import codec
from perdure.state.common.paging import Page, check_cursor
from perdure.state.model.actions import Action
from perdure.state.model.events import from_millis
from perdure.state.redis.scripts import Call, script


@script("queries.actions")
def stored(*, count: int, before: str | None) -> Call[list[bytes]]:
    """Each is a line of JSON, and then a payload. `before` is a serial."""


def serial_of(member: bytes) -> str:
    return str(json.loads(member.partition(b"\n")[0])["serial"])


def page(limit: int, cursor: str | None = None) -> Call[Page[Action]]:
    """Newest first."""

    def parse(members: list[bytes]) -> Page[Action]:
        actions = []
        for head, _, logged in (member.partition(b"\n") for member in members[:limit]):
            entry, note = json.loads(head), codec.decode(logged) or {}
            what = (entry["action"], entry.get("run"), entry.get("queue"), entry["count"])
            actions.append(Action(from_millis(entry["time"]), *what, *map(note.get, ("by", "token", "reason"))))
        return Page(actions, serial_of(members[limit - 1]) if len(members) > limit else None)

    check_cursor(cursor, r"[0-9]{1,14}")
    return stored(count=limit + 1, before=cursor).then(parse)
