"""Read the log of what operators did."""

import asyncio
import json
from dataclasses import replace

from perdure.state.common import codec
from perdure.state.common.paging import Page, check_cursor
from perdure.state.model.actions import Action
from perdure.state.model.events import from_millis
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call, script

_NOTED = ("by", "token", "reason", "arguments", "asked")


@script("queries.actions")
def stored(*, count: int, before: str | None) -> Call[list[bytes]]:
    """Each is a line of JSON, and then a payload. `before` is a serial."""


def serial_of(member: bytes) -> str:
    return str(json.loads(member.partition(b"\n")[0])["serial"])


async def page(pipelines: Pipelines, limit: int, cursor: str | None = None) -> Page[Action]:
    """Newest first. A cursor is a serial and, but for the first partition's, a dot and the partition."""
    check_cursor(cursor, r"[0-9]{1,14}(\.[0-9]{1,4})?")
    serial, _, partition = (cursor or "").partition(".")
    bounds = [cursor and str(int(serial) + (each.partition < int(partition or 0))) for each in pipelines]
    pages = await asyncio.gather(*(p.run(stored(count=limit + 1, before=bounds[p.partition])) for p in pipelines))
    members = sorted(((int(serial_of(each)), n, each) for n, page in enumerate(pages) for each in page), reverse=True)
    actions, bulk = list[Action](), None
    for place, (_, _, member) in enumerate(members):
        head, _, logged = member.partition(b"\n")
        entry, note = json.loads(head), codec.decode(logged) or {}
        if bulk and entry.get("bulk") == bulk:  # each partition has its share of one action
            actions[-1] = replace(actions[-1], count=actions[-1].count + entry["count"])
        elif len(actions) == limit:
            last, where, _ = members[place - 1]
            return Page(actions, f"{last}.{where}".removesuffix(".0"))
        else:
            what, bulk = (entry["action"], entry.get("run"), entry.get("queue"), entry["count"]), entry.get("bulk")
            actions.append(Action(from_millis(entry["time"]), *what, *map(note.get, _NOTED)))
    return Page(actions, None)
