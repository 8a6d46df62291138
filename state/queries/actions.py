"""Read the log of what operators did.

Each partition logs its own share of a bulk action. The action is read as one entry, in the place of its first share.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from perdure.state.common import codec
from perdure.state.common.checks import brief
from perdure.state.common.errors import NotFound
from perdure.state.common.paging import Page, check_cursor
from perdure.state.model.actions import LOGGED, Action
from perdure.state.model.events import from_millis
from perdure.state.redis.pipeline import Pipelines
from perdure.state.redis.scripts import Call, script

_PLACE = r"[0-9]{1,14}(\.[0-9]{1,4})?"
_RUNS_SHOWN, _ENTRIES_PER_CALL = 20, 100


class Share(NamedTuple):
    """What one partition has of a bulk action."""

    bulk: str
    serial: int
    size: int
    runs: list[str]


class _Place(NamedTuple):
    """As an entry's id or a cursor, it is a serial and, but for the first partition's, a dot and the partition."""

    serial: int
    partition: int

    @classmethod
    def parse(cls, text: str) -> "_Place":
        serial, _, partition = text.partition(".")
        return cls(int(serial), int(partition or 0))

    def __str__(self) -> str:
        return f"{self.serial}.{self.partition}".removesuffix(".0")


@script("queries.actions")
def stored(*, count: int, before: str | None) -> Call[list[bytes]]:
    """Each is a line of JSON, and then a payload. `before` is a serial."""


@script("actions.shares")
def shares(bulks: list[str], *, count: int, after: str | None = None) -> Call[list[Share]]:
    """Of those that have a list here. Each has `count` runs at most, in the order of their ids."""


def head_of(member: bytes) -> dict[str, Any]:
    head: dict[str, Any] = json.loads(member.partition(b"\n")[0])
    return head


def serial_of(member: bytes) -> str:
    return str(head_of(member)["serial"])


async def page(pipelines: Pipelines, limit: int, cursor: str | None = None) -> Page[Action]:
    """Newest first."""
    check_cursor(cursor, _PLACE)
    actions, unlisted = list[Action](), None
    count = min(limit + len(pipelines), _ENTRIES_PER_CALL)
    async for place, member, parts in _members(pipelines, _Place.parse(cursor) if cursor else None, count):
        head = head_of(member)
        if place in parts and place != min(parts):
            continue
        if unlisted and head.get("bulk") == unlisted:  # with no list, only neighbours are known as one action
            actions[-1] = replace(actions[-1], count=actions[-1].count + head["count"])
        elif len(actions) == limit:
            return Page(actions, cursor)
        else:
            actions.append(_action(place, member, list(parts.values()) if place in parts else []))
            unlisted = None if place in parts else head.get("bulk")
        cursor = str(place)
    return Page(actions, None)


async def runs(pipelines: Pipelines, id: object, limit: int, cursor: str | None = None) -> Page[str]:
    """The runs of one entry, in the order of their ids."""
    check_cursor(cursor, r"run_[0-9a-f]{20}")
    head = await _head(pipelines, id)
    parts = await _shares(pipelines, [head.get("bulk")], limit + 1, cursor)
    listed = [run for own in parts.values() for share in own.values() for run in share.runs]
    found = sorted(listed) if parts else [run for run in [head.get("run", "")] if run > (cursor or "")]
    return Page(found[:limit], found[limit - 1] if len(found) > limit else None)


async def _head(pipelines: Pipelines, id: object) -> dict[str, Any]:
    if isinstance(id, str) and re.fullmatch(_PLACE, id) and (place := _Place.parse(id)).partition < len(pipelines):
        for member in await pipelines[place.partition].run(stored(count=1, before=str(place.serial + 1))):
            if (head := head_of(member))["serial"] == place.serial:
                return head
    raise NotFound(f"The log has no action {brief(id)}. Take the id from `perdure actions`.")


async def _members(
    pipelines: Pipelines, before: _Place | None, count: int
) -> AsyncIterator[tuple[_Place, bytes, dict[_Place, Share]]]:
    """Those of all partitions, newest first, each with the shares of its bulk action."""
    while True:
        bounds = [before and str(before.serial + (each.partition < before.partition)) for each in pipelines]
        pages = await asyncio.gather(*(p.run(stored(count=count, before=bounds[p.partition])) for p in pipelines))
        placed = ((_Place(int(serial_of(each)), n), each) for n, page in enumerate(pages) for each in page)
        members = sorted(placed, reverse=True)[:count]
        bulks = [head_of(member).get("bulk", "") for _, member in members]
        parts = await _shares(pipelines, bulks, _RUNS_SHOWN)
        for (place, member), bulk in zip(members, bulks, strict=True):
            yield place, member, parts.get(bulk, {})
        if len(members) < count:
            return
        before = members[-1][0]


async def _shares(
    pipelines: Pipelines, bulks: Iterable[str | None], count: int, after: str | None = None
) -> dict[str, dict[_Place, Share]]:
    found: dict[str, dict[_Place, Share]] = {}
    if wanted := list(set(filter(None, bulks))):
        for partition, own in enumerate(await pipelines.run_everywhere(shares(wanted, count=count, after=after))):
            for share in own:
                found.setdefault(share.bulk, {})[_Place(share.serial, partition)] = share
    return found


def _action(place: _Place, member: bytes, parts: list[Share]) -> Action:
    head, note = head_of(member), codec.decode(member.partition(b"\n")[2]) or {}
    listed = [run for share in parts for run in share.runs] or [head.get("run", "")]
    shown = sorted(filter(None, listed))[:_RUNS_SHOWN]
    return Action(
        from_millis(head["time"]),
        head["action"],
        shown[0] if shown else None,
        head.get("queue"),
        sum(share.size for share in parts) or head["count"],
        note.get("by"),
        note.get("token"),
        note.get("reason"),
        id=str(place),
        runs=tuple(shown),
        **{name: note[name] for name in LOGGED if name in note},
    )
